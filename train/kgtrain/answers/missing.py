"""`missing_facts`: the likeliest facts of one relation that the graph lacks."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kgcore.artifact import Triples
from kgcore.errors import KGError, check_count
from kgcore.ragged import Array
from kgtrain.answers.best import best_answers
from kgtrain.answers.calibration import plausibility
from kgtrain.answers.output import fact_columns
from kgtrain.answers.restriction import Candidates, allowed_entities
from kgtrain.graph import Graph
from kgtrain.runs.run import Run, open_for_facts


def likely_heads(graph: Graph, relation: int) -> Array:
    """A model is never taught which entities can be heads at all, so only those like the known heads are asked."""
    heads, kinds = graph.pair_entity[graph.pair_relation == relation], graph.artifact.entities.table["type"]
    alike = pc.is_in(kinds, pc.drop_null(kinds.take(heads)).combine_chunks())
    return np.union1d(heads, np.flatnonzero(alike.to_numpy()))


def missing_facts(
    run: str | Path | Run,
    relation: str,
    *,
    k: int = 10,
    types: Sequence[str] = (),
    candidates: Candidates | None = None,
    artifact: str | Path | None = None,
    device: str | None = None,
) -> pa.Table:
    """The likeliest facts of a relation that the graph lacks. `types` and `candidates` restrict their tails."""
    check_count(k)
    opened = open_for_facts(run, artifact, device)
    number = 2 * opened.artifact.relations.find(relation)
    if not len(heads := likely_heads(opened.graph, number)):
        raise KGError(f"{relation!r} has no training triple, so nothing is known of it. Choose another relation.")
    relations = np.full(len(heads), number)
    allowed = allowed_entities(opened.artifact, types, candidates)
    query, tails, _ = best_answers(opened.answerer, heads, relations, k, known=False, allowed=allowed)
    # Each head's scores have their own offset, so the shortlist is compared by calibrated plausibility.
    scores, probabilities = plausibility(opened, Triples(heads[query], relations[query], tails))
    top = np.argsort(-scores, kind="stable")[:k]
    facts = fact_columns(opened.artifact, heads[query[top]], relations[query[top]], tails[top])
    return pa.table({**facts, "score": scores[top], "probability": probabilities[top]})
