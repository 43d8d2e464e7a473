"""Anchors and peers against set arithmetic."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kgprep
from kgcore.artifact import Triples
from kgcore.errors import KGError
from kgcore.hashing import hash_ids
from kgcore.manifest import Settings
from kgcore.ragged import Ragged
from kgcore.schema import VIEWS
from kgprep.graph import inverse_graph
from kgprep.proximity import blocks, sets
from kgprep.proximity.peers import find_peers
from kgprep.proximity.views import ORDER, Views
from toys import answers, contexts_by_walking, contexts_of, frame, toy_triples

POOL = ThreadPoolExecutor(2)


def check(triples, entities, k, seed, hops=2):
    head, relation, tail = np.array(sorted(triples), np.int32).T
    expected = contexts_by_walking(triples, entities, hops)
    settings = Settings(hops=hops, entity_peers=k, pair_peers=k, seed=seed)
    views = Views(inverse_graph(Triples(head, 2 * relation, tail), entities), settings, True, POOL)
    for view in ORDER:
        plain, merged = expected[view], views.get(view)
        with TemporaryDirectory() as scratch:
            found = find_peers(view, merged, settings, Path(scratch), POOL, None)[0].of(slice(0, len(plain)))
        assert merged.sizes().tolist() == [len(context) for context in plain]
        ring, origin = (hash_ids(np.arange(len(plain)), 2 * seed + side).tolist() for side in (0, 1))
        for subject, own in enumerate(plain):
            best = sorted(
                (-Fraction(len(own & other), len(own | other)), (ring[peer] - origin[subject]) % 2**64, peer)
                for peer, other in enumerate(plain)
                if peer != subject and own & other
            )[:k]
            padding = k - len(best)
            assert found.peer[subject].tolist() == [peer for *_, peer in best] + [-1] * padding, view
            assert found.similarity[subject].tolist() == [np.float32(-float(b[0])) for b in best] + [0] * padding


@given(
    st.sets(st.tuples(st.integers(0, 9), st.integers(0, 2), st.integers(0, 9)), min_size=1, max_size=30),
    st.integers(1, 6),
    st.integers(0, 3),
    st.sampled_from([2, 2, 3, 4]),
)
def test_peers_equal_brute_force(triples, k, seed, hops):
    check(triples, 12, k, seed, hops)  # entities 10 and 11 are always isolated


@pytest.mark.parametrize("steps", [1e9, 500])
@pytest.mark.parametrize("seed", range(3))
def test_peers_equal_brute_force_with_hubs_beside_sparse_rows(seed, steps, monkeypatch):
    monkeypatch.setattr(blocks, "STEPS_A_BLOCK", steps)
    rng = random.Random(seed)
    triples = {(rng.randrange(120), rng.randrange(2), int(rng.paretovariate(0.8)) % 120) for _ in range(220)}
    triples |= {(rng.randrange(120, 260), 2, rng.randrange(120, 260)) for _ in range(110)}
    check(triples, 260, 4, seed)


def test_an_equal_hash_does_not_merge_unequal_rows():
    rows = Ragged(np.array([0, 2, 4, 6, 7]), np.array([0, 1, 1, 2, 1, 0, 0], np.int32))
    assert sets._classify(rows, np.zeros(4, np.uint64), 3)[1].tolist() == [0, 1, 0, 2]


def test_twins_do_not_all_choose_the_same_peers():
    star = kgprep.build(frame((f"e{n}", "in", "hub") for n in range(500)), out="star", neighbors=5)
    chosen = Counter(star.peers("e_first", np.arange(500), 5)[0].ravel().tolist())
    assert max(chosen.values()) < 25


def test_anchor_sets_are_the_training_tails(toy):
    pairs = zip(toy.column("pairs", "entity").tolist(), toy.column("pairs", "relation").tolist())
    stored = {pair: toy.anchors.row(number).tolist() for number, pair in enumerate(pairs)}
    assert stored == {pair: sorted(tails) for pair, tails in answers(toy).items()}


def test_held_out_triples_change_no_anchor_or_peer():
    train = toy_triples()
    one = kgprep.build(
        frame(train), valid=frame([("p1", "knows", "p2")]), test=frame([("p3", "likes", "p4")]), out="one"
    )
    strangers = [("a-new", "a-relation", "p1"), ("p5", "knows", "blue-a"), ("p0", "knows", "p1")]
    other = kgprep.build(frame(train[::-1]), valid=frame(strangers[:1]), test=frame(strangers[1:]), out="other")
    for table in ("train", "pairs", "anchors", "anchor_offsets", "peers_er_first", "peers_er_high"):
        assert one.manifest.tables[table] == other.manifest.tables[table]
    seen = np.arange(one.manifest.entities)
    assert other.entities.ids[: len(seen)] == one.entities.ids
    for view in VIEWS:
        assert np.array_equal(one.peers(view, seen, 50), other.peers(view, seen, 50))


@pytest.mark.parametrize("limit", [{"budget": 100}, {"memory": 1e-6}])
def test_exact_refuses_a_graph_past_the_budget(limit, tmp_path):
    with pytest.raises(KGError, match=r"within --budget.*--hops"):
        kgprep.build(frame(toy_triples()), out="big", exact=True, **limit)
    assert not (tmp_path / "big").exists()


def test_the_frequency_filter_drops_common_elements():
    built = kgprep.build(frame(toy_triples()), out="filtered", max_frequency=6, train_on_all=True)
    for view, plain in contexts_of(built).items():
        holders = Counter(element for context in plain for element in context)
        rare = [{element for element in context if holders[element] <= 6} for context in plain]
        assert rare != plain
        for own, similarity in zip(rare, built.peers(view, np.arange(len(rare)), 1)[1][:, 0]):
            best = max(len(own & other) / max(len(own | other), 1) for other in rare if other is not own)
            assert similarity == pytest.approx(best)


@pytest.mark.parametrize(
    ("dataset", "sizes", "pairs"),
    [("fb15k237", [37.52, 11_556.2, 3.64, 1_119.8], 149_689), ("wn18rr", [4.28, 79.1, 1.68, 31.0], 103_509)],
)
def test_benchmark_context_sizes(data_dir, dataset, sizes, pairs):
    views = kgprep.build(dataset=dataset, data_dir=data_dir, exact=True).manifest.views
    assert [round(views[view].mean_context, 2 if "first" in view else 1) for view in VIEWS] == sizes
    assert views["er_first"].subjects == pairs
