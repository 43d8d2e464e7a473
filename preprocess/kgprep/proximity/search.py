"""The exact top-k kernel: count overlaps through an inverted index, then keep each subject's best peers."""

from typing import NamedTuple

import numpy as np
from numba import njit

from kgcore.ragged import Array, Ragged
from kgprep.proximity.sets import row_of

SCAN_BLOCK = 64
SCAN_SPEEDUP = 8  # a vectorised scan reads about this many counters in the time of one indexed visit


class Index(NamedTuple):
    rows: Ragged  # distinct contexts, similar ones side by side
    postings: Ragged  # the rows that hold each column
    weights: Array  # int32 [columns]
    sizes: Array  # int32 [rows]; the summed weights
    work: Array  # int64 [rows]; the postings that counting the row from nothing visits
    subjects: Ragged  # the subjects of each row, ordered by their ring positions
    ring: Array  # uint64, aligned with subjects.values
    origin: Array  # uint64 [subjects]; of tied peers, a subject prefers those that follow its origin on the ring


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
        if len(row_of(index.subjects, row)) > k:  # its twins fill every slot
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
        good = good[np.argsort(-scores[good])]
        _choose(index, row, found[good], scores[good], peer, similarity)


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
    sizes, offsets, size = index.sizes, index.subjects.offsets, index.sizes[row]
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
                    kept += _admit(best, scores[kept], offsets[other + 1] - offsets[other])
    return kept


@njit(cache=True, nogil=True)
def _scan_postings(index: Index, row: int, shared: Array, found: Array, scores: Array, best: Array) -> int:
    """For a row that overlaps few others. It leaves `shared` at zero."""
    sizes, offsets, size = index.sizes, index.subjects.offsets, index.sizes[row]
    kept = 0
    for column in row_of(index.rows, row):
        for other in row_of(index.postings, column):
            if shared[other]:
                found[kept], scores[kept] = other, shared[other] / (size + sizes[other] - shared[other])
                shared[other] = 0
                if scores[kept] >= best[0]:
                    kept += _admit(best, scores[kept], offsets[other + 1] - offsets[other])
    return kept


@njit(cache=True, nogil=True, inline="always")
def _admit(heap: Array, score: float, copies: int) -> bool:
    """Offer `copies` of a score to the min-heap, and say whether it is as good as the worst there."""
    while copies > 0 and score > heap[0]:
        copies -= 1
        at, child = 0, 1
        while child < len(heap):
            child += child + 1 < len(heap) and heap[child + 1] < heap[child]
            if heap[child] >= score:
                break
            heap[at], at, child = heap[child], child, 2 * child + 1
        heap[at] = score
    return score >= heap[0]


@njit(cache=True, nogil=True)
def _choose(index: Index, row: int, others: Array, scores: Array, peer: Array, similarity: Array) -> None:
    """Give each subject of `row` its best peers from the rows `others`, whose `scores` descend."""
    offsets, members, ring, k = index.subjects.offsets, index.subjects.values, index.ring, peer.shape[1]
    chosen_scores, chosen_gaps = np.empty(k), np.empty(k, np.uint64)
    for subject in row_of(index.subjects, row):
        origin, filled = index.origin[subject], 0
        for position in range(len(others)):
            score, first, end = scores[position], offsets[others[position]], offsets[others[position] + 1]
            at = first if end - first == 1 else first + np.searchsorted(ring[first:end], origin)
            for _ in range(end - first):
                at = first if at == end else at
                candidate, gap = members[at], ring[at] - origin
                at += 1
                if candidate == subject:
                    continue
                slot = filled
                while slot > 0 and chosen_scores[slot - 1] == score and chosen_gaps[slot - 1] > gap:
                    if slot < k:
                        chosen_scores[slot], chosen_gaps[slot] = score, chosen_gaps[slot - 1]
                        peer[subject, slot] = peer[subject, slot - 1]
                    slot -= 1
                if slot == k:  # the rest of this row lie further round the ring
                    break
                chosen_scores[slot], chosen_gaps[slot], peer[subject, slot] = score, gap, candidate
                filled = min(filled + 1, k)
        for slot in range(filled):
            similarity[subject, slot] = chosen_scores[slot]
