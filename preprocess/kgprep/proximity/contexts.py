"""The contexts of the four views, with equal rows and equal columns merged.

Walks are never listed. One hop is added at a time, to contexts that are already merged:

    context(E, R) at k hops = the union of context(t) at k - 1 hops, over the tails t of (E, R)
    context(E) at k hops    = the disjoint union of context(E, R) at k hops, over the relations R of E

At zero hops an entity's context is itself.
"""

from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np

from kgcore.errors import KGError
from kgcore.ragged import Array, Ragged, group, offsets_of
from kgprep.graph import InverseGraph
from kgprep.proximity.sets import distinct, row_sums, select, transpose, unions

MAX_ENTRIES = 1_000_000_000  # per view after merging; about 16 GB at the peak


class Contexts(NamedTuple):
    rows: Ragged  # the columns of each stored context
    weights: Array  # int64 [columns]; how many context elements a column stands for
    row_of_subject: Array  # int32 [subjects]

    def sizes(self) -> Array:
        """The size of each subject's context."""
        return row_sums(self.rows, self.weights)[self.row_of_subject]


def merged(contexts: Contexts) -> Contexts:
    """The same Jaccard similarities from fewer entries: equal rows are shared, and equal columns add their weights."""
    rows, row_position = distinct(contexts.rows, len(contexts.weights))
    columns, column_position = distinct(transpose(rows, len(contexts.weights)), rows.size)
    weights = np.bincount(column_position, contexts.weights, columns.size).astype(np.int64)
    if columns.size < len(contexts.weights):
        rows = transpose(columns, rows.size)
    return Contexts(rows, weights, row_position[contexts.row_of_subject])


def first_pair_contexts(graph: InverseGraph) -> Contexts:
    """ER-First: the tails of each pair."""
    rows, position = distinct(graph.anchors, graph.entities)
    return Contexts(rows, np.ones(graph.entities, np.int64), position)


def first_entity_contexts(graph: InverseGraph, tails: Contexts) -> Contexts:
    """E-First. The entities with the element (r, t) are the tails of (t, r⁻¹), so the columns are the tail sets."""
    rows, position = distinct(transpose(tails.rows, graph.entities), tails.rows.size)
    return Contexts(rows, np.bincount(tails.row_of_subject), position)


def pair_contexts(tails: Contexts, shorter: Contexts) -> Contexts:
    """Pairs' contexts, from entities' contexts that are one hop `shorter`."""
    members = Ragged(tails.rows.offsets, shorter.row_of_subject[tails.rows.values])
    bound = int(np.minimum(row_sums(members, shorter.rows.lengths), len(shorter.weights)).sum())
    rows = unions(members, shorter.rows, len(shorter.weights), min(bound, MAX_ENTRIES))
    if rows.size < members.size:
        raise _too_large()
    rows, position = distinct(rows, len(shorter.weights))
    return Contexts(rows, shorter.weights, position[tails.row_of_subject])


def entity_contexts(graph: InverseGraph, pairs: Contexts, pool: Executor) -> Contexts:
    """Entities' contexts, from their pairs' contexts. Each relation gets its own columns, merged on their own."""
    by_relation = group(graph.pair_relation, np.arange(len(graph.pair_relation)), 0)

    def of_relation(relation: int) -> Contexts:
        used, position = np.unique(pairs.row_of_subject[by_relation.row(relation)], return_inverse=True)
        return merged(Contexts(select(pairs.rows, used), pairs.weights, position))

    blocks = list(pool.map(of_relation, range(by_relation.size)))
    first_row = offsets_of(np.array([block.rows.size for block in blocks]))
    first_column = offsets_of(np.array([len(block.weights) for block in blocks])).astype(np.int32)
    stacked = Ragged(
        offsets_of(np.concatenate([block.rows.lengths for block in blocks])),
        np.concatenate([block.rows.values + shift for block, shift in zip(blocks, first_column)]),
    )
    row_of_pair = np.empty(len(graph.pair_entity), np.int64)
    row_of_pair[by_relation.values] = np.concatenate([b.row_of_subject + at for b, at in zip(blocks, first_row)])
    if stacked.lengths[row_of_pair].sum() > MAX_ENTRIES:
        raise _too_large()
    # Pairs are sorted by entity, so an entity's row is its pairs' rows end to end.
    joined = select(stacked, row_of_pair)
    first_pair = offsets_of(np.bincount(graph.pair_entity, minlength=graph.entities))
    rows, position = distinct(Ragged(joined.offsets[first_pair], joined.values), int(first_column[-1]))
    return Contexts(rows, np.concatenate([block.weights for block in blocks]), position)


def _too_large() -> KGError:
    return KGError(
        f"the multi-hop contexts of this graph pass the limit of {MAX_ENTRIES:,} merged entries. "
        "Lower --hops, or leave out the relations whose hubs have the most neighbours."
    )
