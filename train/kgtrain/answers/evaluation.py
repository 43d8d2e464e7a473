"""`evaluate`: filtered metrics over both directions of every triple of a split."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kgcore.artifact import Triples
from kgcore.errors import KGError, unknown
from kgcore.ragged import Array
from kgcore.schema import Split
from kgtrain.graph import Answers
from kgtrain.ranker.network import fold_of
from kgtrain.ranker.ranks import rerank
from kgtrain.ranker.shortlist import Popularity
from kgtrain.ranking import metrics, rank
from kgtrain.runs.run import Run, open_run
from kgtrain.scorer import Scorer


class Ranked(NamedTuple):
    queries: Triples  # a split's triples, then their inverses
    ranks: Array  # as `predict` would rank the answer
    model_ranks: Array  # by the bare model
    candidates: int


def evaluate(
    run: str | Path | Run, *, split: Split = "test", artifact: str | Path | None = None, device: str | None = None
) -> dict[str, Any]:
    """MRR, mean rank and hits: overall, for the bare model, and by whether the query has anchors.

    `artifact` names another graph.
    """
    opened = open_run(run, artifact, device)
    queries, ranks, model_ranks, candidates = rank_split(opened, split)
    anchored = opened.artifact.find_pairs(queries.head, queries.relation) >= 0
    groups = {"with_anchors": ranks[anchored], "without_anchors": ranks[~anchored]}
    by_anchors = {name: {"queries": len(part), **metrics(part)} for name, part in groups.items() if len(part)}
    counts = {"split": split, "queries": queries.size, "candidates": candidates}
    return {**counts, **metrics(ranks), "model": metrics(model_ranks), **by_anchors}


def rank_split(run: Run, split: Split) -> Ranked:
    if split not in ("valid", "test"):
        raise unknown("split", split, ["valid", "test"])
    queries, graph = run.artifact.triples(split).with_inverses(), run.graph
    if not queries.size:
        raise KGError(f"{run.artifact.path} has no {split} triples. Build it with a {split} split, or change --split.")
    at_home = queries
    if not run.on_own_graph:
        entity, relation = run.own_rows["entities"], run.own_rows["relations"]
        at_home = Triples(entity[queries.head], relation[queries.relation], entity[queries.tail])
        # An inductive split cut from the graph that a model was trained on would flatter it.
        if seen := _are_in(run, "train", at_home).sum() // 2:
            raise KGError(
                f"{run.path} was trained on {seen:,} of the {queries.size // 2:,} {split} triples of "
                f"{run.artifact.path}, so its metrics there would be false. Evaluate a run that has not seen them."
            )
    if run.ranker is None:
        only = graph.candidates(split)
        scorer = run.scorer if only is None else Scorer(run.model, only=only)
        (ranks,) = rank(scorer, queries, [run.model.mix.tolist()])
        return Ranked(queries, ranks, ranks, len(scorer.entities))
    folds = np.where(_are_in(run, "valid", at_home), fold_of(at_home.head, at_home.tail), -1)
    ranks, model_ranks = rerank(run.ranker, queries, folds)
    if isinstance(run.ranker.judges[0], Popularity):  # the model has nothing to say, so every entity ties
        model_ranks = 1 + (graph.entities - graph.known.counts(queries.head, queries.relation)) / 2
    return Ranked(queries, ranks, model_ranks, graph.entities)


def _are_in(run: Run, split: Split, at_home: Triples) -> Array:
    """Which of these triples are in a split of the graph that the run was trained on."""
    return Answers(run.trained_on.triples(split).with_inverses()).holds(at_home)
