"""Device placement without a GPU. Meta tensors hold no data, so a step fails on them if it mixes devices or waits."""

import polars as pl
import pytest
import torch

import kgprep
from kgtrain.batches import Epoch
from kgtrain.graph import Graph
from kgtrain.ranker.network import Network
from toys import frame, labelled_graph

TERMS = {"saca__enabled": True, "raa__enabled": True}
PENALTIES = {"n3__weight": 0.1, "dura__weight": 0.1, "relation_prediction__weight": 1}


def takes_a_step_on_meta(model):
    model.to("meta").train()
    model.loss(Epoch(model.graph, 32, 1, 0, 0).batch(0)).backward()
    learning = [weight for weight in model.backbone.parameters() if weight.requires_grad]
    return all(weight.grad.is_meta for weight in learning)


@pytest.mark.parametrize("kind", ["softmax", "sampled", "adversarial"])
def test_a_factorisation_model(make_model, kind):
    assert takes_a_step_on_meta(make_model("complex", loss__kind=kind, **TERMS, **PENALTIES))


@pytest.mark.parametrize(("name", "bases"), [("rgcn", 0), ("ergcn", 2)])
def test_a_classifier(make_model, name, bases):
    triples, labels = labelled_graph(people=12)
    graph = Graph(kgprep.build(frame(triples), labels=pl.DataFrame(labels, ["id", "class"], orient="row"), out="g"))
    assert takes_a_step_on_meta(make_model(name, on=graph, classifier__bases=bases, saca__enabled=True, saca__beta=0))


def test_the_rankers_network():
    inputs = torch.empty(3, 7, 5), torch.empty(3, 4), torch.zeros(3, dtype=torch.int64)
    assert Network(5, 4, 2, 8).to("meta").scores(*(part.to("meta") for part in inputs)).shape == (3, 7, 4)
