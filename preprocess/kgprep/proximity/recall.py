"""How good bounded peers are: their exact similarities beside the best that a sample of subjects could have had."""

from collections.abc import Callable
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np
from numba import njit

from kgcore.hashing import hash_ids
from kgcore.ragged import Array, Ragged, group, spans
from kgprep.proximity.bounded import matches
from kgprep.proximity.contexts import Contexts
from kgprep.proximity.sets import row_of, row_sums, select
from kgprep.proximity.sketches import Marks

SAMPLE, TOP = 32, 10  # the sample fills the bits of one word
TASKS = 8


class Definition(NamedTuple):
    """Contexts by their parts: a subject's is the disjoint union, over its pieces, of a union of listed rows."""

    listed: Contexts
    members: Ragged  # sets of listed rows
    first_piece: Array  # [subjects + 1]
    piece_members: Array  # [pieces]; a row of `members`
    piece_kind: Array  # [pieces]; only pieces of one kind share elements

    @classmethod
    def of(cls, contexts: Contexts) -> "Definition":
        rows = np.arange(contexts.rows.size + 1)
        return cls.of_unions(contexts, Ragged(rows, rows[:-1].astype(np.int32)), contexts.row_of_subject)

    @classmethod
    def of_unions(cls, listed: Contexts, members: Ragged, row_of_subject: Array) -> "Definition":
        return cls(listed, members, np.arange(len(row_of_subject) + 1), row_of_subject, np.zeros_like(row_of_subject))

    def costs(self) -> Array:
        """The steps that listing each subject's context takes."""
        running = np.append(0, row_sums(self.members, self.listed.rows.lengths)[self.piece_members].cumsum())
        return np.diff(running[self.first_piece])


class Recall(NamedTuple):
    share: float
    among: float  # the share of subjects that the best were sought among; with less than all, `share` may be too high


def measure_recall(
    truth: Definition, marks: Marks, peers_of: Callable[[Array], Array], work: float, seed: int, pool: Executor
) -> Recall | None:
    """The best are sought among the stored peers and, by a scan of every sketch, as many others as `work` allows."""
    subjects = np.flatnonzero(marks.sizes[marks.row_of_subject])
    sample = subjects[np.argsort(hash_ids(subjects, seed))[:SAMPLE]]
    peers, costs = peers_of(sample), truth.costs()
    # Of the subjects that share a row, a few stand for all.
    twins = group(marks.row_of_subject[subjects], subjects, len(marks.sizes))
    twins = spans(twins.values, twins.offsets[:-1], np.minimum(twins.lengths, TOP + 1))
    scans = pool.map(lambda row: _likest(marks.marks, row), marks.row_of_subject[sample])
    places = np.minimum.reduce(list(scans))
    rivals = twins.take(np.argsort(places, kind="stable")).values
    affordable = int(np.searchsorted(costs[rivals].cumsum(), work))
    if affordable < min(len(rivals), 2 * TOP * SAMPLE):
        return None
    others = np.union1d(rivals[:affordable], np.append(peers[peers >= 0], sample))

    return Recall(round(held_share(truth, sample, peers, others, pool), 4), round(affordable / len(rivals), 6))


def held_share(truth: Definition, sample: Array, peers: Array, others: Array, pool: Executor) -> float:
    """The summed similarity of the sample's best stored `peers`, over that of its best among `others`."""
    similarity = exact_similarities(truth, sample, others, pool)
    similarity[others == sample[:, None]] = 0
    held = np.take_along_axis(similarity, np.searchsorted(others, peers), 1) * (peers >= 0)
    best, found = (np.sort(table, 1)[:, -min(TOP, peers.shape[1]) :].sum() for table in (similarity, held))
    return float(found / best) if best else 1.0


def exact_similarities(truth: Definition, sample: Array, others: Array, pool: Executor) -> Array:
    """[sample, others]; `others` ascends, and holds the sample."""
    pieces = spans(np.arange(len(truth.piece_kind)), truth.first_piece[others], np.diff(truth.first_piece)[others])
    owner, lane = pieces.owners(), np.full(len(others), -1)
    lane[np.searchsorted(others, sample)] = np.arange(len(sample))
    by_kind, rows, weights = group(truth.piece_kind[pieces.values], np.arange(len(owner)), 0), *truth.listed[:2]
    totals = np.zeros((len(others), SAMPLE + 1))  # the overlap with each of the sample, then the size
    for kind in np.flatnonzero(by_kind.lengths).tolist():
        owners, members = owner[by_kind.row(kind)], truth.piece_members[pieces.values[by_kind.row(kind)]]
        sampled, (used, position) = lane[owners] >= 0, np.unique(members, return_inverse=True)
        lanes = _lanes(select(truth.members, members[sampled]), lane[owners][sampled], rows, len(weights))
        tasks = [select(truth.members, part) for part in np.array_split(used, min(TASKS, len(used)))]
        found = pool.map(_overlaps, tasks, *([shared] * len(tasks) for shared in (rows, weights, lanes)))
        totals[owners] += np.concatenate(list(found))[position]
    shared, sizes = totals[:, : len(sample)].T, totals[:, -1]
    return shared / np.maximum(sizes[np.searchsorted(others, sample), None] + sizes - shared, 1)


def _likest(marks: Array, row: int) -> Array:
    """Each row's place when they are sorted by their likeness to one."""
    places = np.empty(len(marks), np.int32)
    places[np.argsort(_misses(marks, row), kind="stable")] = np.arange(len(marks))
    return places


@njit(cache=True, nogil=True)
def _misses(marks: Array, row: int) -> Array:
    misses = np.empty(len(marks), np.uint16)
    for other in range(len(marks)):
        misses[other] = marks.shape[1] - matches(marks[row], marks[other])
    return misses


@njit(cache=True, nogil=True)
def _lanes(members: Ragged, lane: Array, rows: Ragged, width: int) -> Array:
    """For each column, a bit for each subject of the sample that holds it."""
    lanes = np.zeros(width, np.uint32)
    for piece in range(len(lane)):
        for member in row_of(members, piece):
            for column in row_of(rows, member):
                lanes[column] |= np.uint32(1) << np.uint32(lane[piece])
    return lanes


@njit(cache=True, nogil=True)
def _overlaps(members: Ragged, rows: Ragged, weights: Array, lanes: Array) -> Array:
    totals, last = np.zeros((len(members.offsets) - 1, SAMPLE + 1)), np.zeros(len(weights), np.int32)
    by_byte = np.zeros((4, 256), np.int64)  # the weight under each pattern of eight lanes
    for piece in range(len(totals)):
        for member in row_of(members, piece):
            for column in row_of(rows, member):
                weight, bits = weights[column] * (last[column] != piece + 1), lanes[column]
                last[column] = piece + 1
                for byte in range(4):
                    by_byte[byte, np.uint8(bits >> np.uint32(8 * byte))] += weight
        totals[piece, SAMPLE] = by_byte[0].sum()
        for byte in range(4):
            for pattern in range(256):
                if by_byte[byte, pattern]:
                    for bit in range(8):
                        totals[piece, 8 * byte + bit] += (pattern >> bit & 1) * by_byte[byte, pattern]
                    by_byte[byte, pattern] = 0
    return totals
