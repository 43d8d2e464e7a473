"""`tune`, warm starts and the journal."""

import itertools
import json
import shutil
import tomllib
from pathlib import Path

import pytest
import torch

import kgprep
import kgtrain
from kgcore.errors import KGError
from kgtrain.tensor_files import load_tensors
from kgtrain.training import loop, tuning
from toys import family_triples, frame, named, toy_triples

SMALL = ["--epochs", 4, "--dim", 4, "--set", "train.batch=128"]


def test_tuning_prunes_resumes_and_writes_a_recipe_that_gives_its_score(cli, toy):
    cli("kgtrain", "tune", toy.path, *SMALL, "--trials", 3)
    assert "Add --resume" in cli("kgtrain", "tune", toy.path, *SMALL, fails=True)
    assert "other settings" in cli("kgtrain", "tune", toy.path, "--resume", fails=True)
    tuned = kgtrain.tune(toy, epochs=4, dim=4, settings={"train.batch": "128"}, trials=14, resume=True)
    states = [json.loads(line).get("state") for line in Path("tuned.study.jsonl").read_text().splitlines()]
    assert tuned.trials == 14 and tuning.optuna.trial.TrialState.PRUNED in states
    assert tomllib.loads(Path("tuned.toml").read_text())["train"]["batch"] == 128
    assert kgtrain.run(toy, recipe="tuned.toml").record.valid_mrr == tuned.score > tuned.default_score


def test_tuning_keeps_to_its_time(toy, monkeypatch):
    clock = itertools.count()  # a second each time that it is read
    monkeypatch.setattr(tuning, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    with pytest.raises(KGError, match="no trial ended within"):
        kgtrain.tune(toy, epochs=4, dim=4, minutes=3 / 60)
    assert kgtrain.tune(toy, epochs=4, dim=4, minutes=15 / 60, resume=True).trials == 2


def test_tuning_never_overwrites_a_recipe(cli, toy):
    Path("mine.toml").write_text("dim = 3\n")
    assert "left alone" in cli("kgtrain", "tune", toy.path, "--out", "mine.toml", "--resume", fails=True)
    assert Path("mine.toml").read_text() == "dim = 3\n"


@pytest.fixture
def grown():
    """The toy graph with new ids that shift every number, and so a new automatic split."""
    extra = [(f"a{n}", "admires", f"p{n}") for n in range(20)]
    return kgprep.build(frame([*toy_triples(), *extra]), out="grown")


def test_a_warm_start_matches_by_id_and_resumes_without_its_source(trained, grown, monkeypatch):
    source = shutil.copytree(trained.path, "source")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(loop, "train_step", lambda *_: 1 / 0)
        kgtrain.run(grown, init=source, epochs=1, out="warm")
    start, last = (
        load_tensors(Path("warm/checkpoints/start.safetensors"))[0],
        load_tensors(Path("source/checkpoints/train-last.safetensors"))[0],
    )
    for kind, table, id_ in (("entities", "entity", "p7"), ("relations", "relation", "likes")):
        new, old = (
            getattr(artifact, kind).find(id_) * (2 if kind == "relations" else 1)
            for artifact in (grown, trained.artifact)
        )
        name = f"backbone.{table}.weight"
        assert new != old and torch.equal(start[f"model/{name}"][new], trained.weights()[name][old])
        assert torch.equal(start[f"squares/{name}"][new], last[f"squares/{name}"][old])
    shutil.rmtree(source)
    warm, cold = kgtrain.run(grown, out="warm", resume=True), kgtrain.run(grown, recipe=trained.path, epochs=1)
    losses = [json.loads((run.path / "metrics.jsonl").read_text())["loss"] for run in (warm, cold)]
    assert losses[0] < 0.8 * losses[1]


def test_a_warm_start_is_not_judged_on_triples_that_it_has_learned(trained, grown, caplog):
    warm = kgtrain.run(grown, init=trained.path, epochs=1, out="warm")
    fair = named(grown, "test") - named(trained.artifact, "train")
    assert kgtrain.evaluate("warm")["queries"] == 2 * len(fair) < len(named(grown, "test"))
    assert "leave those out" in caplog.text
    again = kgtrain.run(grown, init=warm.path, epochs=1)
    assert kgtrain.evaluate(again)["queries"] == 2 * len(fair)


def test_a_text_model_starts_warm(toy, grown, encoder):
    first = kgtrain.run(toy, model="simkgc", encoder=shutil.copytree(encoder, "bert"), epochs=1)
    shutil.rmtree("bert")
    second = kgtrain.run(grown, init=first.path, settings={"train.rate": 1e-12})
    assert second.record.config.text.encoder == "bert"
    torch.testing.assert_close(second.weights(), first.weights() | {"mix": second.weights()["mix"]})


def test_a_warm_start_that_cannot_work_is_refused(cli, trained, grown):
    strangers = kgprep.build(frame(family_triples(families=5)), out="strangers")
    assert "share no entity id" in cli("kgtrain", "run", strangers.path, "--init", trained.path, fails=True)
    assert "of this shape" in cli("kgtrain", "run", grown.path, "--init", trained.path, "--dim", 3, fails=True)
    assert not [*Path("runs").glob("[!.]*")]


def test_metrics_are_written_as_training_goes_and_reach_tensorboard(toy, monkeypatch):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    def train(**options):
        return kgtrain.run(toy, epochs=4, dim=4, out="run", tensorboard=True, **options)

    def stop_in_the_third(model, scores=iter([0.1, 0.2])):  # noqa: B008
        return next(scores, None) or 1 / 0

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(loop, "validate", stop_in_the_third)
        train()
    assert len(Path("run/metrics.jsonl").read_text().splitlines()) == 2
    train(resume=True)
    losses = [json.loads(line)["loss"] for line in Path("run/metrics.jsonl").read_text().splitlines()]
    events = EventAccumulator("run/tensorboard").Reload().Scalars("train/loss")
    assert [event.step for event in events] == [1, 2, 3, 4]
    assert [event.value for event in events] == pytest.approx(losses)
