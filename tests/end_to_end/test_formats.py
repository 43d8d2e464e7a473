"""Stored examples of every released format. They are never remade: a change that breaks one needs a migration."""

import json
import shutil
from pathlib import Path

import pytest

import kgprep
import kgtrain
from kgcore import manifest
from kgtrain.runs import record
from kgtrain.runs.checkpoints import Checkpoints, Position
from kgtrain.tensor_files import load_tensors
from toys import build_toy, files_of

FORMATS = Path(__file__).parents[1] / "formats"
EXAMPLES = sorted(path.parent for path in FORMATS.glob("*/*/run.json"))


def test_the_newest_formats_have_an_example():
    assert manifest.FORMAT_VERSION in {kgprep.inspect(run / "artifact").version for run in EXAMPLES}
    assert record.FORMAT_VERSION in {record.read_run_record(run).version for run in EXAMPLES}


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_stored_run_gives_its_stored_answers(example):
    expected, run = json.loads((example.parent / "expected.json").read_text())[example.name], kgtrain.Run(example)
    kgprep.verify(example / "artifact")
    if run.classifies:
        assert kgtrain.evaluate(run)["accuracy"] == expected["accuracy"]
        return
    assert kgtrain.evaluate(run)["mrr"] == pytest.approx(expected["mrr"], abs=1e-3)
    query = expected.get("query", {"head": "p0", "relation": "likes"})
    assert [answer["entity"] for answer in kgtrain.predict(run, **query, k=3, explain=True)] == expected["answers"]


def test_format_1_still_trains_resumes_travels_and_is_rebuilt():
    old = Path(shutil.copytree(FORMATS / "1/structural", "old"))
    assert kgtrain.run(old / "artifact", epochs=1, dim=4, saca=True).record.finished
    assert kgtrain.run(old / "artifact", init=old, epochs=1).record.valid_mrr > 0.3
    kgprep.push(old / "artifact", "store")
    assert files_of(kgprep.pull("store", "artifact").path) == files_of(old / "artifact")
    assert build_toy("artifacts/artifact").manifest.version == manifest.FORMAT_VERSION

    expected = kgtrain.evaluate(old)
    (old / "run.json").write_text((old / "run.json").read_text().replace('"finished": true', '"finished": false'))
    weights = load_tensors(old / "model.safetensors")[0]
    Checkpoints(old / "checkpoints").write("train-best", weights, Position())
    assert kgtrain.evaluate(kgtrain.run(old / "artifact", out=old, resume=True))["mrr"] == pytest.approx(
        expected["mrr"], abs=1e-3
    )


def edit(path, old, new):
    path.write_bytes(path.read_bytes().replace(old, new, 1))


def flip(path):
    content = bytearray(path.read_bytes())
    content[-9] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda run: edit(run / "run.json", b'"version": 2', b'"version": 99'), "format version 99"),
        (lambda run: edit(run / "run.json", b'"dim": 4', b'"dim": 5'), "do not fit its run.json"),
        (lambda run: flip(run / "model.safetensors"), "model.safetensors is missing or damaged"),
        (lambda run: flip(run / "ranker.safetensors"), "ranker.safetensors is missing or damaged"),
        (lambda run: (run / "ranker.safetensors").unlink(), "ranker.safetensors is missing or damaged"),
        (lambda run: build_toy(run / "artifact"), "is not the artifact that"),
    ],
)
def test_a_damaged_run_is_named(cli, ranked, damage, message):
    damage(Path(shutil.copytree(ranked.path, "copy")))
    assert message in cli("kgtrain", "evaluate", "copy", fails=True)


def test_a_damaged_checkpoint_is_not_resumed_from(cli, trained, toy):
    copy = Path(shutil.copytree(trained.path, "copy"))
    edit(copy / "run.json", b'"finished": true', b'"finished": false')
    flip(copy / "checkpoints/train-last.safetensors")
    assert "its checksum differs" in cli("kgtrain", "run", toy.path, "--out", copy, "--resume", fails=True)
    assert "another artifact" in cli(
        "kgtrain", "run", build_toy("x", hops=3).path, "--out", copy, "--resume", fails=True
    )
