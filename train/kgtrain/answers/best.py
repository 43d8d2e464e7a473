"""The best answers to many queries, by row number."""

from collections.abc import Iterator

import numpy as np

from kgcore.ragged import Array, Ragged, group
from kgtrain.graph import Graph
from kgtrain.ranker.ranker import Ranker
from kgtrain.ranker.shortlist import numbers_a_row
from kgtrain.scorer import Scorer, chunks


def best_answers(
    answerer: Ranker | Scorer, heads: Array, relations: Array, k: int, known: bool, allowed: Array | None
) -> tuple[Array, Array, Array]:
    """The query, entity and score of each answer, best first within a query."""
    graph = answerer.graph

    def found() -> Iterator[tuple[Array, Array, Array]]:
        for rows in chunks(len(heads), numbers_a_row(graph, min(k, graph.entities))):
            hidden = hidden_answers(graph, heads[rows], relations[rows], known)
            answers, scores = answerer.best(heads[rows], relations[rows], k, hidden, allowed)
            shown = np.isfinite(scores)
            yield rows.start + np.nonzero(shown)[0], answers[shown], scores[shown]

    query, answers, scores = map(np.concatenate, zip(*found()))
    return query, answers, scores


def hidden_answers(graph: Graph, heads: Array, relations: Array, known: bool) -> Ragged:
    """The entity itself, unless the relation has self loops; and the graph's facts, unless `known` asks for them."""
    owners = np.flatnonzero(~np.isin(relations // 2, graph.reflexive_relations) & (heads < graph.entities))
    hidden = heads[owners]
    if not known:
        facts = graph.known.of(heads, relations)
        owners, hidden = np.concatenate([owners, facts.owners()]), np.concatenate([hidden, facts.values])
    return group(owners, hidden, len(heads))
