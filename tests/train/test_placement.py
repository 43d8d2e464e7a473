"""The GPU path without a GPU. Meta tensors hold no data, so a step fails on them if it mixes devices or waits."""

from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import kgprep
from kgtrain import distances
from kgtrain.backbones import BACKBONES, table
from kgtrain.batches import Epoch, steps_per_epoch
from kgtrain.graph import Graph
from kgtrain.optimizer import Optimizer, summed_with_repeats
from kgtrain.ranker.network import Network
from kgtrain.text import packing
from kgtrain.training import feeding
from kgtrain.training.loop import train_step
from toys import frame, labelled_graph

STRUCTURAL = [name for name, backbone in BACKBONES.items() if backbone.family in ("bilinear", "distance")]
TERMS = {"saca__enabled": True, "raa__enabled": True}
PENALTIES = {"n3__weight": 0.1, "relation_prediction__weight": 1}
TEXT = [
    ("raa-kgc", {"raa__source": "text", "text__pre_batches": 1, "text__memory": 1}),
    ("simkgc", {"text__mask_rate": 0.1, "text__memory": 0}),
    ("frozen", {}),
]


class Watch(TorchDispatchMode):
    """Notes each operation, and each copy from the host."""

    def __init__(self):
        super().__init__()
        self.operations, self.copies = set(), 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.operations.add(name := operation.name().partition("::")[2].partition(".")[0])
        if name.startswith("_fused_"):  # these have no meta kernels
            return None
        result = operation(*args, **(kwargs or {}))
        if name == "_to_copy" and result.device != args[0].device:
            assert kwargs.get("non_blocking"), "a blocking copy waits for the device"
            self.copies += 1
        return result


@pytest.fixture
def on_meta(monkeypatch):
    """A function that takes two whole steps there, and returns what it saw of the second."""
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *_: False)
    monkeypatch.setattr(table, "SPARSE_FROM_ROWS", 1)
    shapes = SimpleNamespace(
        forward=lambda queries, candidates, *_: queries @ candidates.T,
        backward=lambda grad, queries, candidates, scale, parts: (queries.clone(), candidates.clone(), scale),
    )
    monkeypatch.setattr(distances, "_kernels", lambda _: shapes)

    def steps(model):
        optimizer = Optimizer(model.to("meta").train(), model.config.train)
        for batch in feeding.feed(model.graph, model.config, range(2), torch.device("meta")):
            with Watch() as watch:
                assert train_step(model, optimizer, batch, 0.1).is_meta
        assert not watch.operations & {"_coalesce", "nonzero", "_local_scalar_dense", "_unique2", "masked_select"}
        return watch

    return steps


@pytest.mark.parametrize("kind", ["softmax", "sampled", "adversarial"])
@pytest.mark.parametrize("name", STRUCTURAL)
def test_a_structural_step_never_waits(make_model, on_meta, name, kind):
    settings = {"loss__kind": kind, "loss__weighting": "rarity", "train__clip": 1, "train__batch": 32}
    assert "_fused_adagrad_" in on_meta(make_model(name, **settings, **TERMS, **PENALTIES)).operations


def test_a_softmax_step_copies_nothing_from_the_host(make_model, on_meta):
    assert on_meta(make_model("complex", dura__weight=0.1, **PENALTIES)).copies == 0


@pytest.mark.parametrize(("name", "settings"), TEXT)
def test_a_text_step_never_waits(make_model, on_meta, name, settings):
    model = make_model(name, train__optimizer="adam", train__clip=10, train__batch=16, **TERMS, **settings)
    assert "_fused_adamw_" in on_meta(model).operations


def test_half_precision_attention_takes_the_variable_length_kernel(make_model, on_meta, monkeypatch):
    monkeypatch.setattr(packing, "has_flash", lambda _: True)
    operations = on_meta(make_model("simkgc", text__memory=1, train__batch=16).bfloat16()).operations
    assert {"_flash_attention_forward", "_flash_attention_backward"} <= operations


@pytest.mark.parametrize(("name", "bases"), [("rgcn", 0), ("ergcn", 2)])
def test_a_classifier_keeps_its_graph_on_the_device(make_model, on_meta, name, bases):
    triples, labels = labelled_graph(people=12)
    graph = Graph(kgprep.build(frame(triples), labels=pl.DataFrame(labels, ["id", "class"], orient="row"), out="g"))
    assert on_meta(make_model(name, on=graph, classifier__bases=bases)).copies <= 2  # what it offers the terms
    assert on_meta(make_model(name, on=graph, classifier__bases=bases, saca__enabled=True, saca__beta=0)).copies > 2


def test_the_rankers_network():
    inputs = torch.empty(3, 7, 5), torch.empty(3, 4), torch.zeros(3, dtype=torch.int64)
    assert Network(5, 4, 2, 8).to("meta").scores(*(part.to("meta") for part in inputs)).shape == (3, 7, 4)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
@pytest.mark.parametrize(("name", "settings"), [*((name, PENALTIES) for name in STRUCTURAL), *TEXT])
def test_no_step_waits_on_cuda(make_model, name, settings):
    model = make_model(name, train__precision="auto", train__batch=16, **TERMS, **settings).cuda().train()
    optimizer = Optimizer(model, model.config.train)
    first, second = feeding.feed(model.graph, model.config, range(2), model.backbone.device)
    train_step(model, optimizer, first, 0.1)
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = train_step(model, optimizer, second, 0.1)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


@pytest.mark.parametrize("window", [1, 100, 2**20])
def test_fed_batches_are_the_epochs_own(make_model, graph, monkeypatch, window, device):
    monkeypatch.setattr(feeding, "WINDOW_TRIPLES", window)
    config, per_epoch = make_model("cp", train__batch=50, train__group=3).config, steps_per_epoch(graph, 50)
    steps, place = range(3, 2 * per_epoch + 1), torch.empty(0, device=device).device
    for step, fed in zip(steps, feeding.feed(graph, config, steps, place), strict=True):
        plain = Epoch(graph, 50, 3, 0, step // per_epoch).batch(step % per_epoch)
        assert [column.tolist() for column in fed.sent] == [column.tolist() for column in plain.columns()]
        assert (fed.rng.random(), fed.progress) == (plain.rng.random(), step / (20 * per_epoch))


def test_repeated_rows_are_summed_as_coalescing_sums_them():
    rows, values = torch.tensor(np.random.default_rng(0).integers(9, size=40)), torch.randn(40, 3)
    expected = torch.zeros(9, 3).index_add(0, rows, values)
    _, sums, once = summed_with_repeats(rows, values)
    assert_close([sums, once.norm()], [expected[rows], expected.norm()])
