"""A compiled step against the eager one. On the CPU the graphs are traced and differentiated, but no C++ is built."""

from functools import partial

import pytest
import torch
from torch._dynamo.utils import counters
from torch.testing import assert_close

import kgtrain
from kgtrain.batches import Epoch
from toys import save_tiny_bert

CASES = [
    ("complex", {"dura__weight": 0.1, "relation_prediction__weight": 1, "train__group": 3}),
    ("cp", {"loss__kind": "sampled", "loss__popular": 0.5, "n3__weight": 0.1}),
    ("transe", {"loss__kind": "adversarial", "relation_prediction__weight": 1}),
    ("simkgc", {"text__memory": 0}),
]


@pytest.fixture(autouse=True)
def afresh(monkeypatch, device):
    torch.compiler.reset()
    counters.clear()
    if device == "cpu":
        monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))


@pytest.mark.parametrize(("name", "settings"), CASES)
def test_it_gives_the_same_gradients_from_a_fixed_number_of_graphs(make_model, graph, name, settings, device):
    text = {"text__encoder": save_tiny_bert("bert", layers=2, dropout=0)} if name == "simkgc" else {}
    eager, compiled = (make_model(name, **settings, **text).to(device).train() for _ in range(2))
    compiled.compile_step()
    graphs = []
    for index in range(6):
        found = []
        for model in (eager, compiled):
            model.zero_grad()
            (loss := model.loss(Epoch(graph, 40, model.config.train.group, 0, 0).batch(index))).backward()
            found.append([loss, *(weight.grad.to_dense() for weight in model.parameters())])
        assert_close(*found, atol=1e-4, rtol=1e-3)
        graphs.append(counters["stats"]["unique_graphs"])
    assert 0 < graphs[2] == graphs[-1]


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_compiled_run_is_an_ordinary_run(cli, toy, precision, device):
    options = ["--epochs", 2, "--dim", 8, "--set", f"train.precision={precision}", "--device", device]
    cli("kgtrain", "run", toy.path, *options, "--out", "eager")
    cli("kgtrain", "run", toy.path, *options, "--out", "compiled", "--compile")
    assert counters["stats"]["unique_graphs"]
    assert kgtrain.evaluate("compiled")["mrr"] == pytest.approx(kgtrain.evaluate("eager")["mrr"], abs=0.03)


def test_a_compiler_that_fails_leaves_a_run_to_resume(cli, toy, monkeypatch, device):
    def missing(*_):
        raise OSError("no working compiler")

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=missing))
    command = "kgtrain", "run", toy.path, "--epochs", 1, "--dim", 4, "--device", device, "--out", "run"
    assert "Drop --compile" in cli(*command, "--compile", fails=True)
    assert "mrr" in cli(*command, "--resume")
