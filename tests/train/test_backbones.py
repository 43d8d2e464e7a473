"""Every registered backbone, against its formula and under every loss and term."""

import math

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from kgtrain.backbones import BACKBONES, table
from kgtrain.batches import Epoch, draw_negatives
from kgtrain.distances import all_pairs, paired
from kgtrain.optimizer import Optimizer
from kgtrain.ranking import metrics, rank
from kgtrain.runs.checkpoints import Checkpoints
from kgtrain.scorer import Scorer
from kgtrain.terms import TERMS
from kgtrain.training.loop import train_step
from kgtrain.training.phases import train
from toys import answers

DISTINCT = list(
    {backbone: name for name, backbone in reversed(BACKBONES.items()) if backbone.family != "graph"}.values()
)
STRUCTURAL = [name for name in DISTINCT if BACKBONES[name].family != "text"]
SWITCHES = {
    "n3": {"n3__weight": 0.1},
    "dura": {"dura__weight": 0.1},
    "relation_prediction": {"relation_prediction__weight": 1},
    "saca": {"saca__enabled": True},
    "raa": {"raa__enabled": True},
}


def shaken(model):
    torch.manual_seed(0)
    for parameter in model.parameters():
        parameter.data.normal_(0, 0.7)
    return model


def as_complex(vector):
    return torch.complex(*vector.chunk(2, -1))


def hake(model, h, r, t):
    (m_h, p_h), (theta, u, b), (m_t, p_t) = h.chunk(2), r.chunk(3), t.chunk(2)
    b = torch.where(b < -u.abs(), -u.abs(), b.clamp(max=1))
    phases = torch.sin((p_h + theta - p_t) * math.pi / model.rho / 2).abs().sum()
    return 9 - model.weights[0] * (m_h * (u.abs() + b) - m_t * (1 - b)).norm() - model.weights[1] * phases


FORMULAS = {
    "transe": lambda m, h, r, t: 9 - (h + r - t).abs().sum(),
    "rotate": lambda m, h, r, t: 9 - (as_complex(h) * torch.exp(1j * r * math.pi / m.rho) - as_complex(t)).abs().sum(),
    "pairre": lambda m, h, r, t: 9 - (h / h.norm() * r[:6] - t / t.norm() * r[6:]).abs().sum(),
    "hake": hake,
    "cp": lambda m, h, r, t: (h * r * t).sum(),
    "distmult": lambda m, h, r, t: (h * r * t).sum(),
    "complex": lambda m, h, r, t: (as_complex(h) * as_complex(r) * as_complex(t).conj()).sum().real,
}


@pytest.mark.parametrize("name", FORMULAS)
def test_scores_follow_the_published_formula(make_model, name):
    model = shaken(make_model(name))
    backbone, scores = model.backbone, Scorer(model).scores(np.array([3]), np.array([5]))[0]
    head = (backbone.head if name == "cp" else backbone.entity).weight[3]
    expected = [FORMULAS[name](backbone, head, backbone.relation.weight[5], tail) for tail in backbone.entity.weight]
    assert_close(scores, torch.stack(expected), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", DISTINCT)
def test_scoring_paths_agree(make_model, toy, name):
    model, (heads, relations, tails) = shaken(make_model(name)), toy.triples("train").with_inverses()
    every, backbone = Scorer(model).scores(heads, relations), model.backbone
    each = backbone.score_pairs(backbone.queries(heads, relations), backbone.entities(tails))
    assert_close(every[np.arange(len(tails)), tails], each, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(("parts", "scaled"), [(1, False), (1, True), (2, False)])
def test_distance_kernels_match_broadcasting(parts, scaled, threads, device):
    torch.manual_seed(0)
    queries, candidates, scale = (torch.randn(rows, 70, device=device) for rows in (19, 75, 19))
    candidates[0] = queries[0]  # distance zero
    inputs = [tensor.requires_grad_() for tensor in (queries, candidates, scale)[: 2 + scaled]]
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    fast = all_pairs(*inputs, parts=parts)
    slow = paired(queries[:, None], candidates[None], scale[:, None] if scaled else None, parts)
    grad = torch.randn_like(slow)
    found, expected = (torch.autograd.grad(result, inputs, grad) for result in (fast, slow))
    torch.set_num_threads(before)
    assert_close([fast, *found], [slow, *expected], atol=1e-4, rtol=1e-4)


class LargestTensor(TorchDispatchMode):
    largest = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        self.largest = max(self.largest, result.numel() if isinstance(result, torch.Tensor) else 0)
        return result


@pytest.mark.parametrize("name", STRUCTURAL)
def test_no_batch_by_candidates_by_dimension_tensor(make_model, graph, name):
    model, batch = make_model(name, dim=32), Epoch(graph, 64, 1, 0, 0).batch(0)
    with LargestTensor() as watch:
        model.loss(batch).backward()
        Scorer(model).scores(batch.heads, batch.relations)
    assert 0 < watch.largest < len(batch.tails) * graph.entities * 32 / 4


@pytest.mark.parametrize("name", STRUCTURAL)
@pytest.mark.parametrize("kind", ["softmax", "sampled"])
def test_shared_rows_give_the_plain_cross_entropy(make_model, graph, name, kind):
    """With every entity drawn, the sampled softmax is the full one."""
    model, batch = shaken(make_model(name, loss__kind=kind, loss__negatives=999)), Epoch(graph, 64, 4, 0, 0).batch(0)
    backbone = model.backbone
    assert len(batch.heads) < len(batch.tails)
    queries = backbone.queries(batch.heads[batch.row], batch.relations[batch.row])
    expected = F.cross_entropy(
        backbone.score_pairs(queries[:, None], backbone.all_entities()), torch.tensor(batch.tails).long()
    )
    loss, parameters = model.loss(batch), list(model.parameters())
    assert_close(loss, expected)
    assert_close(torch.autograd.grad(loss, parameters), torch.autograd.grad(expected, parameters), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("popular", [0, 0.5])
def test_sampled_negatives_stand_for_all_entities(graph, popular):
    rng, total = np.random.default_rng(0), np.zeros(graph.entities)
    for _ in range(3000):
        drawn, stands_for = draw_negatives(graph, 20, popular, rng)
        total[drawn] += stands_for / 3000
    assert np.abs(total - 1).max() < 0.15


@pytest.mark.parametrize("weighting", ["none", "degree", "rarity"])
def test_self_adversarial_loss_by_hand(make_model, graph, weighting):
    settings = {
        "loss__kind": "adversarial",
        "loss__negatives": 999,
        "loss__temperature": 0.5,
        "loss__weighting": weighting,
    }
    model, batch, known = (
        shaken(make_model("transe", **settings)),
        Epoch(graph, 32, 4, 0, 0).batch(0),
        answers(graph.artifact),
    )
    degree = [sum(len(tails) for (head, _), tails in known.items() if head == e) for e in range(graph.entities)]
    each, weights = [], []
    for row, tail in zip(batch.row, batch.tails.tolist()):
        head, relation = batch.heads[row], batch.relations[row]
        scores = Scorer(model).scores(np.array([head]), np.array([relation]))[0]
        wrong = scores[[entity for entity in range(graph.entities) if entity not in known[head, relation]]]
        each.append(-(F.logsigmoid(scores[tail]) + ((0.5 * wrong).softmax(0) * F.logsigmoid(-wrong)).sum()).item() / 2)
        rarity = (len(known[head, relation]) + len(known[tail, relation ^ 1]) + 6) ** -0.5
        weights.append({"none": 1, "degree": 0.1 + 0.9 * degree[tail] / max(degree), "rarity": rarity}[weighting])
    assert model.loss(batch).item() == pytest.approx(np.average(each, weights=weights), rel=1e-4)


@pytest.mark.parametrize("name", STRUCTURAL)
@pytest.mark.parametrize("kind", ["softmax", "sampled", "adversarial"])
def test_every_backbone_learns_under_every_loss(make_model, toy, name, kind):
    settings = {"train__epochs": 12, "train__batch": 64, "train__validations": 1, "loss__margin": 4}
    model = make_model(name, dim=16, loss__kind=kind, **settings)
    train(model, Checkpoints())
    assert metrics(rank(Scorer(model), toy.triples("test").with_inverses(), [[1]])[0])["mrr"] > 0.2  # chance is 0.07


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", DISTINCT)
def test_every_meaningful_term_moves_every_backbone(make_model, graph, name, precision, device):
    def weights_after_a_step(**settings):
        model = shaken(make_model(name, train__precision=precision, **settings)).to(device).train()
        train_step(model, Optimizer(model, model.config.train), Epoch(graph, 32, 1, 0, 0).batch(0), 0.1)
        return torch.cat([parameter.detach().flatten() for parameter in model.backbone.parameters()])

    plain = weights_after_a_step()
    for term, settings in SWITCHES.items():
        if BACKBONES[name].family not in TERMS[term].refusals:
            moved = weights_after_a_step(**settings)
            assert moved.isfinite().all()
            assert not torch.equal(moved, plain), term


@pytest.mark.parametrize(("name", "reference"), [("adagrad", torch.optim.Adagrad), ("adam", torch.optim.SparseAdam)])
def test_row_updates_match_torch_and_spare_other_rows(make_model, graph, monkeypatch, name, reference, device):
    monkeypatch.setattr(table, "SPARSE_FROM_ROWS", 1)
    ours, theirs = (shaken(make_model("complex", loss__kind="sampled", train__optimizer=name)).to(device) for _ in "ab")
    before = ours.backbone.entity.weight.detach().clone()
    optimizer, plain = Optimizer(ours, ours.config.train), reference(theirs.parameters(), 0.1)
    for index in range(3):
        train_step(ours, optimizer, Epoch(graph, 4, 1, 0, 0).batch(index), 0.1)
        theirs.loss(Epoch(graph, 4, 1, 0, 0).batch(index)).backward()
        with torch.sparse.check_sparse_tensor_invariants():
            plain.step()
        plain.zero_grad()
    moved = (ours.backbone.entity.weight != before).any(1)
    assert 0 < moved.sum() < graph.entities
    assert torch.equal(moved, (theirs.backbone.entity.weight != before).any(1))
    # The two place ε differently, which shows only where a gradient is nearly zero.
    assert ((ours.backbone.entity.weight - theirs.backbone.entity.weight)[moved].abs() < 1e-3).float().mean() > 0.9


@pytest.mark.parametrize("group", [1, 3])
def test_an_epoch_holds_every_edge_once_in_capped_groups(graph, group):
    epoch, seen = Epoch(graph, 50, group, 0, 0), []
    for index in range(len(epoch.cuts) - 1):
        batch = epoch.batch(index)
        assert np.bincount(batch.row).max() == group
        seen += zip(batch.heads[batch.row].tolist(), batch.relations[batch.row].tolist(), batch.tails.tolist())
    assert sorted(seen) == sorted((*pair, tail) for pair, tails in answers(graph.artifact).items() for tail in tails)
