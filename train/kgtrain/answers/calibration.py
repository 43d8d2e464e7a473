"""From scores to probabilities, by a logistic fit on validation triples and corrupted copies of them."""

from collections.abc import Callable
from weakref import WeakKeyDictionary

import numpy as np
import torch

from kgcore.artifact import Triples, concatenate, pair_key
from kgcore.errors import KGError
from kgcore.ragged import Array
from kgtrain.backbones.simkgc import SimKGC
from kgtrain.graph import Graph
from kgtrain.runs import Run
from kgtrain.scorer import Scorer, chunks

MOST_TRIPLES = 5_000
RIDGE = 1.0

Plausibility = Callable[[Array, Array, Array], tuple[Array, Array]]
_fitted: "WeakKeyDictionary[Run, Plausibility]" = WeakKeyDictionary()


def features(scorer: Scorer, triples: Triples) -> Array:
    """[triples, 4]: for each direction, the answer's score and its log-probability among all entities."""
    queries = triples.with_inverses()
    _, first, shared = np.unique(pair_key(queries.head, queries.relation), return_index=True, return_inverse=True)
    order = np.argsort(shared, kind="stable")
    ascending, found = shared[order], np.empty((queries.size, 2))
    scale = scorer.backbone.log_scale.exp().item() if isinstance(scorer.backbone, SimKGC) else 1.0
    for rows in chunks(len(first), scorer.graph.entities):
        scores = scorer.scores(queries.head[first[rows]], queries.relation[first[rows]]).mul_(scale)
        these = order[slice(*np.searchsorted(ascending, [rows.start, rows.stop]))]
        row = scorer.backbone.tensor(shared[these] - rows.start)
        own = scores[row, scorer.backbone.tensor(queries.tail[these])]
        found[these] = torch.stack([own, own - scores.logsumexp(1)[row]], 1).cpu().numpy()
    return np.concatenate(np.split(found, 2), 1)


def corrupt(graph: Graph, triples: Triples, rng: np.random.Generator) -> Triples:
    """Swap each triple's head or tail for one that the relation has elsewhere. Known facts are dropped."""
    flip = rng.random(triples.size) < 0.5
    both = triples.with_inverses().take(np.arange(triples.size) + flip * triples.size)
    by_relation = np.argsort(graph.pair_relation, kind="stable")
    first, end = (
        np.searchsorted(graph.pair_relation[by_relation], both.relation ^ 1, side) for side in ("left", "right")
    )
    usual = graph.pair_entity[
        by_relation[rng.integers(first, np.maximum(end, first + 1)).clip(max=len(by_relation) - 1)]
    ]
    # A relation with a single answer has no other of its own, so it takes any entity.
    swapped = np.where(end - first > 1, usual, rng.integers(graph.entities, size=triples.size))
    false = ~graph.known.holds(both._replace(tail=swapped))
    return Triples(np.where(flip, swapped, both.head), triples.relation, np.where(flip, both.head, swapped)).take(false)


def fit_logistic(x: Array, y: Array) -> Callable[[Array], Array]:
    """A function giving log-odds. True and false count equally, whatever their numbers."""
    mean, spread = x.mean(0), x.std(0) + 1e-9

    def design(rows: Array) -> Array:
        return np.column_stack([(rows - mean) / spread, np.ones(len(rows))])

    inputs, share = design(x), np.where(y, 0.5 / y.mean(), 0.5 / (1 - y.mean()))
    weights = np.zeros(inputs.shape[1])
    for _ in range(25):  # Newton's method
        p = sigmoid(inputs @ weights)
        curvature = (inputs.T * (share * p * (1 - p))) @ inputs + RIDGE * np.eye(len(weights))
        weights -= np.linalg.solve(curvature, inputs.T @ (share * (p - y)) + RIDGE * weights)
    return lambda rows: design(rows) @ weights


def sigmoid(log_odds: Array) -> Array:
    return np.exp(-np.logaddexp(0, -log_odds))


def calibrate(run: Run, negatives: Triples | None = None) -> Plausibility:
    """A function from heads, relations and tails to log-odds and probabilities.

    Without validation triples it gives the mean log-probability of the two directions, and NaN.
    """
    if negatives is None and run in _fitted:
        return _fitted[run]
    # Nothing is fitted on another graph: its validation triples are held out too.
    home = run.scorer if run.on_own_graph else Run(run.path, device=str(run.device)).scorer
    scorer, rng, valid = run.scorer, np.random.default_rng(0), run.trained_on.triples("valid")
    valid = valid.take(rng.permutation(valid.size)[:MOST_TRIPLES])
    false = negatives if negatives is not None else corrupt(home.graph, valid, rng)
    if negatives is not None and not valid.size:
        raise KGError(f"{run.path} has no validation triples to set against --negatives. Drop that option.")
    log_odds = None
    if false.size:
        log_odds = fit_logistic(
            features(home, concatenate(valid, false)), np.arange(valid.size + false.size) < valid.size
        )

    def plausibility(heads: Array, relations: Array, tails: Array) -> tuple[Array, Array]:
        x = features(scorer, Triples(heads, relations, tails))
        return (
            (x[:, 1::2].mean(1), np.full(len(x), np.nan)) if log_odds is None else (log_odds(x), sigmoid(log_odds(x)))
        )

    if negatives is None:
        _fitted[run] = plausibility
    return plausibility
