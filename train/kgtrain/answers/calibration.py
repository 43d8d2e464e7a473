"""From scores to probabilities, by a logistic fit on validation triples and corrupted copies of them."""

from collections.abc import Callable
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from kgcore.artifact import Triples, concatenate
from kgcore.errors import KGError
from kgcore.ragged import Array
from kgtrain.graph import Graph
from kgtrain.hardware import to_device
from kgtrain.ranker.network import fold_of, of_folds
from kgtrain.ranker.ranker import Ranker
from kgtrain.ranker.shortlist import FLOOR, shortlist
from kgtrain.ranking import shared_rows
from kgtrain.runs.run import Run
from kgtrain.scorer import Scorer

MOST_TRIPLES = 5_000
RIDGE = 1.0
TAILS_A_ROW = 16

Plausibility = Callable[[Array, Array, Array], tuple[Array, Array]]
_fitted: "WeakKeyDictionary[Run, Plausibility]" = WeakKeyDictionary()


def features(answerer: Ranker | Scorer, triples: Triples, out_of_fold: bool = False) -> Array:
    """[triples, 2·n]. For each direction: the model's score and log-probability, then any ranker's log-probability."""
    queries, ranker = triples.with_inverses(), answerer if isinstance(answerer, Ranker) else None
    found = np.empty((queries.size, 2 + (ranker is not None)))
    for rows, heads, relations, shared in shared_rows(queries, answerer.graph.entities):
        logits = [
            judge.logits(heads, relations)
            for judge in (answerer.judges if isinstance(answerer, Ranker) else [answerer])
        ]
        device, tails = logits[0].device, queries.tail[rows]
        row = to_device(shared, device)
        own = logits[0][row, to_device(tails, device)]
        found[rows, :2] = torch.stack([own, own - logits[0].logsumexp(1)[row]], 1).cpu().numpy()
        if ranker:
            folds = fold_of(heads[shared], tails) if out_of_fold else np.full(len(rows), -1)
            found[rows, 2] = _ranker_log_probabilities(ranker, logits, heads, relations, shared, tails, folds)
    return np.concatenate(np.split(found, 2), 1)


def _ranker_log_probabilities(
    ranker: Ranker, logits: list[Tensor], heads: Array, relations: Array, shared: Array, tails: Array, folds: Array
) -> Array:
    """Of each tail beside its query's shortlist. `shared` ascends; a query with many tails takes several rows."""
    place = np.arange(len(shared)) - np.searchsorted(shared, shared)
    starts, slot = place % TAILS_A_ROW == 0, place % TAILS_A_ROW
    row, query = starts.cumsum() - 1, shared[starts]
    extra = np.full((len(query), slot.max() + 1), -1)
    extra[row, slot] = tails
    if len(query) > len(heads):
        logits = [scores[to_device(query, ranker.device)] for scores in logits]
    found = shortlist(ranker.evidence, logits, heads[query], relations[query], extra=extra)
    scores = of_folds(ranker.by_fold(found, relations[query])[to_device(row, ranker.device)], folds).cpu().numpy()
    listed, asked = np.split(scores, [-extra.shape[1]], 1)
    return (asked[np.arange(len(slot)), slot] - np.logaddexp.reduce(listed, 1)).clip(FLOOR, 0)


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


def fit_rising(x: Array, y: Array) -> Callable[[Array], Array]:
    """`fit_logistic`, without the inputs that would get a negative weight.

    The ranker and the model agree so closely that a free fit plays one against the other, and then takes a triple
    that the model finds absurd for a certain one.
    """
    used = np.ones(x.shape[1])
    while True:
        fitted = fit_logistic(x * used, y)
        slopes = (fitted(np.diag(x.std(0) * used)) - fitted(np.zeros((1, len(used))))) * used
        if slopes.min() >= 0:
            return lambda rows: fitted(rows * used)
        used[slopes.argmin()] = 0


def sigmoid(log_odds: Array) -> Array:
    return np.exp(-np.logaddexp(0, -log_odds))


def calibrate(run: Run, negatives: Triples | None = None) -> Plausibility:
    """A function from heads, relations and tails to log-odds and probabilities.

    Without validation triples it gives the mean log-probability of the two directions, and NaN.
    """
    if negatives is None and run in _fitted:
        return _fitted[run]
    # Nothing is fitted on another graph: its validation triples are held out too.
    home = answerer = run.answerer
    if not run.on_own_graph:
        own = Run(run.path, device=str(run.device))
        home = own.load_ranker(run.ranker_name) if run.ranker_name else own.scorer
    rng, valid = np.random.default_rng(0), home.graph.held_out("valid")
    valid = valid.take(rng.permutation(valid.size)[:MOST_TRIPLES])
    false = negatives if negatives is not None else corrupt(home.graph, valid, rng)
    if negatives is not None and not valid.size:
        raise KGError(f"{run.path} has no validation triples to set against --negatives. Drop that option.")
    log_odds = None
    if false.size:
        log_odds = (fit_rising if isinstance(home, Ranker) else fit_logistic)(
            features(home, concatenate(valid, false), out_of_fold=True), np.arange(valid.size + false.size) < valid.size
        )

    def plausibility(heads: Array, relations: Array, tails: Array) -> tuple[Array, Array]:
        x = features(answerer, Triples(heads, relations, tails))
        if log_odds is None:
            return (x[:, x.shape[1] // 2 - 1] + x[:, -1]) / 2, np.full(len(x), np.nan)
        return log_odds(x), sigmoid(log_odds(x))

    if negatives is None:
        _fitted[run] = plausibility
    return plausibility
