"""`evaluate`: filtered metrics over both directions of every triple of a split."""

from pathlib import Path
from typing import Any

from kgcore.errors import KGError, unknown
from kgcore.schema import Split
from kgtrain.ranking import metrics, rank
from kgtrain.runs import Run, open_run
from kgtrain.scorer import Scorer


def evaluate(
    run: str | Path | Run, *, split: Split = "test", artifact: str | Path | None = None, device: str | None = None
) -> dict[str, Any]:
    """MRR, mean rank and hits, overall and by whether the query has anchors. `artifact` names another graph."""
    if split not in ("valid", "test"):
        raise unknown("split", split, ["valid", "test"])
    opened = open_run(run, artifact, device)
    queries = opened.artifact.triples(split).with_inverses()
    if not queries.size:
        raise KGError(
            f"{opened.artifact.path} has no {split} triples. Build it with a {split} split, or change --split."
        )
    if not opened.on_own_graph:
        _refuse_trained_triples(opened, split)
    only = opened.model.graph.candidates(split)
    scorer = opened.scorer if only is None else Scorer(opened.model, only=only)
    (ranks,) = rank(scorer, queries, [opened.model.mix.tolist()])
    anchored = opened.artifact.find_pairs(queries.head, queries.relation) >= 0
    groups = {"with_anchors": ranks[anchored], "without_anchors": ranks[~anchored]}
    by_anchors = {name: {"queries": len(part), **metrics(part)} for name, part in groups.items() if len(part)}
    counts = {"split": split, "queries": queries.size, "candidates": len(scorer.entities)}
    return {**counts, **metrics(ranks), "model": metrics(ranks), **by_anchors}


def _refuse_trained_triples(run: Run, split: Split) -> None:
    """An inductive split cut from the graph that a model was trained on would flatter it."""
    own, other, held = run.trained_on, run.artifact, run.artifact.triples(split)
    entity, relation = own.entities.rows_of_ids(other.entities.ids), own.relations.rows_of_ids(other.relations.ids)
    mapped = zip(entity[held.head].tolist(), (2 * relation[held.relation // 2]).tolist(), entity[held.tail].tolist())
    if seen := len({*mapped}.intersection(zip(*(column.tolist() for column in own.triples("train"))))):
        raise KGError(
            f"{run.path} was trained on {seen:,} of the {held.size:,} {split} triples of {other.path}, so its metrics "
            "there would be false. Evaluate a run that has not seen them."
        )
