"""The ranker: what it adds, what it may not learn from, and that every command uses the same one."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from torch.testing import assert_close

import kgprep
import kgtrain
from kgcore.artifact import Triples
from kgcore.errors import KGError
from kgtrain.answers.evaluation import rank_split
from kgtrain.answers.logistic import fit_logistic, fit_rising, log_odds
from kgtrain.answers.strengths import strengths
from kgtrain.evidence.sheet import SIGNALS
from kgtrain.ranker import fitting, shortlist
from kgtrain.ranker.network import FOLDS, fold_of
from kgtrain.runs.rankers import fit_rankers
from kgtrain.tensor_files import load_tensors
from toys import answers, build_families, family_triples, frame, named

WEAK = {"epochs": 4, "dim": 4, "settings": {"search": False}}


def test_it_beats_a_weak_model_and_the_bare_model_is_shown(cli, ranked):
    found = json.loads(cli("kgtrain", "evaluate", ranked.path, "--json"))
    bare = kgtrain.run(ranked.artifact, recipe=ranked.path, settings={"ranker.enabled": False}, out="bare")
    assert found["mrr"] > 0.85 > 0.6 > found["model"]["mrr"] == pytest.approx(kgtrain.evaluate(bare)["mrr"])
    assert ranked.record.rankers["ranker"].links and not bare.record.rankers


def test_it_runs_on_any_device(ranked, device):
    assert kgtrain.evaluate(ranked, device=device)["mrr"] == pytest.approx(kgtrain.evaluate(ranked)["mrr"], abs=0.01)
    assert kgtrain.predict(ranked, head="c1-0", relation="mother", explain=True, device=device)[0]["evidence"]
    assert kgtrain.fuse([ranked], "again", device=device).record.has("ranker")


@pytest.mark.parametrize("split", ["test", "valid"])
def test_ranks_equal_a_plain_sort(ranked, monkeypatch, split):
    monkeypatch.setattr(shortlist, "FIRST_TOP", 3)
    ranker, known = ranked.ranker, answers(ranked.artifact, ("train", "valid", "test"))
    monkeypatch.setattr(ranker.evidence, "proposals", np.array([[0, 10, 1]]))
    queries, ranks, model_ranks, _ = rank_split(ranked, split)
    unlisted = 0
    for head, relation, tail, rank, model_rank in zip(*queries, ranks, model_ranks):
        asked = np.array([head]), np.array([relation])
        found = shortlist.shortlist(ranker.evidence, logits := ranker.logits(*asked), *asked)
        by_fold = ranker.by_fold(found, asked[1])[0]
        scores = by_fold.mean(1) if split == "test" else by_fold[:, fold_of(asked[0], np.array([tail]))[0]]
        listed = dict(zip(found.candidates[0].tolist(), scores.tolist()))
        bare = [(0, round(score, 5)) for score in logits[0][0].tolist()]
        final = [(1, round(listed[entity], 4)) if entity in listed else key for entity, key in enumerate(bare)]
        for keys, expected in ((final, rank), (bare, model_rank)):
            rivals = [key for entity, key in enumerate(keys) if entity not in known[head, relation]]
            assert sum(key > keys[tail] for key in rivals) < expected <= 1 + sum(key >= keys[tail] for key in rivals)
        unlisted += tail not in listed
    assert 0 < unlisted < len(ranks)


def test_evaluate_predict_and_score_agree(ranked):
    kgtrain.evaluate(ranked, ranks="ranks.parquet")
    rows = pq.read_table("ranks.parquet").to_pylist()
    assert np.mean([1 / row["rank"] for row in rows]) == pytest.approx(kgtrain.evaluate(ranked)["mrr"])
    for row in [row for row in rows if row["rank"] == 1][::9]:
        given = "head" if row["asked"] == "tail" else "tail"
        query = {given: row[given], "relation": row["relation"]}
        best = kgtrain.predict(ranked, **query, k=1)[0]
        (own,) = kgtrain.predict(ranked, **query, candidates=[row[row["asked"]]], known=True)
        assert own["score"] > best["score"]
        assert kgtrain.predict(ranked, **query, candidates=[best["entity"]])[0]["score"] == pytest.approx(
            best["score"], abs=1e-4
        )

    true = sorted(named(ranked.artifact, "test"))
    false = [(h, r, other[2]) for (h, r, t), other in zip(true, true[9:]) if other[1] == r and other[2] != t]
    many = [("c1-0", "mother", f"m{n}") for n in range(60)]
    found = kgtrain.score(ranked, frame(true + false + many))["probability"].to_numpy()
    assert found[: len(true)].mean() > 0.85 and np.median(found[len(true) :]) < 0.1 and found[-60:].argmax() == 1
    assert kgtrain.score(ranked, frame(many[-1:]))["probability"][0].as_py() == pytest.approx(found[-1], abs=1e-4)


def test_a_long_list_of_answers_is_whole_and_in_order(ranked):
    found = kgtrain.predict(ranked, head="c1-0", relation="sibling", k=10_000, known=True)
    assert len({answer["entity"] for answer in found}) == ranked.graph.entities - 1
    assert [answer["score"] for answer in found] == sorted((answer["score"] for answer in found), reverse=True)
    assert all(answer["known"] for answer in found[: sum(answer["known"] for answer in found)])


def test_test_triples_reach_no_fit(ranked):
    other = kgtrain.Run(ranked.path, build_families("other", test=slice(100, 110)).path)
    other.graph.__dict__["known"] = None  # the only index that holds test triples
    Path("fit").mkdir()
    assert fit_rankers(Path("fit"), [other.scorer], ranked.record.config) == ranked.record.rankers
    assert_close(*(load_tensors(run / "ranker.safetensors")[0] for run in (Path("fit"), ranked.path)), atol=0, rtol=0)


def test_a_fold_never_learns_from_its_own_triples(ranked, monkeypatch):
    monkeypatch.setattr(fitting, "FEWEST_STEPS", 20)
    examples, _ = fitting._examples(ranked.ranker.evidence, [ranked.scorer], 1000, np.random.default_rng(0))
    own = examples.true & (examples.fold == 0)
    moved = examples._replace(inputs=examples.inputs + 3 * own[..., None])
    monkeypatch.setattr(torch, "std_mean", lambda x, *_, **__: (torch.ones(x.shape[1]), torch.zeros(x.shape[1])))
    one, other = (fitting._train(each, 10, 1, 8, 0.1, 0).scores(*examples[:3]) for each in (examples, moved))
    assert [torch.equal(one[..., fold], other[..., fold]) for fold in range(FOLDS)] == [True, False, False, False]
    assert np.array_equal(fold_of(np.arange(50), np.arange(50, 100)), fold_of(np.arange(50, 100), np.arange(50)))


def test_after_an_automatic_split_a_linked_pair_is_not_buried():
    """Every child's mother is also its guardian, and for some children that fact is missing altogether."""
    triples = family_triples()
    missing = [
        (child, "guardian", mother)
        for child, relation, mother in triples
        if relation == "mother" and child.endswith("-0")
    ]
    guardians = [(child, "guardian", mother) for child, relation, mother in triples if relation == "mother"]
    built = kgprep.build(frame({*triples, *guardians} - {*missing}), out="auto")
    run = kgtrain.run(built, **WEAK)
    assert run.record.has("ranker") and not run.record.rankers["ranker"].links
    linked = [(child, mother) for child, _, mother in missing if (child, "mother", mother) in named(built, "train")]
    found = [kgtrain.predict(run, head=child, relation="guardian", k=1, explain=True)[0] for child, _ in linked]
    assert np.mean([answer["entity"] == mother for answer, (_, mother) in zip(found, linked)]) > 0.9
    assert "link" not in {signal["signal"] for answer in found for signal in answer["evidence"]}


def test_a_patternless_graph_scores_near_chance():
    rng = random.Random(0)
    noise = {(f"e{rng.randrange(200)}", f"r{rng.randrange(3)}", f"e{rng.randrange(200)}") for _ in range(3000)}
    run = kgtrain.run(kgprep.build(frame(noise), out="noise"), **WEAK)
    chance = np.mean(1 / np.arange(1, 201))
    assert all(kgtrain.evaluate(run, split=split)["mrr"] < 1.7 * chance for split in ("valid", "test"))
    report = run.record.rankers["ranker"]
    assert report.kept == (report.mrr > report.bare_mrr) == (run.ranker is not None)


def test_shares_sum_to_the_score_and_every_cited_fact_is_in_training(cli, ranked):
    train, seen = named(ranked.artifact, "train"), set()
    for head, relation, tail in sorted(named(ranked.artifact, "test"))[::5]:
        for query in ({"head": head}, {"tail": tail}):
            for answer in kgtrain.predict(ranked, **query, relation=relation, k=4, known=True, explain=True):
                assert sum(signal["share"] for signal in answer["evidence"]) == pytest.approx(answer["score"], abs=1e-3)
                for signal in answer["evidence"][1:]:
                    assert signal["reasons"] or answer["entity"] in query.values()
                    seen.add(signal["signal"])
                    for reason in signal["reasons"]:
                        facts = [(fact["head"], fact["relation"], fact["tail"]) for fact in reason["facts"]]
                        assert facts and {*facts} <= train
                        if signal["signal"] in ("paths", "nearness", "link"):
                            assert {*query.values()} < {*facts[0]} and answer["entity"] in facts[-1]
    assert seen == {*SIGNALS} - {"words"}
    asked = ["predict", ranked.path, "--head", "c1-0", "--relation", "mother", "--known", "--explain"]
    assert "a path with precision" in cli("kgtrain", *asked)
    assert json.loads(cli("kgtrain", *asked, "--json"))[0]["evidence"][0]["signal"] == "model"
    assert "--explain needs" in cli("kgtrain", *asked, "--out", "x.csv", fails=True)


def test_a_share_is_what_its_signal_adds(ranked, monkeypatch):
    """Under a network that only adds up its inputs, each share must be the sum of its own columns."""
    monkeypatch.setattr(ranked.ranker.network, "scores", lambda x, *_: x.sum(-1, keepdim=True).repeat(1, 1, FOLDS))
    (answer,) = kgtrain.predict(ranked, head="c1-0", relation="mother", candidates=["m1"], known=True, explain=True)
    ids = [
        np.array([number])
        for number in (ranked.artifact.entities.find("c1-0"), 2 * ranked.artifact.relations.find("mother"))
    ]
    extra = np.array([[ranked.artifact.entities.find("m1")]])
    inputs = shortlist.shortlist(ranked.ranker.evidence, ranked.ranker.logits(*ids), *ids, extra=extra).inputs[0, -1]
    for signal in answer["evidence"][1:]:
        assert signal["share"] == pytest.approx(inputs[SIGNALS[signal["signal"]]].sum().item(), abs=1e-4)


def test_a_structural_run_serves_new_entities_by_evidence_alone(ranked, caplog):
    strangers = build_families("strangers", prefix="new-")
    found = kgtrain.evaluate(ranked.path, artifact=strangers.path)
    assert found["mrr"] > 0.85 and found["model"]["mrr"] < 0.01
    assert "evidence alone" in caplog.text
    run = kgtrain.Run(ranked.path, strangers.path)
    assert kgtrain.predict(run, head="new-c3-0", relation="mother", known=True, explain=True)[0]["entity"] == "new-m3"
    assert kgtrain.score(run, frame([("new-c3-0", "mother", "new-m3")]))["probability"][0].as_py() > 0.5
    with pytest.raises(KGError, match="no vector for"):
        kgtrain.nearest(run, "new-m3")


def test_with_nothing_held_out_an_earlier_ranker_is_reused(ranked):
    whole = kgprep.build(frame([("a", "aaa", "b"), *family_triples()]), out="whole", train_on_all=True)
    assert kgtrain.run(whole, **WEAK).ranker is None
    run = kgtrain.run(whole, recipe=ranked.path)
    assert all(
        kgtrain.predict(run, head=f"c{n}-0", relation="mother", known=True)[0]["entity"] == f"m{n}" for n in range(5)
    )


def test_fusion_keeps_its_models_and_travels(cli, ranked, encoder):
    text = kgtrain.run(
        ranked.artifact, model="frozen", encoder=encoder, epochs=1, settings={"ranker.enabled": False}, out="text"
    )
    assert "Ranker kept" in cli("kgtrain", "fuse", text.path, ranked.path, "--out", "fused")
    shutil.rmtree("text")
    fused = kgtrain.Run(shutil.move("fused", "moved"))
    assert sorted(model.record.config.model for model in fused.models) == ["complex", "frozen"]
    assert fused.record.valid_mrr == max(model.record.valid_mrr for model in fused.models)
    assert len(fused.ranker.judges) == 2 and kgtrain.evaluate(fused)["mrr"] > 0.85
    assert kgtrain.predict(fused, head="Nobody", description="a child", relation="mother", explain=True)
    elsewhere = kgtrain.Run("moved", build_families("strangers", prefix="new-").path)
    assert len(elsewhere.ranker.judges) == 1 and kgtrain.evaluate(elsewhere)["mrr"] > 0.8


def test_fusion_refuses_what_would_be_wrong(cli, ranked, trained):
    assert "not of one graph" in cli("kgtrain", "fuse", ranked.path, trained.path, "--out", "x", fails=True)
    assert "50 validation triples" in cli("kgtrain", "fuse", trained.path, "--out", "x", fails=True)
    assert "already exists" in cli("kgtrain", "fuse", ranked.path, "--out", trained.path, fails=True)
    assert not Path("x").exists()


def test_a_worse_score_never_raises_a_probability():
    rng = np.random.default_rng(0)
    quality, offset = rng.normal(size=(2, 2000))
    x, true = np.column_stack([quality + offset, offset]), quality > 0
    absurd = np.array([[0.0, 0.0], [0.0, -30.0]])
    assert np.diff(log_odds(fit_logistic(x, true), absurd)) > 10
    rising = fit_rising(x, true)
    assert np.diff(log_odds(rising, absurd)) <= 0 and ((log_odds(rising, x) > 0) == true).mean() > 0.7


@pytest.mark.parametrize("out_of_fold", [False, True])
def test_strengths_in_bulk_are_those_of_each_triple_alone(ranked, out_of_fold):
    """Queries with one tail, with tens and with hundreds are worked out apart."""
    heads, rng = np.repeat([3, 4, 5, 6], [1, 17, 70, 300]), np.random.default_rng(0)
    triples = Triples(heads, np.full(len(heads), 2), rng.integers(ranked.graph.entities, size=len(heads)))
    found = strengths(ranked.ranker, triples, out_of_fold)
    for row in [0, 1, 17, 18, 87, 88, 387]:
        assert found[row] == pytest.approx(strengths(ranked.ranker, triples.take([row]), out_of_fold)[0], abs=1e-3)
