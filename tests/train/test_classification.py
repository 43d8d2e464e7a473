"""Labels, R-GCN against its formula, and the commands on a classifier."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from torch.testing import assert_close

import kgprep
import kgtrain
from kgtrain.graph import Graph
from kgtrain.losses import evidential
from toys import answers, frame, labelled_graph, write

TRIPLES, LABELS = labelled_graph()
QUICK = {"settings": {"search": False}}


def table(labels):
    return pl.DataFrame(labels, ["id", "class"], orient="row")


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    return kgprep.build(frame(TRIPLES), labels=table(LABELS[6:]), out=tmp_path_factory.mktemp("labelled") / "labelled")


def test_labels_are_split_by_class_and_every_triple_trains(labelled):
    label, split = (labelled.column("labels", name) for name in ("label", "split"))
    assert np.bincount(label[split == 2]).tolist() == [7, 7, 7] and not (split == 1).any()
    assert labelled.manifest.triples["train"] == len(TRIPLES)
    assert not any("gives the label away" in note for note in labelled.manifest.notes)
    labelled.verify(deep=True)


def test_a_relation_that_gives_the_label_away_is_named(caplog):
    kgprep.build(
        frame([*TRIPLES, *((colour, "employs", person) for person, colour in LABELS[::2])]),
        labels=table(LABELS),
        out="x",
    )
    assert "employs gives the label away" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,label\np0,a\nnobody,b\n", "line 3: 'nobody' is in no triple"),
        ("id,label\np0,a\np1,b\np0,b\n", "line 4: 'p0' already has another class"),
        ("id,label,split\np0,a,train\np1,b,tets\n", "line 3: the split is 'tets'"),
        ("id,label,split\np0,a,train\np1,b,\n", "line 3: the split is None"),
        ("id,label,split\np0,a,test\np1,b,test\n", "no label in the train split"),
        ("id,label\np0,a\np1,a\n", "1 distinct classes"),
        ("id,label\np0,a\np1,\n", "line 3: the class is empty"),
    ],
)
def test_bad_labels_are_refused_by_line(cli, content, message):
    frame(TRIPLES).write_csv("graph.csv")
    assert message in cli("kgprep", "build", "graph.csv", "--labels", write("labels.csv", content), fails=True)
    assert not Path("artifacts/graph").exists()


def test_labels_as_people_save_them():
    forms = [
        "p0\t1.0\tTrain\np1\t007\tdev\np2\t1.0\tTEST\n",
        "\ufeffSet;Class;Node ID\r\ntest;1.0;p2\r\nvalid;007;p1\r\ntrain;1.0;p0\r\ntrain;1.0;p0\r\n",
    ]
    built = [
        kgprep.build(frame(TRIPLES), labels=write("labels.txt", form), out=f"g{n}") for n, form in enumerate(forms)
    ]
    assert built[0].manifest.fingerprint == built[1].manifest.fingerprint
    assert built[0].text("classes")["id"].to_pylist() == ["007", "1.0"]


@pytest.mark.parametrize("bases", [0, 3])
def test_the_network_and_its_gradient_follow_the_formula(make_model, labelled, bases, device):
    graph = Graph(labelled)
    net = make_model("rgcn", on=graph, classifier__bases=bases, loss__negatives=256).backbone.to(device)
    count, kinds = graph.entities, graph.relations + 1
    adjacency = torch.zeros(kinds, count, count)
    adjacency[-1] = torch.eye(count)
    for (entity, relation), tails in answers(labelled).items():
        adjacency[relation, entity, [*tails]] = 1 / len(tails)
    if bases:
        first, second = (
            torch.einsum("rb,nbw->rnw", net.coefficients[0], net.first),
            torch.einsum("rb,bwc->rwc", net.coefficients[1], net.second),
        )
    else:
        rows = np.append(graph.pair_relation ^ 1, [kinds - 1] * count), np.append(graph.pair_entity, np.arange(count))
        first, second = (
            net.first.new_zeros(kinds, count, net.width).index_put(tuple(map(net.tensor, rows)), net.first),
            net.second,
        )
    adjacency = adjacency.to(device)
    expected = (adjacency @ (adjacency @ first).sum(0).relu() @ second).sum(0)
    found = net.class_logits(net.all_entities(), np.arange(count))
    assert_close(found, expected)
    assert_close(
        *(torch.autograd.grad(logits.square().sum(), [*net.parameters()]) for logits in (found, expected)),
        atol=1e-4,
        rtol=1e-3,
    )


def test_the_evidential_loss_follows_the_formula():
    alpha, rest = torch.tensor([[4.0, 2.0, 1.5]]), torch.tensor([1.0, 2.0, 1.5])
    divergence = rest.sum().lgamma() - torch.tensor(3.0).lgamma() - rest.lgamma().sum()
    divergence += ((rest - 1) * (rest.digamma() - rest.sum().digamma())).sum()
    assert_close(
        evidential(alpha, torch.tensor([0]), 0.3), alpha.sum().digamma() - alpha[0, 0].digamma() + 0.3 * divergence
    )


@pytest.mark.parametrize("model", ["rgcn", "ergcn"])
@pytest.mark.parametrize("saca", [False, True])
def test_it_learns_classes_that_show_two_hops_away(labelled, model, saca, device):
    run = kgtrain.run(labelled, model=model, saca=saca, device=device, **QUICK)
    assert kgtrain.evaluate(run)["accuracy"] == kgtrain.evaluate(run)["macro_f1"] == 1
    found = kgtrain.classify(run, "p1").to_pylist()
    assert found[0]["class"] == LABELS[1][1] and sum(row["probability"] for row in found) == pytest.approx(1)
    assert ("uncertainty" in found[0]) == (model == "ergcn")
    assert 0 < found[0].get("uncertainty", 0.5) < 1


def test_test_labels_shape_neither_the_search_nor_the_weights():
    split = ["test" if number % 7 == 0 else "train" for number in range(len(LABELS))]
    wrong = [(id_, "red" if part == "test" else colour) for (id_, colour), part in zip(LABELS, split)]
    built = [
        kgprep.build(frame(TRIPLES), labels=table(x).with_columns(split=pl.Series(split)), out=f"g{n}")
        for n, x in enumerate((LABELS, wrong))
    ]
    one, other = (kgtrain.run(artifact, saca=True, epochs=4) for artifact in built)
    assert one.record.choices == other.record.choices and "classifier.penalty" in one.record.choices
    assert_close(one.weights(), other.weights(), atol=0, rtol=0)


def test_the_commands_on_a_classifier(cli, labelled, toy, trained):
    assert "accuracy" in cli("kgtrain", "run", labelled.path, "--set", "search=false", "--out", "run")
    unlabelled = {row["entity"]: row["class"] for row in json.loads(cli("kgtrain", "predict", "run", "--json"))}
    assert [(id_, unlabelled[id_]) for id_, _ in LABELS[:6]] == LABELS[:6] and "p6" not in unlabelled
    assert "probability" in cli("kgtrain", "predict", "run", "--head", "p7")
    assert "similarity" in cli("kgtrain", "nearest", "run", "p7")
    cli("kgtrain", "export", "run", "--out", "vectors")
    cli("kgtrain", "report", "run", "--out", "report.html")
    assert "Accuracy" in Path("report.html").read_text()
    for arguments, message in [
        (["predict", "run", "--head", "p7", "--relation", "wrote"], "cannot judge facts"),
        (["evaluate", "run", "--split", "valid"], "no valid labels"),
        (["evaluate", "run", "--artifact", toy.path], "only the graph that it trained on"),
        (["predict", trained.path, "--head", "p7"], "give --relation"),
        (["run", toy.path, "--model", "rgcn"], "has no labels"),
        (["run", labelled.path, "--raa"], "raa has no meaning"),
        (["report", "run", trained.path, "--out", "x.html"], "share no metric"),
    ]:
        assert message in cli("kgtrain", *arguments, fails=True)
