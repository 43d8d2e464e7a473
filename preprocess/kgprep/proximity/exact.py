"""The exact top-k kernel: count overlaps through an inverted index, then keep each subject's best peers."""

from typing import NamedTuple

import numpy as np
from numba import njit

from kgcore.ragged import Array, Ragged
from kgprep.proximity.contexts import Contexts
from kgprep.proximity.sets import frequencies, row_of, row_sums, select, transpose
from kgprep.proximity.ties import Members, admit, choose

SCAN_BLOCK = 64
SCAN_SPEEDUP = 8  # a vectorised scan reads about this many counters in the time of one indexed visit


class Index(NamedTuple):
    rows: Ragged  # distinct contexts, similar ones side by side
    postings: Ragged  # the rows that hold each column
    weights: Array  # int32 [columns]
    sizes: Array  # int32 [rows]; the summed weights
    work: Array  # int64 [rows]; the postings that counting the row from nothing visits
    members: Members

    def costs(self) -> Array:
        return self.work


def exact_work(contexts: Contexts) -> float:
    """The postings that a search would visit; infinite if an overlap might not fit its counter."""
    frequency = frequencies(contexts.rows, len(contexts.weights)).astype(np.float64)
    return float((frequency * frequency).sum()) if row_sums(contexts.rows, contexts.weights).max() < 2**31 else np.inf


def exact_index(contexts: Contexts, seed: int) -> Index:
    frequency = frequencies(contexts.rows, len(contexts.weights))
    order = _similar_side_by_side(contexts.rows, frequency)
    rows, position = select(contexts.rows, order), np.empty_like(order)
    position[order] = np.arange(len(order))
    return Index(
        rows=rows,
        postings=transpose(rows, len(frequency)),
        weights=contexts.weights.astype(np.int32),
        sizes=row_sums(rows, contexts.weights).astype(np.int32),
        work=row_sums(rows, frequency),
        members=Members.of(position[contexts.row_of_subject], rows.size, seed),
    )


@njit(cache=True, nogil=True)
def search(index: Index, start: int, stop: int, peer: Array, similarity: Array) -> None:
    """Fill `peer` and `similarity`, each [subjects, k], for the subjects of the rows from `start` to `stop`."""
    count, k = len(index.sizes), peer.shape[1]
    shared = np.zeros(count, np.int32)
    marks = np.full(len(index.weights), -1, np.int32)
    found, scores, best = np.empty(count, np.int32), np.empty(count), np.empty(k + 1)
    held = -1  # the row whose overlaps are in `shared`
    for row in range(start, stop):
        if index.sizes[row] == 0:
            continue
        best[:] = 0  # a min-heap of the k + 1 best similarities, the subject's own among them
        if len(row_of(index.members.subjects, row)) > k:  # its twins fill every slot
            found[0], scores[0], kept = row, 1.0, 1
        elif index.work[row] * SCAN_SPEEDUP >= count:
            _count_from(index, row, held, shared, marks)
            held = row
            kept = _scan_all(index, row, shared, found, scores, best)
        else:
            if held >= 0:
                shared[:], held = 0, -1
            _count_from(index, row, held, shared, marks)
            kept = _scan_postings(index, row, shared, found, scores, best)
        good = np.flatnonzero(scores[:kept] >= best[0])
        choose(index.members, start, row, found[good], scores[good], peer, similarity)


@njit(cache=True, nogil=True)
def _count_from(index: Index, row: int, held: int, shared: Array, marks: Array) -> None:
    """Turn the overlaps of row `held` into those of `row`. If the two are alike, only their difference is visited."""
    rows, postings, weights = index.rows, index.postings, index.weights
    if held >= 0:
        common = 0
        for column in row_of(rows, row):
            if marks[column] == held:
                common += postings.offsets[column + 1] - postings.offsets[column]
        if 2 * common <= index.work[held]:
            shared[:], held = 0, -1
    for column in row_of(rows, row):
        if held < 0 or marks[column] != held:
            _add(shared, row_of(postings, column), weights[column])
        marks[column] = row
    if held >= 0:
        for column in row_of(rows, held):
            if marks[column] != row:
                _add(shared, row_of(postings, column), -weights[column])


@njit(cache=True, nogil=True, inline="always")
def _add(shared: Array, others: Array, weight: int) -> None:
    for other in others:
        shared[other] += weight


@njit(cache=True, nogil=True)
def _scan_all(index: Index, row: int, shared: Array, found: Array, scores: Array, best: Array) -> int:
    sizes, offsets, size = index.sizes, index.members.subjects.offsets, index.sizes[row]
    blocks = -(-len(sizes) // SCAN_BLOCK)
    kept = 0
    for step in range(blocks):
        # Starting beside the row itself raises the bar early, so that most blocks fail it whole.
        first = (row // SCAN_BLOCK + step) % blocks * SCAN_BLOCK
        # J >= b is overlap >= b / (1 + b) * (size + other size). The slack covers float32 rounding.
        bar, own = np.float32(best[0] / (1 + best[0]) * 0.9999), np.float32(size)
        block_shared, block_sizes = shared[first : first + SCAN_BLOCK], sizes[first : first + SCAN_BLOCK]
        hopeful = False
        for at in range(len(block_shared)):
            hopeful |= bool(np.float32(block_shared[at]) > bar * (own + np.float32(block_sizes[at])))
        if hopeful:
            for at in range(len(block_shared)):
                if np.float32(block_shared[at]) > bar * (own + np.float32(block_sizes[at])):
                    other = first + at
                    found[kept], scores[kept] = other, shared[other] / (size + sizes[other] - shared[other])
                    kept += admit(best, scores[kept], offsets[other + 1] - offsets[other])
    return kept


@njit(cache=True, nogil=True)
def _scan_postings(index: Index, row: int, shared: Array, found: Array, scores: Array, best: Array) -> int:
    """For a row that overlaps few others. It leaves `shared` at zero."""
    sizes, offsets, size = index.sizes, index.members.subjects.offsets, index.sizes[row]
    kept = 0
    for column in row_of(index.rows, row):
        for other in row_of(index.postings, column):
            if shared[other]:
                found[kept], scores[kept] = other, shared[other] / (size + sizes[other] - shared[other])
                shared[other] = 0
                if scores[kept] >= best[0]:
                    kept += admit(best, scores[kept], offsets[other + 1] - offsets[other])
    return kept


def _similar_side_by_side(rows: Ragged, frequency: Array) -> Array:
    """Sort rows by three min-hashes that favour costly columns. The order changes only the speed."""
    clocks = np.random.default_rng(0).standard_exponential((len(frequency), 3)) / np.maximum(frequency, 1)[:, None]
    return np.lexsort(_minima(rows, clocks.astype(np.float32)))


@njit(cache=True, nogil=True)
def _minima(rows: Ragged, clocks: Array) -> Array:
    minima = np.empty((3, len(rows.offsets) - 1), np.float32)
    for row in range(minima.shape[1]):
        a = b = c = np.float32(np.inf)
        for column in row_of(rows, row):
            a, b, c = min(a, clocks[column, 0]), min(b, clocks[column, 1]), min(c, clocks[column, 2])
        minima[0, row], minima[1, row], minima[2, row] = a, b, c
    return minima
