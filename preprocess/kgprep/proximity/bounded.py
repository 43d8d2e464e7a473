"""The bounded search: a row is compared only with those that sort near it by a few of its sketch's slots."""

from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np
from numba import njit

from kgcore.ragged import Array, Ragged
from kgprep.proximity.contexts import Contexts
from kgprep.proximity.sets import row_of, row_sums
from kgprep.proximity.sketches import Marks
from kgprep.proximity.ties import Members, admit, choose

FEWEST_RIVALS, MOST_RIVALS = 384, 8192  # rows compared with each row
STEPS_A_RIVAL, STEPS_A_SLOT = 60, 0.2  # what a comparison costs, in the exact search's steps
SLOTS_AN_ORDER = 4  # the most orders are a quarter of the slots
RESCORED = 3  # times k, and a few more: the rows whose estimate is replaced by the exact index


class Forest(NamedTuple):
    """Rows are numbered by their place in the first order, so that neighbouring rows read the same memory."""

    marks: Array  # uint16 [rows, slots]
    orders: Array  # int32 [orders, rows]; the rows sorted by a key
    places: Array  # int32 [orders, rows]; each row's place in that order
    reach: Array  # int64 [1]; how many places to look on each side
    members: Members
    # Listed contexts give exact similarities. Otherwise `source` is empty.
    source: Array  # int64 [rows]; each row's number in `rows`
    rows: Ragged
    weights: Array  # int64 [columns]
    sizes: Array  # int64, aligned with `rows`

    def costs(self) -> Array:
        rivals = 2 * self.reach[0] * len(self.orders)
        return np.full(len(self.marks), rivals * (STEPS_A_RIVAL + STEPS_A_SLOT * self.marks.shape[1]))


def plant(marks: Marks, contexts: Contexts | None, work: float, seed: int, pool: Executor) -> Forest:
    """`work` is the steps to aim for. Subjects with an empty context belong to no row."""
    slots, used = marks.marks.shape[1], np.flatnonzero(marks.sizes)
    rivals = np.clip(work / len(used) / (STEPS_A_RIVAL + STEPS_A_SLOT * slots), FEWEST_RIVALS, MOST_RIVALS)
    count = min(slots // SLOTS_AN_ORDER, int(rivals // 16))
    source = used[_in_order(_keys(marks.marks, 0)[used])]
    sorted_marks, number = marks.marks[source], np.full(len(marks.sizes), len(source), np.int32)
    number[source] = np.arange(len(source))
    orders, places = np.empty((2, count, len(source)), np.int32)

    def sort(tree: int) -> None:
        orders[tree] = _in_order(_keys(sorted_marks, tree * slots // count))
        places[tree, orders[tree]] = np.arange(len(source))

    list(pool.map(sort, range(count)))
    members = Members.of(number[marks.row_of_subject], len(source) + 1, seed)
    shared = sorted_marks, orders, places, np.array([rivals // (2 * count)], np.int64), members
    if contexts is None:
        none = np.empty(0, np.int64)
        return Forest(*shared, none, Ragged(none, np.empty(0, np.int32)), none, none)
    return Forest(*shared, source, contexts.rows, contexts.weights, row_sums(contexts.rows, contexts.weights))


def _in_order(keys: Array) -> Array:
    """With each key's position put in its lowest bits, a plain sort does the work of a far slower stable argsort."""
    low = np.uint64(2 ** len(keys).bit_length() - 1)
    return (np.sort(keys & ~low | np.arange(len(keys), dtype=np.uint64)) & low).astype(np.int64)


@njit(cache=True, nogil=True)
def _keys(marks: Array, first: int) -> Array:
    """One slot whole, to keep strangers apart, then a few bits of each that follows."""
    keys = np.empty(len(marks), np.uint64)
    for row in range(len(marks)):
        key = np.uint64(marks[row, first])
        for slot in range(1, 1 + 8):
            key = key << np.uint64(6) | np.uint64(marks[row, (first + slot) % marks.shape[1]] & 63)
        keys[row] = key
    return keys


@njit(cache=True, nogil=True, inline="always")
def matches(one: Array, other: Array) -> np.uint16:
    count = np.uint16(0)
    for slot in range(len(one)):
        count = np.uint16(count + np.uint16(one[slot] == other[slot]))
    return count


@njit(cache=True, nogil=True)
def search(forest: Forest, start: int, stop: int, peer: Array, similarity: Array) -> None:
    """As the exact search."""
    marks, orders, places, offsets = forest.marks, forest.orders, forest.places, forest.members.subjects.offsets
    k, reach, rescoring = peer.shape[1], forest.reach[0], len(forest.source) > 0
    room = 2 * reach * len(orders) + 1
    rivals, found, scores = np.empty(room + 1, np.int32), np.empty(room, np.int32), np.empty(room)
    best = np.empty(RESCORED * k + 10 if rescoring else k + 1)
    met, held = np.zeros(len(marks), np.bool_), np.zeros(len(forest.weights), np.bool_)
    for row in range(start, stop):
        best[:], found[0], scores[0], kept, count = 0, row, 1.0, 1, 0
        if offsets[row + 1] - offsets[row] <= k:  # or else its twins fill every slot
            met[row] = True
            for tree in range(len(orders)):
                place = places[tree, row]
                for other in orders[tree, max(place - reach, 0) : place + reach + 1].view(np.uint32):
                    rivals[count] = other
                    count += not met[other]
                    met[other] = True
            met[row] = False
        own = marks[row]
        for other in rivals[:count].view(np.uint32):
            met[other] = False
            score = matches(own, marks[other]) / len(own)
            if score > 0 and score >= best[0]:
                found[kept], scores[kept] = other, score
                kept += admit(best, score, 1 if rescoring else offsets[other + 1] - offsets[other])
        good = np.flatnonzero(scores[:kept] >= best[0])
        if rescoring:
            good = good[np.argsort(-scores[good])[: len(best)]]
            scores[good] = _exact(forest, row, found[good], held)
            good = good[scores[good] > 0]
        choose(forest.members, start, row, found[good], scores[good], peer, similarity)


@njit(cache=True, nogil=True)
def _exact(forest: Forest, row: int, others: Array, held: Array) -> Array:
    source, weights, sizes, scores = forest.source, forest.weights, forest.sizes, np.empty(len(others))
    held[row_of(forest.rows, source[row])] = True
    for at, other in enumerate(source[others]):
        shared = 0
        for column in row_of(forest.rows, other):
            if held[column]:
                shared += weights[column]
        scores[at] = shared / (sizes[source[row]] + sizes[other] - shared)
    held[row_of(forest.rows, source[row])] = False
    return scores
