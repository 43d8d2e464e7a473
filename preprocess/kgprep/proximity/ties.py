"""From the best rows for a row, to each of its subjects' peers. Equal similarities are settled by a seeded ring."""

from typing import NamedTuple

import numpy as np
from numba import njit

from kgcore.hashing import hash_ids
from kgcore.ragged import Array, Ragged, group
from kgprep.proximity.sets import row_of


class Members(NamedTuple):
    subjects: Ragged  # the subjects of each row, ordered by their ring positions
    ring: Array  # uint64, aligned with subjects.values
    origin: Array  # uint64, likewise; of tied peers, a subject prefers those that follow its origin on the ring

    @classmethod
    def of(cls, row_of_subject: Array, rows: int, seed: int) -> "Members":
        by_ring = np.argsort(hash_ids(np.arange(len(row_of_subject)), 2 * seed)).astype(np.int32)
        subjects = group(row_of_subject[by_ring], by_ring, rows)
        return cls(subjects, hash_ids(subjects.values, 2 * seed), hash_ids(subjects.values, 2 * seed + 1))


@njit(cache=True, nogil=True, inline="always")
def admit(heap: Array, score: float, copies: int) -> bool:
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
def choose(
    members: Members, start: int, row: int, others: Array, scores: Array, peer: Array, similarity: Array
) -> None:
    """Give each subject of `row` its best peers from the rows `others`.

    `peer` and `similarity` are [subjects, k], for the subjects of the rows from `start` on.
    """
    (offsets, subjects), ring, k = members.subjects, members.ring, peer.shape[1]
    chosen_scores, chosen_gaps, order = np.empty(k), np.empty(k, np.uint64), np.argsort(-scores)
    for place, subject in enumerate(row_of(members.subjects, row)):
        out, origin, filled = offsets[row] - offsets[start] + place, members.origin[offsets[row] + place], 0
        for position in order:
            score, first, end = scores[position], offsets[others[position]], offsets[others[position] + 1]
            if filled == k and score < chosen_scores[k - 1]:
                break
            at = first if end - first == 1 else first + np.searchsorted(ring[first:end], origin)
            for _ in range(end - first):
                at = first if at == end else at
                candidate, gap = subjects[at], ring[at] - origin
                at += 1
                if candidate == subject:
                    continue
                slot = filled
                while slot > 0 and chosen_scores[slot - 1] == score and chosen_gaps[slot - 1] > gap:
                    if slot < k:
                        chosen_scores[slot], chosen_gaps[slot] = score, chosen_gaps[slot - 1]
                        peer[out, slot] = peer[out, slot - 1]
                    slot -= 1
                if slot == k:  # the rest of this row lie further round the ring
                    break
                chosen_scores[slot], chosen_gaps[slot], peer[out, slot] = score, gap, candidate
                filled = min(filled + 1, k)
        for slot in range(filled):
            similarity[out, slot] = chosen_scores[slot]
