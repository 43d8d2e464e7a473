"""Metrics for groups of queries."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kgcore.artifact import Triples
from kgcore.ragged import Array, group
from kgtrain.graph import Graph
from kgtrain.ranking import metrics

MANY = 1.5  # answers a query, on average: the usual line between "one" and "many"
CARDINALITIES = ["one to one", "one to many", "many to one", "many to many"]
DEGREES, ANCHORS = (0, 1, 3, 10, 30, 100), (0, 1, 2, 5, 20)  # where each bin starts

Groups = dict[str, dict[str, Any]]


def breakdowns(graph: Graph, queries: Triples, ranks: Array) -> dict[str, Groups]:
    """Degrees, anchors and cardinalities are those of the training graph."""
    anchors = graph.answer_counts(graph.artifact.find_pairs(queries.head, queries.relation))
    many = graph.fan_out >= MANY
    stated = queries.relation // 2
    groupings = {
        "relation": (stated, graph.artifact.relations.ids),
        "direction": (queries.relation % 2, ["tail asked", "head asked"]),
        "cardinality": (many[2 * stated] + 2 * many[2 * stated + 1], CARDINALITIES),
        "answer's degree": _binned(graph.degrees[queries.tail], DEGREES),
        "anchors": _binned(anchors, ANCHORS),
    }
    return {name: by_group(codes, labels, ranks, metrics) for name, (codes, labels) in groupings.items()}


def _binned(values: Array, starts: Sequence[int]) -> tuple[Array, list[str]]:
    labels = [f"{start}" + f"–{end - 1}" * (end > start + 1) for start, end in zip(starts, [*starts[1:]])]
    return np.searchsorted(starts, values, "right") - 1, [*labels, f"{starts[-1]}+"]


def by_group(codes: Array, labels: Sequence[str], values: Array, summary: Callable[[Array], dict]) -> Groups:
    rows = group(codes, values, 0)
    return {labels[code]: {"queries": len(rows.row(code)), **summary(rows.row(code))} for code in np.unique(codes)}
