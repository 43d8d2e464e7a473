"""evaluate, predict, score, export and nearest."""

import csv
import json
import random
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import kgprep
import kgtrain
from kgcore.errors import KGError
from kgcore.schema import SPLITS
from kgtrain.answers.logistic import fit_logistic, log_odds, sigmoid
from toys import answers, build_toy, frame, named, toy_triples, write

FACTS = set(toy_triples())


@pytest.fixture(scope="module")
def text_run(toy, encoder, tmp_path_factory):
    out, settings = tmp_path_factory.mktemp("text") / "run", {"train.rate": 3e-3, "train.batch": 64}
    return kgtrain.run(toy, model="raa-kgc", encoder=encoder, epochs=6, settings=settings, out=out)


def ids(found):
    return [answer["entity"] for answer in found]


def test_evaluate_json(cli, trained, toy):
    result = json.loads(cli("kgtrain", "evaluate", trained.path, "--json"))
    assert (result["split"], result["queries"]) == ("test", 2 * toy.manifest.triples["test"])
    assert result["model"] == {name: result[name] for name in ("mrr", "mr", "hits@1", "hits@3", "hits@10")}
    assert result["with_anchors"]["queries"] + result["without_anchors"]["queries"] == result["queries"]
    assert result["mrr"] > 0.3


def test_predict_hides_known_facts_unless_asked(cli, trained):
    query = ["predict", trained.path, "--head", "person 0", "--relation", "likes", "--json", "-k", 999]
    new, every = json.loads(cli("kgtrain", *query)), json.loads(cli("kgtrain", *query, "--known"))
    liked = {tail for head, relation, tail in FACTS if (head, relation) == ("p0", "likes")}
    assert [answer for answer in every if not answer["known"]] == new
    assert set(ids(every)) - set(ids(new)) == liked
    assert "p0" not in ids(every)
    assert [answer["score"] for answer in new] == sorted((answer["score"] for answer in new), reverse=True)


def test_predict_heads_types_and_candidates(trained):
    residents = kgtrain.predict(trained, tail="red town", relation="lives_in", k=5, known=True)
    assert all((person, "lives_in", "red-town") in FACTS for person in ids(residents))
    towns = kgtrain.predict(trained, head="p0", relation="knows", types=["Town"], k=99)
    assert len(towns) == 6
    assert all(answer["name"].endswith(" town") for answer in towns)
    write("list.txt", "person 1\np2\n")
    for candidates in ("list.txt", ["p1", "p2"]):
        assert sorted(ids(kgtrain.predict(trained, head="p0", relation="knows", candidates=candidates))) == ["p1", "p2"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--head", "red dish", "--relation", "likes"], "red-dish0, red-dish1, red-dish2"),
        (["--head", "red-twon", "--relation", "likes"], "Did you mean 'red-town'"),
        (["--head", "p0", "--relation", "like"], "Did you mean 'likes'"),
        (["--head", "p0", "--relation", "likes", "--type", "dsh"], "Did you mean 'dish'"),
        (["--head", "p0", "--tail", "p1", "--relation", "likes"], "either --head or --tail"),
        (["--head", "x", "--description", "y", "--relation", "likes"], "complex cannot read a description"),
        (["--head", "p0"], "give --relation"),
        (["--queries", "q.csv"], "q.csv, line 3: unknown entity 'nobody'"),
        (["--relation", "likes", "--out", "q.csv"], "q.csv already exists"),
        (["--relation", "likes", "--out", "q.doc"], "must end in .csv"),
    ],
)
def test_predict_errors(cli, trained, arguments, message):
    write("q.csv", "head,relation,tail\np0,likes,\nnobody,likes,?\n")
    assert message in cli("kgtrain", "predict", trained.path, *arguments, fails=True)


def test_a_file_of_queries(cli, trained):
    write("q.csv", "head,relation,tail\np0,likes,?\n,knows,person 3\n")
    cli("kgtrain", "predict", trained.path, "--queries", "q.csv", "-k", 2, "--out", "a.parquet")
    found = pl.read_parquet("a.parquet")
    assert found.select("query", "rank").rows() == [(1, 1), (1, 2), (2, 1), (2, 2)]
    assert found["tail"].to_list() == [*ids(kgtrain.predict(trained, head="p0", relation="likes", k=2)), "p3", "p3"]
    assert found["head"].to_list() == ["p0", "p0", *ids(kgtrain.predict(trained, tail="p3", relation="knows", k=2))]


def test_the_missing_facts_of_a_relation(trained):
    found = kgtrain.missing_facts(trained, "likes", k=8).to_pylist()
    assert len(found) == 8
    assert not {(row["head"], "likes", row["tail"]) for row in found} & FACTS
    colour = {head: tail.split("-")[0] for head, relation, tail in FACTS if relation == "lives_in"}
    assert sum(row["tail"].startswith(f"{colour[row['head']]}-dish") for row in found) >= 6


def test_score_keeps_rows_in_order_and_marks_unknown_ids(cli, trained):
    rows = [
        ("p0", "lives_in", "blue-town"),
        ("who", "likes", "p1"),
        ("person 0", "lives_in", "red-town"),
        ("p0", "x", "p1"),
    ]
    rows.append(rows[0])
    write("in.tsv", "".join("\t".join(row) + "\n" for row in rows))
    cli("kgtrain", "score", trained.path, "in.tsv", "--out", "out.tsv")
    found = pl.read_csv("out.tsv", separator="\t")
    assert found.select("head", "relation", "tail").rows() == rows
    assert found["status"].to_list() == ["new", "unknown head", "known", "unknown relation", "new"]
    false, missing, true, _, again = found["probability"]
    assert false == again < 0.5 < true
    assert missing is None
    assert kgtrain.score(trained, frame([rows[1]]))["probability"].null_count == 1


def test_the_logistic_fit_recovers_known_odds():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(20_000, 2))
    truth = sigmoid(2 * x[:, 0] - x[:, 1])
    assert np.abs(sigmoid(log_odds(fit_logistic(x, rng.random(len(x)) < truth), x)) - truth).max() < 0.04


def test_ids_come_back_as_written_and_formulas_stay_text(cli):
    names = ["007", "7", "7.0", "NA", "null", "True", "true", "=1+1", "@cmd", "-5", 'a "b", c']
    artifact = kgprep.build(frame((a, "01", b) for a, b in pairwise(names)), train_on_all=True, out="odd")
    run = kgtrain.run(artifact, epochs=1, dim=4, out="run")
    query = ["predict", run.path, "--head", "007", "--relation", "01", "--known", "-k", 99, "--out"]
    for name in ("a.parquet", "a.tsv", "a.csv"):
        cli("kgtrain", *query, name)
    assert set(pl.read_parquet("a.parquet")["entity"]) == set(names[1:])
    assert set(pl.read_csv("a.tsv", separator="\t", infer_schema=False)["entity"]) == set(names[1:])
    cells = {row["entity"] for row in csv.DictReader(Path("a.csv").read_text("utf-8-sig").splitlines())}
    assert cells == set(names[1:]) - {"=1+1", "@cmd"} | {"'=1+1", "'@cmd"}
    assert "no test triples" in cli("kgtrain", "evaluate", run.path, fails=True)
    assert kgtrain.score(run, frame([("7", "01", "NA")]))["probability"].null_count == 1


def test_export_and_nearest(cli, trained, toy):
    cli("kgtrain", "export", trained.path, "--out", "vectors")
    table, vectors = pl.read_parquet("vectors/entities.parquet"), np.load("vectors/entities.npy")
    assert table["id"].to_list() == toy.entities.ids
    assert np.array_equal(table["vector"].to_numpy(), vectors)
    assert pl.read_parquet("vectors/relations.parquet").select("id", "inverse").rows()[:2] == [
        ("knows", False),
        ("knows", True),
    ]
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    expected = [toy.entities.ids[row] for row in np.argsort(-unit @ unit[toy.entities.find("p0")])[1:4]]
    assert ids(json.loads(cli("kgtrain", "nearest", trained.path, "person 0", "-k", 3, "--json"))) == expected
    assert "already exists" in cli("kgtrain", "export", trained.path, "--out", "vectors", fails=True)


def test_a_text_model_serves_new_entities(text_run, trained):
    other = build_toy("other", prefix="new-")
    assert kgtrain.evaluate(text_run, artifact=other.path)["mrr"] > 0.2  # chance is 0.07
    assert all(
        id_.startswith("new-")
        for id_ in ids(kgtrain.predict(text_run, head="new-p0", relation="likes", artifact="other"))
    )
    new = {"head": "person 99", "relation": "lives_in", "types": ["town"], "k": 1}
    towns = {colour: kgtrain.predict(text_run, description=f"a {colour} person", **new) for colour in ("red", "blue")}
    assert towns["red"] != towns["blue"]
    assert np.load(kgtrain.export(text_run, "vectors") / "relations.npy").shape == (6, 16)
    with pytest.raises(KGError, match="no vector for, such as 'new-"):
        kgtrain.evaluate(trained, artifact="other")


def test_an_inductive_layout_ranks_each_split_among_its_own_entities(encoder):
    train, valid, test = (frame(toy_triples(prefix)[::step]) for prefix, step in [("", 1), ("v-", 9), ("t-", 5)])
    artifact = kgprep.build(train, valid=valid, test=test, inductive=True, out="layout")
    run = kgtrain.run(artifact, model="raa-kgc", encoder=encoder, epochs=1, out="run")
    own = [row for row, id_ in enumerate(artifact.entities.ids) if id_.startswith("t-")]
    queries, known = artifact.triples("test").with_inverses(), answers(artifact, SPLITS)
    ranks = [
        1 + sum(scores[row] > scores[tail] for row in own if row not in known[head, relation] and row != head)
        for scores, head, relation, tail in zip(run.scorer.scores(queries.head, queries.relation).tolist(), *queries)
    ]
    result = kgtrain.evaluate(run)
    assert result["candidates"] == len(own)
    assert 0 <= result["mr"] - np.mean(ranks) <= 1  # the head itself is the one other rival
    with pytest.raises(KGError, match="Use a text model"):
        kgtrain.run(artifact, model="complex")
    with pytest.raises(KGError, match="--inductive needs held-out entities that are not in train"):
        kgprep.build(train, test=frame([("p0", "knows", "new")]), inductive=True, out="mixed")


def test_a_structural_run_is_matched_to_another_artifact_by_id(trained, toy):
    train, valid, test = ([t for t in named(toy, split) if t[1] != "knows" and "p1" not in t] for split in SPLITS)
    kgprep.build(frame(train), valid=frame(valid), test=frame(test), out="part")
    query = {"head": "p5", "relation": "likes", "k": 2, "known": True}
    assert ids(kgtrain.predict(trained, artifact="part", **query)) == ids(kgtrain.predict(trained, **query))
    applied = kgtrain.Run(trained.path, "part")
    assert kgtrain.evaluate(applied, device="cpu")["queries"] == 2 * len(test)
    kgprep.build(frame(test), test=frame(train), out="leaky")
    with pytest.raises(KGError, match="was trained on"):
        kgtrain.evaluate(trained, artifact="leaky")


def test_a_mirrored_random_graph_scores_near_chance_after_the_split():
    rng = random.Random(0)
    edges = {tuple(f"e{n}" for n in rng.sample(range(200), 2)) for _ in range(1500)}
    artifact = kgprep.build(frame(triple for a, b in edges for triple in [(a, "r", b), (b, "r", a)]), out="noise")
    run = kgtrain.run(artifact, dim=32, settings={"search": False}, out="run")
    assert kgtrain.evaluate(run)["mrr"] < 0.06  # chance is 0.03, and a leaked mirror would give nearly 1
