"""The bounded search against set arithmetic, and blocks that outlive a build."""

import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import generate
import kgprep
from kgcore.manifest import Settings
from kgcore.schema import VIEWS
from kgprep.graph import inverse_graph
from kgprep.proximity import blocks, peers
from kgprep.proximity.recall import exact_similarities
from kgprep.proximity.views import Views
from toys import contexts_of, debris, files_of, frame


def hubby(seed=0):
    rng = random.Random(seed)
    return frame(
        {
            (f"e{rng.randrange(150)}", f"r{rng.randrange(4)}", f"e{int(rng.paretovariate(0.5)) % 170}")
            for _ in range(260)
        }
    )


def jaccard(plain):
    number = {element: n for n, element in enumerate(set().union(*plain))}
    held = np.zeros((len(plain), len(number)), np.float32)
    for row, context in enumerate(plain):
        held[row, [number[element] for element in context]] = 1
    shared = held @ held.T
    return shared / np.maximum(held.sum(1) + held.sum(1)[:, None] - shared, 1)


def recall_of(built, view, similarity):
    found, stated = built.peers(view, np.arange(len(similarity)), 10)
    true = np.take_along_axis(similarity, found.clip(0), 1) * (found >= 0)
    assert not (found == np.arange(len(found))[:, None]).any()
    assert all(len({*row[row >= 0]}) == (row >= 0).sum() for row in found)
    np.fill_diagonal(similarity, 0)
    return true.sum() / np.sort(similarity)[:, -10:].sum(), np.abs(stated - true)[found >= 0]


@pytest.mark.parametrize("hops", [2, 3, 4])
def test_bounded_peers_hold_nearly_all_of_the_exact_similarity(hops, monkeypatch):
    monkeypatch.setattr(peers, "RECALL_SHARE", 1e9)
    built = kgprep.build(hubby(), out="bounded", hops=hops, budget=100)
    built.verify(deep=True)
    for view, plain in contexts_of(built).items():
        summary, (recall, errors) = built.manifest.views[view], recall_of(built, view, jaccard(plain))
        assert summary.method.startswith("min-hash")
        assert recall > 0.97
        assert errors.mean() < (1e-6 if "exact" in summary.method else 0.025)
        assert summary.mean_context == pytest.approx(np.mean([len(context) for context in plain if context]), rel=0.15)
        measurable = hops == 2 or view.endswith("first")
        assert (summary.recall, summary.recall_among) == (
            (pytest.approx(recall, abs=0.02), 1) if measurable else (None, None)
        )


def test_similarities_from_unlisted_contexts_are_exact():
    built = kgprep.build(hubby(1), out="graph", hops=3)
    with ThreadPoolExecutor(2) as pool:
        views = Views(inverse_graph(built.triples("train"), built.manifest.entities), Settings(hops=3), False, pool)
        for view in ("e_high", "er_high"):
            expected, sample = jaccard(contexts_of(built)[view]), np.arange(32)[::-1] * 3
            found = exact_similarities(views.definition(view), sample, np.arange(len(expected)), pool)
            assert found == pytest.approx(expected[sample], abs=1e-6)


def test_a_bounded_build_is_the_same_at_any_thread_count_and_says_what_it_did(cli, monkeypatch):
    hubby().sort("head", "relation", "tail").write_csv("graph.csv")
    assert "peers of e_high are not exact: min-hash" in cli(
        "kgprep", "build", "graph.csv", "--budget", 100, "--threads", 1
    )
    monkeypatch.setattr(blocks, "STEPS_A_BLOCK", 1e6)
    kgprep.build("graph.csv", out="other", budget=100, threads=3)
    assert files_of("other") == files_of("artifacts/graph")
    assert "within --budget" in cli("kgprep", "build", "graph.csv", "--budget", 100, "--exact", fails=True)


def test_a_generated_graph_has_its_hub_and_builds_within_a_small_budget():
    generate.write("data", 3000, 20, 12_000)
    built = kgprep.build(dataset="wikidata5m", data_dir="data", budget=2e5)
    edges = np.bincount(np.concatenate([built.triples(split).tail for split in ("train", "valid", "test")]))
    assert edges.max() / edges.sum() == pytest.approx(0.05, abs=0.005)
    assert all(built.manifest.views[view].method != "exact" for view in VIEWS)
    assert recall_of(built, "e_first", jaccard(contexts_of(built)["e_first"]))[0] > 0.95


def test_an_interrupted_build_keeps_its_finished_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "STEPS_A_BLOCK", 1000)
    real, searched = blocks.search_block, []

    def search(*arguments):
        if len(searched) == stop_at:
            raise KeyboardInterrupt
        real(*arguments)
        searched.append(arguments[2:])

    monkeypatch.setattr(blocks, "search_block", search)
    stop_at = None
    kgprep.build(hubby(), out="whole", threads=1)
    total, stop_at = len(searched), len(searched) // 2
    searched.clear()
    with pytest.raises(KeyboardInterrupt):
        kgprep.build(hubby(), out="cut", threads=1)
    saved = sorted(Path(".cut.blocks").glob("*/*.npz"))
    assert len(saved) == stop_at > 5
    saved[0].write_bytes(
        saved[0].read_bytes().replace(b"\xff\xff\xff\xff", b"\0\0\0\0").replace(b"\0\0\x80?", b"\0\0\0?")
    )
    saved[1].write_bytes(b"")
    stop_at = None
    kgprep.build(hubby(), out="cut", threads=1)
    assert total < len(searched) <= total + 2
    assert files_of("cut") == files_of("whole")
    assert not debris()
