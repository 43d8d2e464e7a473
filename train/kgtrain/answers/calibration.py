"""From scores to probabilities, by a logistic fit on validation triples and corrupted copies of them."""

from weakref import WeakKeyDictionary

import numpy as np

from kgcore.artifact import Triples, concatenate
from kgcore.errors import KGError
from kgcore.ragged import Array
from kgtrain.answers.logistic import fit_logistic, fit_rising, log_odds, sigmoid
from kgtrain.answers.strengths import strengths
from kgtrain.cache import remembered
from kgtrain.graph import Graph
from kgtrain.ranker.ranker import Ranker
from kgtrain.runs.run import Run

MOST_TRIPLES = 2000

_fitted: "WeakKeyDictionary[Run, Array]" = WeakKeyDictionary()


def corrupt(graph: Graph, triples: Triples, rng: np.random.Generator) -> Triples:
    """Swap each triple's head or tail for one that the relation has elsewhere. Known facts are dropped."""
    flip = rng.random(triples.size) < 0.5
    both = triples.with_inverses().take(np.arange(triples.size) + flip * triples.size)
    offsets, by_relation = graph.pairs_of_relation
    first, end = offsets[both.relation ^ 1], offsets[(both.relation ^ 1) + 1]
    usual = graph.pair_entity[
        by_relation[rng.integers(first, np.maximum(end, first + 1)).clip(max=len(by_relation) - 1)]
    ]
    # A relation with a single answer has no other of its own, so it takes any entity.
    swapped = np.where(end - first > 1, usual, rng.integers(graph.entities, size=triples.size))
    false = ~graph.known.holds(both._replace(tail=swapped))
    return Triples(np.where(flip, swapped, both.head), triples.relation, np.where(flip, both.head, swapped)).take(false)


def plausibility(run: Run, triples: Triples, negatives: Triples | None = None) -> tuple[Array, Array]:
    """Log-odds and probabilities. Without validation triples: the mean log-probability of both directions, and NaN."""
    fit = _own_fit(run) if negatives is None else _fit(run, negatives)
    x = strengths(run.answerer, triples)
    if not len(fit):
        return (x[:, x.shape[1] // 2 - 1] + x[:, -1]) / 2, np.full(len(x), np.nan)
    scores = log_odds(fit, x)
    return scores, sigmoid(scores)


def _own_fit(run: Run) -> Array:
    if run in _fitted:
        return _fitted[run]
    records = [model.record for model in run.models]
    if all(record.digests for record in records):
        _fitted[run] = remembered("calibrations", [records, run.ranker_name], lambda: {"fit": _fit(run, None)})["fit"]
    else:  # nothing names its weights
        _fitted[run] = _fit(run, None)
    return _fitted[run]


def _fit(run: Run, negatives: Triples | None) -> Array:
    """Empty if there is nothing to fit on. Nothing is fitted on another graph, whose validation is held out too."""
    home = run.answerer
    if not run.on_own_graph:
        own = Run(run.path, device=str(run.device))
        home = own.load_ranker(run.ranker_name) if run.ranker_name else own.scorer
    rng, valid = np.random.default_rng(0), home.graph.held_out("valid")
    if negatives is not None and not valid.size:
        raise KGError(f"{run.path} has no validation triples to set against --negatives. Drop that option.")
    valid = valid.take(rng.permutation(valid.size)[:MOST_TRIPLES])
    false = negatives if negatives is not None else corrupt(home.graph, valid, rng)
    if not false.size:
        return np.empty(0)
    x = strengths(home, concatenate(valid, false), out_of_fold=True)
    return (fit_rising if isinstance(home, Ranker) else fit_logistic)(x, np.arange(len(x)) < valid.size)
