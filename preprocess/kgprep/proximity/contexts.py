"""The contexts of the four views, with equal rows and equal columns merged.

Walks are never listed. One hop is added at a time, to contexts that are already merged:

    context(E, R) at k hops = the union of context(t) at k - 1 hops, over the tails t of (E, R)
    context(E) at k hops    = the disjoint union of context(E, R) at k hops, over the relations R of E

At zero hops an entity's context is itself.
"""

from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np

from kgcore.hashing import hash_ids
from kgcore.ragged import Array, Ragged, group, offsets_of
from kgprep.graph import InverseGraph
from kgprep.proximity.sets import distinct, frequencies, row_sums, select, transpose, unions

SAMPLED_ENTRIES = 2e7  # what an estimate may read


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


def members_of(tails: Contexts, row_of_entity: Array) -> Ragged:
    """Each distinct set of tails, as rows of something that is stored by entity."""
    return Ragged(tails.rows.offsets, row_of_entity[tails.rows.values])


class Estimate(NamedTuple):
    listing: float  # steps
    entries: float
    search: float  # steps


def estimate_pair_contexts(tails: Contexts, shorter: Contexts) -> Estimate:
    """What `pair_contexts` and an exact search of them would take, from a sample of the tail sets."""
    members, width = members_of(tails, shorter.row_of_subject), len(shorter.weights)
    listing = row_sums(members, shorter.rows.lengths)
    share = min(max(SAMPLED_ENTRIES / max(listing.sum(), 1), 30 / members.size), 1)
    sample = (
        np.flatnonzero(hash_ids(np.arange(members.size), 0) < share * 2.0**64) if share < 1 else np.arange(members.size)
    )
    rows = unions(select(members, sample), shorter.rows, width, int(np.minimum(listing[sample], width).sum()))
    held = frequencies(distinct(rows, width)[0], width).astype(np.float64)
    entries = held.sum() / share
    return Estimate(float(listing.sum()), entries, entries + (held * (held - 1)).sum() / share**2)


def pair_contexts(tails: Contexts, shorter: Contexts, most_entries: int) -> Contexts | None:
    """Pairs' contexts, from entities' contexts that are one hop `shorter`. None if they pass `most_entries`."""
    members = members_of(tails, shorter.row_of_subject)
    bound = int(np.minimum(row_sums(members, shorter.rows.lengths), len(shorter.weights)).sum())
    rows = unions(members, shorter.rows, len(shorter.weights), min(bound, most_entries))
    if rows.size < members.size:
        return None
    rows, position = distinct(rows, len(shorter.weights))
    return Contexts(rows, shorter.weights, position[tails.row_of_subject])


def entity_contexts(graph: InverseGraph, pairs: Contexts, most_entries: int, pool: Executor) -> Contexts | None:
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
    if stacked.lengths[row_of_pair].sum() > most_entries:
        return None
    # Pairs are sorted by entity, so an entity's row is its pairs' rows end to end.
    joined = select(stacked, row_of_pair)
    first_pair = graph.edges().first_pair[:-1]
    rows, position = distinct(Ragged(joined.offsets[first_pair], joined.values), int(first_column[-1]))
    return Contexts(rows, np.concatenate([block.weights for block in blocks]), position)


def without_frequent(contexts: Contexts, most: int) -> Contexts:
    """SaCa's filter: an element that more than `most` subjects hold is dropped."""
    rows, holders = contexts.rows, transpose(contexts.rows, len(contexts.weights))
    rare = row_sums(holders, np.bincount(contexts.row_of_subject, minlength=rows.size)) <= most
    kept = Ragged(offsets_of(row_sums(rows, rare.astype(np.int64))), rows.values[rare[rows.values]])
    rows, position = distinct(kept, len(rare))
    return Contexts(rows, contexts.weights, position[contexts.row_of_subject])
