"""Each analysis on a case with a known answer, and the report."""

import base64
import json
import re
from html.parser import HTMLParser
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
import torch

import kgprep
import kgtrain
from kgcore.artifact import Triples
from kgtrain.analysis import geometry
from kgtrain.analysis.breakdowns import breakdowns
from kgtrain.analysis.confusion import confusion, distractors
from kgtrain.analysis.intervals import intervals, outcomes, paired
from kgtrain.graph import Graph
from toys import contexts_of, frame, named, toy_triples


@pytest.fixture
def shop():
    train = [
        *((name, "lives_in", "town") for name in "abc"),
        ("a", "married", "b"),
        ("a", "owns", "x"),
        ("a", "owns", "y"),
    ]
    test = [("d", "lives_in", "town"), ("b", "married", "a"), ("a", "owns", "z")]
    return Graph(kgprep.build(frame(train), test=frame(test), out="shop"))


def test_breakdowns(shop):
    queries = shop.artifact.triples("test").with_inverses()  # owns, married, lives_in, then their inverses
    found = breakdowns(shop, queries, np.array([1, 2, 4, 1, 10, 5.0]))
    assert {
        name: {label: (g["queries"], g["mr"]) for label, g in groups.items()} for name, groups in found.items()
    } == {
        "relation": {"lives_in": (2, 4.5), "married": (2, 6), "owns": (2, 1)},
        "direction": {"tail asked": (3, 7 / 3), "head asked": (3, 16 / 3)},
        "cardinality": {"one to one": (2, 6), "one to many": (2, 1), "many to one": (2, 4.5)},
        "answer's degree": {"0": (2, 3), "1–2": (1, 10), "3–9": (3, 7 / 3)},
        "anchors": {"0": (4, 17 / 4), "2–4": (2, 3)},
    }


def test_intervals_match_the_normal_approximation_and_pairing_narrows_them():
    hits = np.arange(2000) % 2 * 1.0
    assert intervals({"x": hits})["x"] == pytest.approx({"value": 0.5, "low": 0.478, "high": 0.522}, abs=0.003)
    assert paired({"x": hits + 0.01}, {"x": hits})["x"] == pytest.approx(dict.fromkeys(["value", "low", "high"], 0.01))
    assert outcomes(np.array([1, 2, 4, 2.0]))["mrr"].tolist() == [0.625, 0.5]


def test_drift_is_one_for_vectors_whose_cosine_is_the_jaccard_index(graph):
    plain = contexts_of(graph.artifact)["e_first"]
    values, vectors = np.linalg.eigh([[len(a & b) / len(a | b) for a in plain] for b in plain])
    assert geometry.drift(graph, torch.tensor(vectors * np.sqrt(values.clip(0))))["first"] > 0.99
    assert (
        abs(geometry.drift(graph, torch.randn(graph.entities, 50, generator=torch.Generator().manual_seed(0)))["first"])
        < 0.15
    )
    assert geometry.drift(graph, torch.ones(graph.entities, 1))["first"] is None


def test_confusion_counts_the_distractors_that_outrank_the_answer(shop):
    a, b, c, town, x = (shop.artifact.entities.find(name) for name in ("a", "b", "c", "town", "x"))
    married, owns = (2 * shop.artifact.relations.find(name) for name in ("married", "owns"))
    queries = Triples(np.array([a, b, a]), np.array([married, married, owns]), np.array([b, a, x]))
    rivals, likeness = distractors(shop, queries, None)
    assert (rivals.tolist(), likeness.tolist()) == ([c, c, -1], [0.5, 0.25, 0])  # x's one peer is an answer too

    reference = torch.eye(shop.entities)
    reference[town, [a, b, x]] = torch.tensor([0.75, 0.95, 0.85])
    rivals, likeness = distractors(shop, queries, reference * 1.0)
    assert rivals.tolist() == [town] * 3
    scores = torch.zeros(shop.entities)
    scores[[town, a, b, x]] = torch.tensor([1.0, 2, 0, 1])
    scorer = SimpleNamespace(
        graph=shop, backbone=SimpleNamespace(tensor=torch.tensor), scores=lambda h, r: scores.repeat(len(h), 1)
    )
    found = confusion(scorer, queries, rivals, likeness)
    assert {band: group["rate"] for band, group in found["band"].items()} == {
        "0.7–0.8": 0,
        "0.8–0.9": 0.5,
        "above 0.9": 1,
    }
    assert found["relation"] == {"married": {"queries": 2, "rate": 0.5}, "owns": {"queries": 1, "rate": 0.5}}


def test_neighbours_come_with_the_contexts_that_they_share(shop):
    b, c = (shop.artifact.entities.find(name) for name in "bc")
    scorer = SimpleNamespace(graph=shop, nearest=lambda *_: (np.array([[c]]), np.array([[0.5]])))
    (found,) = geometry.neighbors(scorer, np.array([b]))[0]["nearest"]
    assert (found["name"], found["one_hop"]) == ("c", [["lives_in", "town"]])
    assert found["two_hops"] == [["lives_in", "inverse lives_in", name] for name in "cba"]


def test_nmi_tells_separate_groups_from_mixed_ones():
    noise = np.random.default_rng(0).normal(size=(60, 8))
    apart = geometry.embed_groups(noise + 20 * np.eye(8)[np.arange(60) // 20], [20] * 3)
    assert apart["nmi"] == 1 and geometry.embed_groups(noise, [20] * 3)["nmi"] < 0.15
    flat = np.array(apart["points"])
    assert (np.linalg.norm(flat[:, None] - flat, axis=2).argsort(1)[:, 1] // 20 == np.arange(60) // 20).all()


def test_analyze_agrees_with_evaluate_and_predict(cli, ranked, trained, encoder):
    found, expected = json.loads(cli("kgtrain", "analyze", ranked.path, "--json")), kgtrain.evaluate(ranked)
    assert found["metrics"]["mrr"]["value"] == pytest.approx(expected["mrr"])
    assert found["model"]["mrr"]["low"] < expected["model"]["mrr"] < found["model"]["mrr"]["high"]
    assert all(sum(group["queries"] for group in groups.values()) == 200 for groups in found["by"].values())
    for case in found["cases"]:
        fact = case["entity"], case["relation"].removeprefix("inverse "), case["answer"]
        assert (fact[::-1] if "inverse" in case["relation"] else fact) in named(ranked.artifact, "test")
        assert [answer["right"] for answer in case["top"]] == [place == case["rank"] for place in range(1, 6)]
    assert "above 0.9" in cli("kgtrain", "analyze", trained.path, "--reference", encoder)


def test_compare_gives_the_paired_lead(cli, ranked, trained):
    bare = kgtrain.run(ranked.artifact, recipe=ranked.path, settings={"ranker.enabled": False})
    lead, expected = (
        json.loads(cli("kgtrain", "compare", ranked.path, bare.path, "--json"))["mrr"],
        kgtrain.evaluate(ranked),
    )
    assert 0 < lead["low"] < lead["value"] == pytest.approx(expected["mrr"] - expected["model"]["mrr"])
    assert "different test cases" in cli("kgtrain", "compare", ranked.path, trained.path, fails=True)


def test_the_report_stands_alone_and_shows_markup_as_text(cli):
    def marked(name):
        return f"<img src=x onerror=alert(1)>{name}</td><script>$\\x$ {{{{7*7}}}} 東\x01"

    triples = [tuple(map(marked, triple)) for triple in toy_triples()]
    built = kgprep.build(pl.DataFrame(triples, ["head", "relation", "tail"], orient="row"), out="marked")
    for out, saca in (("<b>one", False), ("two", True)):
        kgtrain.run(built, epochs=3, dim=4, saca=saca, out=out)
    cli("kgtrain", "report", "<b>one", "two", "--out", "report.html")

    class Reader(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.append((tag, dict(attributes)))

        def handle_data(self, data):
            texts.append(data)

    tags, texts, page = [], [], Path("report.html").read_text()
    Reader().feed(page)
    links = [value for _, attributes in tags for name, value in attributes.items() if name in ("src", "href")]
    assert len(links) > 9 and all(link.startswith("data:") for link in links)
    assert "script" not in {tag for tag, _ in tags} and not re.search(r"url\(|@import", page)
    assert all(text in "".join(texts) for text in (marked("likes"), "less <b>one, paired", built.manifest.fingerprint))
    for link in links[1:]:
        picture = ElementTree.fromstring(base64.b64decode(link.partition(",")[2]))
        assert not [element for element in picture.iter() if element.tag.endswith(("script", "img"))]
    assert "left alone" in cli("kgtrain", "report", "two", "--out", "report.html", fails=True)
