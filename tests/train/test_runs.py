"""Training runs: settings, checkpoints, resuming, SaCa's phases, teachers and errors."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import kgprep
import kgtrain
from kgcore.errors import KGError
from kgtrain.backbones import BACKBONES
from kgtrain.model import Model
from kgtrain.planning import defaults
from kgtrain.runs.checkpoints import Checkpoints
from kgtrain.settings.overrides import read_recipe, recipe_names
from kgtrain.tensor_files import load_tensors, under
from kgtrain.training import loop, phases
from toys import frame, toy_triples


@pytest.fixture
def quick(toy, encoder):
    """Train briefly on the toy graph."""

    def run(model, out, settings=None, **options):
        size = {"encoder": encoder} if BACKBONES[model].family == "text" else {"dim": 8}
        options = {"epochs": 2, "device": "cpu", **size, **options}
        return kgtrain.run(toy, model=model, out=out, settings={"train.batch": 128, **(settings or {})}, **options)

    return run


def weights_of(run):
    return load_tensors(Path(run, "model.safetensors"))[0]


def history_of(run):
    return [json.loads(line) for line in Path(run, "metrics.jsonl").read_text().splitlines()]


def on_step(monkeypatch, number, action):
    real, steps = loop.train_step, iter(range(1, 10**6))

    def step(model, *arguments):
        if next(steps) == number:
            action(model)
        return real(model, *arguments)

    monkeypatch.setattr(loop, "train_step", step)


@pytest.mark.parametrize("model", [name for name, backbone in BACKBONES.items() if backbone.family != "graph"])
def test_every_model_runs_with_both_methods_and_reloads(quick, model, device):
    run = quick(model, "run", {"saca.gamma": 0.5, "saca.warmup": 0}, saca=True, raa=True, device=device, epochs=1)
    moved = shutil.move(run.path, "moved")
    assert kgtrain.evaluate(moved, split="valid", device=device)["mrr"] == pytest.approx(run.record.valid_mrr, abs=2e-3)
    assert run.record.choices["raa.score_weight"] > 0


@pytest.mark.parametrize("recipe", recipe_names())
def test_every_recipe_runs_on_any_artifact(quick, recipe):
    small = {"train.batch": 512} | (
        {"text.teacher": str(quick("simkgc", "teacher", epochs=1).path)} if "pmd" in recipe else {}
    )
    run = quick(read_recipe(recipe)["model"], "run", small, recipe=recipe, epochs=1)
    assert run.record.finished
    assert 0 < run.record.valid_mrr <= 1


@pytest.mark.parametrize(
    ("model", "settings"), [("complex", {"train.group": 4}), ("simkgc", {"text.pre_batches": 1, "text.layers": 1})]
)
@pytest.mark.parametrize(("stop_at", "kind"), [(2, signal.SIGINT), (11, signal.SIGTERM), (15, None)])
def test_a_resumed_run_ends_with_the_same_weights(quick, monkeypatch, model, settings, stop_at, kind):
    options = {"settings": settings | {"saca.warmup": 0.5}, "saca": True, "raa": True, "epochs": 3}
    quick(model, "whole", **options)

    def stop(_):
        if kind is None:  # a crash, with no chance to save
            raise KeyboardInterrupt
        os.kill(os.getpid(), kind)

    on_step(monkeypatch, stop_at, stop)
    with pytest.raises(KeyboardInterrupt):
        quick(model, "cut", **options)
    quick(model, "cut", resume=True, **options)
    assert_close(weights_of("cut"), weights_of("whole"), atol=0, rtol=0)
    assert history_of("cut") == history_of("whole")


def test_a_crash_between_thinned_checkpoints_loses_only_time(quick, monkeypatch):
    options = {"settings": {"train.validations": 6}, "epochs": 6}
    quick("complex", "whole", **options)
    monkeypatch.setattr(loop, "CHECKPOINT_SHARE", 0)  # as if epochs took no time beside a checkpoint
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        real, left = loop.validate, iter([1, 1, 1, 1, 0])
        patch.setattr(loop, "validate", lambda model: real(model) / next(left))
        quick("complex", "cut", **options)
    assert len(Checkpoints(Path("cut/checkpoints")).load("train-last")[1].history) == 1 < len(history_of("cut"))
    quick("complex", "cut", resume=True, **options)
    assert_close(weights_of("cut"), weights_of("whole"), atol=0, rtol=0)
    assert history_of("cut") == history_of("whole")


def test_early_stopping_keeps_the_best_epoch(quick, monkeypatch):
    mrrs, seen = iter([0.1, 0.5, 0.4, 0.3, 0.9]), []
    monkeypatch.setattr(loop, "validate", lambda model: seen.append(model.backbone.entity.weight.clone()) or next(mrrs))
    run = quick("complex", "run", {"train.patience": 2}, epochs=5)
    assert [record["valid_mrr"] for record in history_of("run")] == [0.1, 0.5, 0.4, 0.3]
    assert run.record.valid_mrr == 0.5
    assert torch.equal(weights_of("run")["backbone.entity.weight"], seen[1])


def test_a_nan_loss_stops_the_run_and_keeps_its_checkpoints(quick, monkeypatch):
    on_step(monkeypatch, 10, lambda model: model.backbone.relation.weight.data.fill_(torch.nan))
    with pytest.raises(KGError, match=r"loss became nan in epoch 3.*train\.rate"):
        quick("complex", "run", epochs=4)
    assert kgtrain.evaluate("run")["mrr"] > 0
    assert all(
        tensor.isfinite().all() for tensor in load_tensors(Path("run/checkpoints/train-last.safetensors"))[0].values()
    )


@pytest.mark.parametrize(("model", "setting"), [("simkgc", "text.memory"), ("complex", "train.batch")])
def test_running_out_of_memory_names_the_setting(quick, monkeypatch, model, setting):
    on_step(monkeypatch, 1, lambda model: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(KGError, match=f"out of memory.*{setting}"):
        quick(model, "run")


def test_saca_branches_from_one_warm_up_and_fuses(make_model, monkeypatch):
    settings = {"saca__enabled": True, "train__epochs": 4, "train__batch": 128, "saca__strength": 4}
    model, checkpoints = make_model("complex", **settings), Checkpoints()
    monkeypatch.setattr(phases, "validate", lambda model, mrrs=iter([2, 3, 2, 2, 2, 3]): next(mrrs))  # noqa: B008
    outcome = phases.train(model, checkpoints)
    expected = [("warm-up", 1), ("warm-up", 2), ("first", 3), ("first", 4), ("high", 3), ("high", 4)]
    assert [(record.phase, record.epoch) for record in outcome.history] == expected
    first, high = (checkpoints.load(f"{order}-best")[0]["backbone.entity.weight"] for order in ("first", "high"))
    assert outcome.choices == {"saca.gamma": 0.25}
    assert not torch.equal(first, high)
    assert_close(model.backbone.entity.weight, 0.25 * first + 0.75 * high)

    alone, own = make_model("complex", saca__order="first", **settings), Checkpoints()
    phases.train(alone, own)
    assert_close(under("model/", own.load("train-last")[0]), under("model/", checkpoints.load("first-last")[0]))


def test_text_fusion_is_of_output_vectors(make_model, graph):
    first, high, fused = (make_model("simkgc").backbone.eval() for _ in range(3))
    for parameter in high.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    fused.fuse(first.state_dict(), high.state_dict(), 0.25)
    expected = torch.nn.functional.normalize(0.25 * first.all_entities() + 0.75 * high.all_entities())
    assert_close(fused.all_entities(), expected)


def test_the_pmd_chain_and_mined_negatives_train_their_teachers(quick):
    quick("pmd", "pmd", epochs=1)
    chain = [kgtrain.Run("pmd" + "/teacher" * depth).record.config for depth in range(5)]
    stages = [(config.model, config.text.layers, config.text.mask_rate) for config in chain]
    assert stages == [("pmd", 2, 0), ("pmd", 3, 0.05), ("pmd", 3, 0.1), ("pmd", 4, 0.2), ("simkgc", None, 0)]
    quick("inskgc", "mined", {"text.hard_pool": "swapped-head"}, epochs=1)
    assert kgtrain.Run("mined/teacher").record.config.text.hard_negatives == 0


def test_a_text_model_on_a_graph_without_text_reads_ids_and_says_so(cli, encoder, caplog):
    kgprep.build(frame(toy_triples()), out="bare")
    kgtrain_run = ["run", "bare", "--model", "simkgc", "--encoder", encoder, "--epochs", 1]
    assert "mrr" in cli("kgtrain", *kgtrain_run)
    assert "reads their ids" in caplog.text


def test_a_text_run_needs_no_encoder_folder_afterwards(quick, encoder):
    shutil.copytree(encoder, "bert")
    expected = kgtrain.evaluate(quick("simkgc", "run", encoder="bert"))
    shutil.rmtree("bert")
    assert kgtrain.evaluate("run") == expected


def test_the_search_spares_asked_settings_and_never_switches_a_term_off(quick, monkeypatch):
    monkeypatch.setattr(defaults, "FEWEST_SEARCH_TRIPLES", 1)
    run = quick("complex", "run", {"n3.weight": 0.123}, saca=True, raa=True)
    config = run.record.config
    assert config.n3.weight == 0.123
    assert config.saca.strength == run.record.choices["saca.strength"] > 0
    assert config.raa.weight == run.record.choices["raa.weight"] > 0
    again = kgtrain.run(run.artifact, recipe="run", out="again", device="cpu")
    assert again.record.config.raa.score_weight == run.record.choices["raa.score_weight"]


def test_default_folders_never_overwrite(toy, cli):
    for _ in range(2):
        cli("kgtrain", "run", toy.path, "--epochs", 1, "--dim", 4)
    assert "toy-complex-2" in cli("kgtrain", "run", toy.path, "--resume")
    assert sorted(path.name for path in Path("runs").glob("toy*")) == ["toy-complex", "toy-complex-2"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--model", "complx"], "Did you mean 'complex'"),
        (["--set", "train.rat=1"], "Did you mean 'train.rate'"),
        (["--set", "epochs=1"], "'train.epochs'"),
        (["--set", "train.rate=-1"], "train.rate=-1"),
        (["--set", "n3.weight=nan"], "n3.weight=nan"),
        (["--set", "loss.kind=hinge"], "loss.kind=hinge"),
        (["--recipe", "complex-sacca"], "Did you mean 'complex-saca'"),
        (["--recipe", "absent.toml"], "absent.toml"),
        (["--recipe", "mine/recipe.toml"], "mine/recipe.toml: unknown setting 'train.epoch'"),
        (["--model", "transe", "--set", "dura.weight=1"], "dura has no meaning on transe: it is"),
        (["--model", "complex", "--encoder", "x"], "text.encoder is a setting of text models"),
        (["--model", "simkgc", "--encoder", "ENCODER", "--set", "n3.weight=1"], "n3 has no meaning"),
        (["--model", "simkgc", "--encoder", "ENCODER", "--dim", "5"], "dim is a setting of structural"),
        (["--model", "simkgc", "--encoder", "ENCODER", "--set", "text.max_tokens=999"], "Lower text.max_tokens"),
        (["--model", "simkgc", "--encoder", "mine"], "'mine' cannot be loaded"),
        (["--device", "cuda:99"], "--device cpu"),
        (["--out", "mine"], "mine already exists"),
        (["--out", "mine", "--resume"], "mine is not a run"),
        (["--out", "old"], "Add --resume"),
        (["--out", "old", "--resume", "--dim", "3"], "started with dim=16"),
    ],
)
def test_errors_are_clear_and_lose_nothing(cli, toy, trained, encoder, arguments, message):
    def files():
        return {path: path.read_bytes() for path in Path().rglob("[!.]*") if path.is_file()}

    Path("mine").mkdir()
    Path("mine/recipe.toml").write_text("[train]\nepoch = 3\n")
    shutil.copytree(trained.path, "old")
    before = files()
    assert message in cli(
        "kgtrain", "run", toy.path, *(encoder if a == "ENCODER" else a for a in arguments), fails=True
    )
    assert files() == before


def test_a_folder_of_the_wrong_kind_is_named(cli, toy, trained):
    assert "is not an artifact" in cli("kgtrain", "run", trained.path, fails=True)
    assert "is not a run" in cli("kgtrain", "evaluate", toy.path, fails=True)


def test_the_first_weights_depend_only_on_the_seed(trained, graph):
    state = torch.get_rng_state()
    one, other = (Model(trained.record.config, graph).state_dict() for _ in range(2))
    assert_close(one, other)
    assert torch.equal(state, torch.get_rng_state())
