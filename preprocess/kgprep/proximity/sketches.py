"""Min-hash sketches of contexts, for when the contexts are too large to search, or to list.

In each slot every context element draws an exponential time, and a context keeps its earliest. Two contexts keep the
same time with a chance equal to their Jaccard index. The sketch of a union is the slot-wise minimum, so sketches grow
one hop at a time just as contexts do, at a cost that does not depend on the contexts' size.
"""

from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np
from numba import njit

from kgcore.hashing import hash_ids
from kgcore.paths import Edges
from kgcore.ragged import Array, Ragged
from kgprep.graph import InverseGraph
from kgprep.proximity.contexts import Contexts, members_of
from kgprep.proximity.sets import row_of, transpose

NEVER = np.float32(3e38).view(np.uint32)  # the time in an empty context
FEWEST_SLOTS_A_TASK, ROWS_A_TASK = 32, 2**14


class Sketches(NamedTuple):
    times: Array  # uint32 [rows, slots]; the bits of positive float32 numbers, which sort as the numbers do
    row_of_subject: Array  # int32 [subjects]


class Marks(NamedTuple):
    """Sketches cut down to what a search compares."""

    marks: Array  # uint16 [rows, slots]; a hash of each time
    sizes: Array  # float64 [rows]; an estimate of each context's size
    row_of_subject: Array


def sketch(contexts: Contexts, slots: int, seed: int, pool: Executor) -> Sketches:
    times = np.full((contexts.rows.size, slots), NEVER, np.uint32)
    holders, salts = transpose(contexts.rows, len(contexts.weights)), hash_ids(np.arange(slots), seed) | np.uint64(1)
    keys = hash_ids(np.arange(holders.size), seed + 1)
    width = max(slots // 4, FEWEST_SLOTS_A_TASK)
    list(
        pool.map(
            lambda at: _race(holders, contexts.weights, keys, salts[at : at + width], at, times), range(0, slots, width)
        )
    )
    return Sketches(times, contexts.row_of_subject)


def entity_sketches(graph: InverseGraph, shorter: Sketches, seed: int, pool: Executor) -> Sketches:
    """Entities' sketches, from those of one hop fewer.

    The elements (r, x) and (s, x) need independent times, and only x's are at hand. So each relation reads the slots in
    an order of its own, and puts its mark in the lowest bits. That is near enough while few relations lead to one x.
    """
    relations, slots = int(graph.pair_relation.max()) + 1, shorter.times.shape[1]
    lots = hash_ids(np.arange(relations * slots), seed).reshape(relations, slots)
    orders, stamps = np.argsort(lots, 1).astype(np.uint32), (lots & np.uint64(0xFF)).astype(np.uint32)
    times, edges = np.full((graph.entities, slots), NEVER, np.uint32), graph.edges()
    starts = range(0, graph.entities, ROWS_A_TASK)
    list(pool.map(lambda at: _prefix(edges, shorter, orders, stamps, at, times[at : at + ROWS_A_TASK]), starts))
    return Sketches(times, np.arange(graph.entities, dtype=np.int32))


def entity_marks(sketches: Sketches, pool: Executor) -> Marks:
    rows = np.arange(len(sketches.times) + 1)
    return _marks(Ragged(rows, rows[:-1].astype(np.int32)), sketches.times, sketches.row_of_subject, pool)


def pair_marks(tails: Contexts, shorter: Sketches, pool: Executor) -> Marks:
    return _marks(members_of(tails, shorter.row_of_subject), shorter.times, tails.row_of_subject, pool)


def _marks(members: Ragged, times: Array, row_of_subject: Array, pool: Executor) -> Marks:
    found = Marks(np.empty((members.size, times.shape[1]), np.uint16), np.empty(members.size), row_of_subject)
    list(pool.map(lambda at: _unite(members, times, at, found.marks, found.sizes), range(0, members.size, ROWS_A_TASK)))
    return found


@njit(cache=True, nogil=True)
def _race(holders: Ragged, weights: Array, keys: Array, salts: Array, first: int, times: Array) -> None:
    """A column that stands for w elements draws the earliest of w times."""
    drawn = np.empty(len(salts), np.float32)
    bits = drawn.view(np.uint32)
    for column in range(len(weights)):
        if holders.offsets[column] < holders.offsets[column + 1]:
            for slot in range(len(salts)):
                mixed = keys[column] * salts[slot]
                mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
                drawn[slot] = -np.log((np.int64(mixed >> np.uint64(12)) + 0.5) * 2.0**-52) / weights[column]
            for row in row_of(holders, column):
                _lower(times[row, first : first + len(salts)], bits)


@njit(cache=True, nogil=True, inline="always")
def _lower(times: Array, others: Array) -> None:
    for slot in range(len(times)):
        times[slot] = min(times[slot], others[slot])


@njit(cache=True, nogil=True)
def _prefix(edges: Edges, shorter: Sketches, orders: Array, stamps: Array, start: int, out: Array) -> None:
    union = np.empty(out.shape[1], np.uint32)
    for row in range(len(out)):
        for pair in range(edges.first_pair[start + row], edges.first_pair[start + row + 1]):
            union[:], relation = NEVER, edges.pair_relation[pair]
            for tail in edges.tails[edges.offsets[pair] : edges.offsets[pair + 1]]:
                _lower(union, shorter.times[shorter.row_of_subject[tail]])
            for slot in range(len(union)):
                out[row, slot] = min(out[row, slot], union[orders[relation, slot]] ^ stamps[relation, slot])


@njit(cache=True, nogil=True, fastmath=True)
def _unite(members: Ragged, times: Array, start: int, marks: Array, sizes: Array) -> None:
    union = np.empty(times.shape[1], np.uint32)
    numbers = union.view(np.float32)
    for row in range(start, min(start + ROWS_A_TASK, len(sizes))):
        union[:] = NEVER
        for member in row_of(members, row):
            _lower(union, times[member])
        total = 0.0
        for slot in range(len(union)):
            marks[row, slot] = np.uint32(union[slot] * np.uint32(0x9E3779B1)) >> np.uint32(16)
            total += numbers[slot]
        sizes[row] = 0 if union[0] == NEVER else (len(union) - 1) / total
