"""The cache changes no result, whatever state it is in."""

from pathlib import Path

import numpy as np
import pytest

import kgtrain
from kgtrain.answers import calibration
from kgtrain.graph import Graph
from kgtrain.text import tokens
from toys import build_toy, frame, named


@pytest.fixture
def inputs(make_model, graph, monkeypatch):
    def of(on=graph, cached=True, **settings):
        monkeypatch.setattr(tokens, "FEWEST_CACHED", 0 if cached else 10**9)
        return make_model("simkgc", on=on, **settings).backbone.tokens.inputs(np.arange(on.entities)).tokens.tolist()

    return of


def test_tokens_are_kept_by_graph_and_settings(inputs, monkeypatch):
    cases = [{}, {"text__max_tokens": 9}, {"text__neighbor_names": 1}, {"on": Graph(build_toy("other", "x"))}]
    plain = [inputs(cached=False, **case) for case in cases]
    assert [inputs(**case) for case in cases] == plain
    monkeypatch.setattr(tokens.Tokens, "_of_entities", None)
    assert [inputs(**case) for case in cases] == plain
    assert Path("cache/tokens").stat().st_mode & 0o077 == 0


def test_a_damaged_or_unwritable_cache_costs_only_time(inputs, monkeypatch):
    plain = inputs()
    (path,) = Path("cache/tokens").iterdir()
    whole = path.read_bytes()
    for damaged in (whole[:-40] + b"\xff" * 40, whole[:50], b""):
        path.write_bytes(damaged)
        assert inputs() == plain
        assert path.stat().st_size == len(whole)
    monkeypatch.setenv("KG_CACHE_DIR", str(path))
    assert inputs() == plain


def test_a_calibration_is_kept_for_its_own_run_alone(ranked, monkeypatch):
    other = kgtrain.run(ranked.artifact, recipe=ranked.path, seed=1, settings={"ranker.enabled": False}, out="other")
    facts = frame(sorted(named(ranked.artifact, "test")))
    first = [kgtrain.score(run.path, facts) for run in (ranked, other)]
    assert len([*Path("cache/calibrations").iterdir()]) == 2
    monkeypatch.setattr(calibration, "_fit", None)
    assert [kgtrain.score(run.path, facts) for run in (ranked, other)] == first
