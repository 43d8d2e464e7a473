"""The trainer on a very large artifact, such as the one that `scale.py generated-wikidata --keep DIR` leaves."""

import argparse
import resource
import tempfile
from pathlib import Path

import torch

from kgcore.artifact import Artifact
from kgtrain.batches import Epoch, steps_per_epoch
from kgtrain.evidence.gather import Evidence
from kgtrain.graph import Graph
from kgtrain.model import Model
from kgtrain.optimizer import Optimizer
from kgtrain.planning.resolve import resolve
from kgtrain.ranker.shortlist import shortlist
from kgtrain.ranking import metrics, rank
from kgtrain.runs.checkpoints import Checkpoints, Position
from kgtrain.scorer import Scorer
from kgtrain.training.loop import state_of, train_step
from measure import header, in_own_process, row, seconds


def report(what, figure):
    """The peak counts mapped pages of the artifact too, which the system can drop at will."""
    row(what, figure, f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.1f} GB")


def train(path, settings, steps):
    graph = Graph(Artifact(path))
    model = Model(config := resolve(settings, graph, False), graph).train()
    optimizer, epoch = Optimizer(model, config.train), Epoch(graph, config.train.batch, config.train.group, 0, 0)
    train_step(model, optimizer, epoch.batch(0), config.train.rate)
    took = seconds(
        lambda: [train_step(model, optimizer, epoch.batch(n), config.train.rate) for n in range(1, steps + 1)]
    )
    hours = took / steps * steps_per_epoch(graph, config.train.batch) / 3600
    report(
        f"{config.model}, {steps:,} steps of {config.train.batch}",
        f"{steps * config.train.batch / took:,.0f} triples/s; {hours:,.1f} h an epoch",
    )
    return model, optimizer


def structural(path, steps):
    report("Mapping it", f"{seconds(lambda: Graph(Artifact(path))):.2f} s")
    model, optimizer = train(path, {"model": "complex"}, steps)
    with tempfile.TemporaryDirectory() as scratch:
        saving = seconds(lambda: Checkpoints(Path(scratch)).save("last", state_of(model, optimizer), Position()))
    report("A checkpoint", f"{saving:.0f} s")
    queries, scorer, found = model.graph.artifact.triples("test").take(slice(145)).with_inverses(), Scorer(model), []
    model.graph.known.of(queries.head, queries.relation)
    took = seconds(lambda: found.extend(rank(scorer, queries, [[1.0]])))
    report(
        f"Ranking against {model.graph.entities:,} entities",
        f"{queries.size / took:.0f} queries/s; MRR {metrics(found[0])['mrr']:.3f}",
    )

    evidence = Evidence(model.graph, model.graph.artifact, True, False, torch.get_num_threads())
    hub = model.graph.pair_entity == model.graph.degrees.argmax()
    heads, relations = model.graph.pair_entity[hub][:1], model.graph.pair_relation[hub][:1]
    logits = [scorer.logits(heads, relations)]
    report(
        "A shortlist for the largest hub", f"{seconds(lambda: shortlist(evidence, logits, heads, relations), 3):.2f} s"
    )


def checking(path):
    report("Checking every table", f"{seconds(Artifact(path).verify):.0f} s")


def textual(path, encoder):
    train(path, {"model": "raa-kgc", "text.encoder": encoder, "train.batch": 64, "text.memory": 2}, 3)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("artifact")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--encoder", default="sentence-transformers/all-MiniLM-L6-v2")
    options = parser.parse_args()
    header("Work", "Measured", "Peak so far")
    in_own_process(checking, options.artifact)
    in_own_process(structural, options.artifact, options.steps)
    in_own_process(textual, options.artifact, options.encoder)


if __name__ == "__main__":
    main()
