"""`evaluate`: filtered metrics over both directions of every triple of a split."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from kgcore.artifact import Triples
from kgcore.errors import KGError, unknown
from kgcore.ragged import Array
from kgcore.schema import Split
from kgtrain import team
from kgtrain.answers.classes import evaluate_classes
from kgtrain.answers.output import check_output, fact_columns, write_table
from kgtrain.graph import Answers
from kgtrain.ranker.network import fold_of
from kgtrain.ranker.ranks import rerank
from kgtrain.ranker.shortlist import Popularity
from kgtrain.ranking import metrics, rank
from kgtrain.runs.run import Run, open_for_facts, open_run
from kgtrain.scorer import Scorer


class Ranked(NamedTuple):
    queries: Triples  # a split's triples, then their inverses
    ranks: Array  # as `predict` would rank the answer
    model_ranks: Array  # by the bare model
    candidates: int


def evaluate(
    run: str | Path | Run,
    *,
    split: Split = "test",
    ranks: str | Path | None = None,
    artifact: str | Path | None = None,
    device: str | None = None,
) -> dict[str, Any]:
    """MRR, mean rank and hits: overall, for the bare model, and by whether the query has anchors.

    `artifact` names another graph, and `ranks` a file for each query's rank. A classifier gets accuracy and macro F1.
    """
    check_split(split)
    check_output(ranks)
    opened = open_run(run, artifact, device) if ranks is None else open_for_facts(run, artifact, device)
    if opened.classifies:
        return evaluate_classes(opened, split)
    queries, found, model_ranks, candidates = ranked = rank_split(opened, split)
    if ranks is not None and team.leads():
        _write_ranks(opened, ranked, Path(ranks))
    anchored = opened.artifact.find_pairs(queries.head, queries.relation) >= 0
    groups = {"with_anchors": found[anchored], "without_anchors": found[~anchored]}
    by_anchors = {name: {"queries": len(part), **metrics(part)} for name, part in groups.items() if len(part)}
    counts = {"split": split, "queries": queries.size, "candidates": candidates}
    return {**counts, **metrics(found), "model": metrics(model_ranks), **by_anchors}


def check_split(split: str) -> None:
    if split not in ("valid", "test"):
        raise unknown("split", split, ["valid", "test"])


def rank_split(run: Run, split: Split) -> Ranked:
    """Under torchrun, the ranks share the queries."""
    held, graph = run.graph.held_out(split), run.graph
    if not held.size:
        way_out = "Its warm start has seen them all. Train without --init" if graph.seen.size else "Build it with some"
        raise KGError(f"{run.artifact.path} has no {split} triples to judge by. {way_out}, or change --split.")
    # An inductive split cut from the graph that a model was trained on would flatter it.
    if not run.on_own_graph and (seen := run.has_learned(held).sum()):
        raise KGError(
            f"{run.path} was trained on {seen:,} of the {held.size:,} {split} triples of {run.artifact.path}, so its "
            "metrics there would be false. Evaluate a run that has not seen them."
        )
    queries, only = held.with_inverses(), graph.candidates(split)
    team.join(run.device)
    with team.in_step():
        parts = team.shares(queries.size)
    own = queries.take(team.mine(parts))
    if run.ranker is None:
        scorer = run.scorer if only is None else Scorer(run.model, only=only)
        ranks = rank(scorer, own, [run.model.mix.tolist()]).repeat(2, 0)
    else:
        at_home = run.at_home(own)
        fitted_on = Answers(run.trained_on.triples("valid").with_inverses()).holds(at_home)
        ranks = rerank(run.ranker, own, np.where(fitted_on, fold_of(at_home.head, at_home.tail), -1))
        if isinstance(run.ranker.judges[0], Popularity):  # the model has nothing to say, so every entity ties
            ranks[1] = 1 + (graph.entities - graph.known.counts(own.head, own.relation)) / 2
    ranks = team.gather_columns(ranks, parts)
    return Ranked(queries, ranks[0], ranks[1], graph.entities if only is None else len(only))


def _write_ranks(run: Run, ranked: Ranked, path: Path) -> None:
    asked = np.where(ranked.queries.relation % 2, "head", "tail")
    columns = {"asked": asked, "rank": ranked.ranks, "model_rank": ranked.model_ranks}
    write_table(pa.table({**fact_columns(run.artifact, *ranked.queries), **columns}), path)
