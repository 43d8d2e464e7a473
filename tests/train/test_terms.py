"""Each term against a computation by hand, and the anchors."""

from collections import Counter
from itertools import combinations

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from kgtrain.anchors import draw_anchors
from kgtrain.batches import Epoch
from kgtrain.scorer import Scorer
from kgtrain.terms.nearby import within_hops
from kgtrain.terms.saca import alignment
from toys import answers


@pytest.fixture
def stepped(make_model, graph):
    """A term's loss on a batch with shared rows, its model, and the batch's triples."""

    def step(term, name="complex", **settings):
        model, batch = make_model(name, **settings), Epoch(graph, 40, 3, 0, 0).batch(0)
        torch.manual_seed(0)
        for parameter in model.parameters():
            parameter.data.normal_()
        if "saca__order" in settings:
            model.terms[term].order = settings["saca__order"]
        loss = model.terms[term].loss(model.backbone, model.backbone.step(batch))
        return loss, model, (batch.heads[batch.row], batch.relations[batch.row], batch.tails)

    return step


def complex_factors(model, triples):
    backbone = model.backbone
    tables = backbone.entity, backbone.relation, backbone.entity
    return [torch.complex(*table(ids).chunk(2, 1)) for table, ids in zip(tables, triples)]


def assert_same_with_gradients(model, loss, expected):
    assert_close(loss, expected)
    found, wanted = (torch.autograd.grad(x, list(model.parameters()), materialize_grads=True) for x in (loss, expected))
    assert_close(found, wanted, atol=1e-5, rtol=1e-4)


def test_n3(stepped):
    loss, model, triples = stepped("n3", n3__weight=0.3)
    assert_same_with_gradients(
        model, loss, 0.3 * sum(x.abs() ** 3 for x in complex_factors(model, triples)).sum(1).mean()
    )


def test_dura(stepped):
    loss, model, triples = stepped("dura", dura__weight=0.3)
    h, r, t = (x.abs() ** 2 for x in complex_factors(model, triples))
    assert_same_with_gradients(model, loss, 0.3 * ((h + t) * (0.5 + 1.5 * r)).sum(1).mean())


@pytest.mark.parametrize("name", ["complex", "cp", "rotate"])
def test_relation_prediction(stepped, graph, name):
    loss, model, (heads, relations, tails) = stepped("relation_prediction", name, relation_prediction__weight=2)
    backbone, every = model.backbone, [np.full(len(heads), relation) for relation in range(graph.relations)]
    logits = torch.stack([backbone.score_pairs(backbone.queries(heads, r), backbone.entities(tails)) for r in every], 1)
    assert_same_with_gradients(model, loss, 2 * F.cross_entropy(logits, torch.tensor(relations).long()))


@pytest.mark.parametrize("order", ["first", "high"])
@pytest.mark.parametrize("variant", ["plain", "squared", "binary", "same_relation"])
def test_saca(stepped, graph, order, variant):
    settings = {"saca__enabled": True, "saca__order": order, "saca__draws": 5, "saca__strength": 2}
    loss, model, (heads, relations, tails) = stepped(
        "saca", **settings, **{f"saca__{variant}": True} if variant != "plain" else {}
    )
    backbone, artifact = model.backbone, graph.artifact

    def aligned(view, subjects, vector):
        total = 0
        for subject, peers, similarities in zip(subjects, *artifact.peers(view, subjects, 5)):
            for peer, similarity in zip(peers, similarities):
                other_relation = view.startswith("er") and graph.pair_relation[peer] != graph.pair_relation[subject]
                if peer >= 0 and not (variant == "same_relation" and other_relation):
                    distance = (vector(subject) - vector(peer)).norm() ** (2 if variant == "squared" else 1)
                    total = total + (1 if variant == "binary" else similarity) * distance / 5
        return total / len(subjects)

    def query(pair):
        return backbone.queries(graph.pair_entity[[pair]], graph.pair_relation[[pair]])

    vectors = backbone.entity.weight
    cosines = [F.cosine_similarity(vectors[a], vectors[b], 0) for a, b in combinations(set(tails.tolist()), 2)]
    expected = 0.025 * aligned(f"e_{order}", tails, lambda entity: vectors[entity]) + 0.05 * torch.stack(cosines).mean()
    expected = expected + 0.075 * aligned(f"er_{order}", artifact.find_pairs(heads, relations), query)
    assert_same_with_gradients(model, loss, 2 * expected)


def test_saca_on_a_sample_of_peers_subjects_and_steps_is_unbiased(make_model, graph):
    batch, exact = Epoch(graph, 40, 1, 0, 0).batch(0), make_model("transe", saca__enabled=True, saca__draws=5)
    sampled = make_model("transe", saca__enabled=True, saca__subject_share=0.5, saca__every=2)
    backbone = exact.backbone
    draws = [sampled.terms["saca"].loss(backbone, backbone.step(batch._replace(number=index))) for index in range(400)]
    assert_close(sum(draws) / 400, exact.terms["saca"].loss(backbone, backbone.step(batch)), rtol=0.02, atol=0)


def test_saca_aligns_both_tables_of_cp(stepped):
    loss, model, _ = stepped("saca", "cp", saca__enabled=True, saca__beta=0)
    assert all(
        grad.any() for grad in torch.autograd.grad(loss, [model.backbone.head.weight, model.backbone.entity.weight])
    )


def test_alignment_has_a_gradient_at_distance_zero():
    vectors = torch.ones(2, 3, requires_grad=True)
    alignment(vectors, torch.ones(2, 3), torch.ones(2), squared=False).backward()
    assert torch.equal(vectors.grad, torch.zeros(2, 3))


def anchored_by_hand(model, head, relation, anchors):
    query = model.backbone.queries(np.array([head]), np.array([relation]))[0]
    share = model.terms["raa"].gate.weight[relation].sigmoid()
    return query + share * (model.backbone.entity.weight[sorted(anchors)].mean(0) - query) if anchors else query


def test_structural_anchor_loss_and_score(stepped, graph):
    loss, model, triples = stepped("raa", raa__enabled=True, raa__anchors=99, raa__score_weight=0.5)
    known, rows, vectors = (
        answers(graph.artifact),
        list(zip(*(ids.tolist() for ids in triples))),
        model.backbone.entity.weight,
    )
    logits = torch.stack([anchored_by_hand(model, h, r, known[h, r] - {t}) for h, r, t in rows]) @ vectors[triples[2]].T
    rival = torch.tensor(
        [[i == j or t not in known[h, r] for j, (*_, t) in enumerate(rows)] for i, (h, r, _) in enumerate(rows)]
    )
    logits = logits.where(rival, -torch.inf)
    assert_same_with_gradients(model, loss, -0.2 * (logits.log_softmax(0) + logits.log_softmax(1)).diagonal().mean())

    for head, relation in [rows[0][:2], (rows[0][0], rows[0][1] ^ 1)]:
        query = model.backbone.queries(np.array([head]), np.array([relation]))[0]
        expected = vectors @ (query + 0.5 * anchored_by_hand(model, head, relation, known[head, relation]))
        assert_close(Scorer(model).scores(np.array([head]), np.array([relation]))[0], expected)


def test_raa_variants(make_model, graph):
    def batch():
        return Epoch(graph, 40, 1, 0, 0).batch(0)

    plain = make_model("transe").loss(batch())
    assert make_model("transe", raa__enabled=True, raa__variant="NT").loss(batch()) == plain
    assert make_model("transe", raa__enabled=True, raa__start=0.5).loss(batch()) == plain
    alone, both = (
        make_model("transe", raa__enabled=True, raa__anchors=99, raa__variant=variant) for variant in ("IET", "IRT")
    )
    assert alone.mix_choices() == [(0, 1)]
    assert_close(both.loss(batch()), plain + 0.2 * alone.loss(batch()))


@pytest.mark.parametrize("other_relations", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_a_triples_own_tail_is_never_its_anchor(graph, seed, other_relations):
    triples, known = graph.artifact.triples("train").with_inverses(), answers(graph.artifact)
    drawn = draw_anchors(graph, triples.head, triples.relation, 3, seed, triples.tail, other_relations)
    for anchors, head, relation, tail in zip(drawn.tolist(), *triples):
        allowed = Counter(
            t for (h, r), tails in known.items() if h == head and (r != relation) == other_relations for t in tails
        )
        del allowed[tail]
        anchors = Counter(anchor for anchor in anchors if anchor >= 0)
        assert anchors <= allowed
        assert anchors.total() == min(3, allowed.total())


def test_anchor_draws_depend_on_the_query_and_seed_alone(graph):
    heads, relations = graph.pair_entity, graph.pair_relation
    whole = draw_anchors(graph, heads, relations, 2, 0)
    assert np.array_equal(draw_anchors(graph, heads[::-3], relations[::-3], 2, 0), whole[::-3])
    hub = graph.anchors.lengths.argmax()
    counts = Counter(a for seed in range(600) for a in draw_anchors(graph, heads[[hub]], relations[[hub]], 2, seed)[0])
    assert sorted(counts) == graph.anchors.row(hub).tolist()
    assert max(counts.values()) < 1.5 * min(counts.values())


@pytest.mark.parametrize("hops", [1, 2, 3])
def test_nearby_entities(graph, hops):
    step = np.eye(graph.entities)
    for (head, _), tails in answers(graph.artifact).items():
        step[head, list(tails)] = 1
    found = within_hops(graph.neighbors, np.arange(graph.entities), hops)[:, :-1]
    assert np.array_equal(found, np.linalg.matrix_power(step, hops) > 0)
