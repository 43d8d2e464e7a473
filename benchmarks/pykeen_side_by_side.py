"""Training and ranking beside PyKEEN, at equal dimension, batch, negatives, loss and optimiser, both in float32.

Both sides train on triples and their inverses. PyKEEN draws negatives per triple; we share them across the batch.
Without --epochs only a few steps are timed. With it, both sides train that long and the validation MRR is shown.
"""

import argparse
import logging
import time
import warnings
from contextlib import suppress
from functools import partial

import numpy as np
import torch

from kgcore.artifact import Artifact
from kgtrain.batches import Epoch, steps_per_epoch
from kgtrain.graph import Graph
from kgtrain.model import Model
from kgtrain.optimizer import Optimizer
from kgtrain.planning.resolve import resolve
from kgtrain.ranking import metrics, rank
from kgtrain.scorer import Scorer
from kgtrain.training.loop import train_step
from measure import header, in_own_process, row, seconds, waiter

REALS, BATCH, NEGATIVES, MARGIN = 200, 512, 128, 9.0
WARM_STEPS, TIMED_STEPS, VALID_TRIPLES = 3, 25, 5000
CASES = ["transe", "rotate", "pairre", "cp", "distmult", "complex", "complex, full softmax"]


def describe(case):
    name = case.split(",")[0]
    dim = REALS // 2 if name in ("rotate", "complex") else REALS
    return name, dim, name in ("transe", "rotate", "pairre"), case.endswith("softmax")


def valid_sample(artifact):
    valid = artifact.triples("valid")
    return valid.take(np.random.default_rng(0).permutation(valid.size)[:VALID_TRIPLES])


def theirs(path, case, epochs, device):
    """Training rows a second, ranked queries a second, and the MRR."""
    from pykeen import losses, models, training
    from pykeen.evaluation import RankBasedEvaluator
    from pykeen.triples import CoreTriplesFactory

    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    artifact, (name, dim, distance, full) = Artifact(path), describe(case)

    def mapped(triples):
        return torch.from_numpy(np.stack([triples.head, triples.relation // 2, triples.tail], 1).astype(np.int64))

    sizes = artifact.manifest.entities, artifact.manifest.relations
    factory = CoreTriplesFactory(mapped(artifact.triples("train")), *sizes, create_inverse_triples=True)
    options = {"triples_factory": factory, "embedding_dim": dim, "random_seed": 0}
    options["loss"] = losses.NSSALoss(MARGIN, 1.0) if distance else losses.CrossEntropyLoss()
    if not distance:  # our first weights and no penalty: its own defaults learn far more slowly

        def small(weights):
            return torch.nn.init.normal_(weights, std=1e-3)

        options |= {"entity_initializer": small, "relation_initializer": small}
        options |= {"cp": {"rank": 1}, "distmult": {"entity_constrainer": None, "regularizer": None}}.get(
            name, {"regularizer": None}
        )
    model = models.model_resolver.make(name, options).to(device)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3) if distance else torch.optim.Adagrad(model.parameters(), 0.1)
    sampler = {} if full else {"negative_sampler_kwargs": {"num_negs_per_pos": NEGATIVES}}
    loop = (training.LCWATrainingLoop if full else training.SLCWATrainingLoop)(
        model=model, triples_factory=factory, optimizer=optimizer, automatic_memory_optimization=False, **sampler
    )
    stamps = []

    class Stopwatch(training.callbacks.TrainingCallback):
        def post_batch(self, *_, **__):
            stamps.append(time.perf_counter())  # PyKEEN has just read the loss, so a GPU is idle
            if not epochs and len(stamps) > WARM_STEPS + TIMED_STEPS:
                raise StopIteration

    with suppress(StopIteration):
        loop.train(factory, num_epochs=epochs or 1, batch_size=BATCH, callbacks=Stopwatch(), use_tqdm=False)
    pace = BATCH * (len(stamps) - 1 - WARM_STEPS) / (stamps[-1] - stamps[WARM_STEPS])

    known, valid, results = (
        [mapped(artifact.triples(s)) for s in ("train", "valid", "test")],
        mapped(valid_sample(artifact)),
        [],
    )
    queries = valid if epochs else valid[: 96 if distance else 1024]
    batch = (8 if distance else 256) * (8 if device == "cuda" and distance else 1)

    def evaluate():
        results.append(
            RankBasedEvaluator().evaluate(model, queries, batch, additional_filter_triples=known, use_tqdm=False)
        )

    return pace, 2 * len(queries) / seconds(evaluate, wait=waiter(device)), results[0].get_metric("both.realistic.mrr")


def our_trainer(graph, case, device, saca=False):
    """The model, and a function that takes the given steps of an epoch."""
    name, dim, distance, full = describe(case)
    settings = {"model": name, "dim": dim, "saca.enabled": saca, "train.batch": BATCH, "train.group": 1}
    settings |= {"train.precision": "float32", "train.optimizer": "adam" if distance else "adagrad"}
    settings |= {"loss.kind": "softmax" if full else "adversarial" if distance else "sampled", "loss.popular": 0}
    settings |= {"loss.negatives": NEGATIVES, "loss.margin": MARGIN, "loss.weighting": "none"}
    settings |= {"n3.weight": 0, "dura.weight": 0, "relation_prediction.weight": 0}
    config = resolve(settings, graph, device == "cuda")
    model = Model(config, graph).to(device).train()
    optimizer, per_epoch = Optimizer(model, config.train), steps_per_epoch(graph, BATCH)

    def train(epoch, steps):
        for index in steps:
            train_step(model, optimizer, epoch.batch(index % per_epoch), 1e-3 if distance else 0.1)

    return model, train


def saca_overhead(path, case, device):
    """The two models take turns, so that a drift in the machine's speed cancels."""
    graph = Graph(Artifact(path))
    epoch, steps = Epoch(graph, BATCH, 1, 0, 0), range(4 if describe(case)[3] else 40)
    trainers = [partial(our_trainer(graph, case, device, saca)[1], epoch, steps) for saca in (False, True)]
    times = np.array([[seconds(train, wait=waiter(device)) for train in trainers] for _ in range(10)])
    return np.median(times[1:, 1] / times[1:, 0]) - 1


def ours(path, case, epochs, device):
    graph, full = Graph(Artifact(path)), describe(case)[3]
    (model, train), per_epoch = our_trainer(graph, case, device), steps_per_epoch(graph, BATCH)
    first = Epoch(graph, BATCH, 1, 0, 0)
    train(first, range(WARM_STEPS))
    if epochs:
        steps = epochs * per_epoch - WARM_STEPS

        def work():
            for number in range(epochs):
                train(Epoch(graph, BATCH, 1, 0, number), range(0 if number else WARM_STEPS, per_epoch))

        pace = BATCH * steps / seconds(work, wait=waiter(device))
    else:
        steps = 10 if full else 100
        pace = BATCH * steps / seconds(lambda: train(first, range(steps)), 3, waiter(device))

    queries, found = valid_sample(graph.artifact).with_inverses(), []
    rank(Scorer(model), queries.take(slice(8)), [[1]])
    del graph.known  # building the filter is part of the time
    ranking = seconds(lambda: found.extend(rank(Scorer(model), queries, [[1]])), wait=waiter(device))
    return pace, queries.size / ranking, metrics(found[0])["mrr"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("artifact")
    parser.add_argument("--epochs", type=int, default=0)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--cases", nargs="+", default=CASES, choices=CASES)
    parser.add_argument("--saca", action="store_true", help="instead, time what SaCa adds to our step")
    options = parser.parse_args()
    if options.saca:
        header("Model", "SaCa adds to a step")
        for case in options.cases:
            row(case, f"{in_own_process(saca_overhead, options.artifact, case, options.device):.0%}")
        return
    quality = ["Valid MRR: ours; PyKEEN"] if options.epochs else []
    header("Model", "Training rows/s: ours; PyKEEN", "Ratio", "Ranked queries/s: ours; PyKEEN", "Ratio", *quality)
    for case in options.cases:
        arguments = options.artifact, case, options.epochs, options.device
        mine, peer = in_own_process(ours, *arguments), in_own_process(theirs, *arguments)
        speeds = [cell for a, b in zip(mine[:2], peer) for cell in (f"{a:,.0f}; {b:,.0f}", f"{a / b:.1f}x")]
        row(case, *speeds, *(f"{mine[2]:.3f}; {peer[2]:.3f}" for _ in quality))


if __name__ == "__main__":
    main()
