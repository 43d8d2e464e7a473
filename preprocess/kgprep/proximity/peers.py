"""Each subject's nearest peers in one view: index the contexts, then search blocks of rows in parallel."""

from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np
from numba import njit

from kgcore.errors import KGError
from kgcore.hashing import hash_ids
from kgcore.ragged import Array, Ragged, group
from kgprep.proximity.contexts import Contexts
from kgprep.proximity.search import Index, search
from kgprep.proximity.sets import frequencies, row_of, row_sums, select, transpose

MAX_WORK = 2e13  # postings visited in one view; about an hour on two cores
BLOCKS = 64


class Peers(NamedTuple):
    peer: Array  # int32 [subjects, k], best first; -1 in unused slots
    similarity: Array  # float32 [subjects, k]; 0 in unused slots


def top_peers(contexts: Contexts, k: int, seed: int, pool: Executor) -> Peers:
    index = _index(contexts, seed)
    shape = len(contexts.row_of_subject), k
    peers = Peers(np.full(shape, -1, np.int32), np.zeros(shape, np.float32))
    cost = np.cumsum(index.work + k * index.subjects.lengths)
    cuts = np.unique([0, *np.searchsorted(cost, np.arange(1, BLOCKS) / BLOCKS * cost[-1]), len(cost)])
    list(pool.map(lambda start, stop: search(index, start, stop, *peers), cuts, cuts[1:]))
    return peers


def _index(contexts: Contexts, seed: int) -> Index:
    frequency = frequencies(contexts.rows, len(contexts.weights))
    work, sizes = row_sums(contexts.rows, frequency), row_sums(contexts.rows, contexts.weights)
    if (total := work.sum(dtype=np.float64)) > MAX_WORK or sizes.max() >= 2**31:
        raise KGError(
            f"exact peers need {total:.1e} steps on contexts of up to {sizes.max():,} elements; the limits are "
            f"{MAX_WORK:.0e} and 2^31. Lower --hops, or leave out the relations whose hubs have the most neighbours."
        )
    order = _similar_side_by_side(contexts.rows, frequency)
    rows = select(contexts.rows, order)
    position = np.empty_like(order)
    position[order] = np.arange(len(order))

    subjects = np.arange(len(contexts.row_of_subject), dtype=np.int32)
    ring = hash_ids(subjects, 2 * seed)
    by_ring = np.argsort(ring).astype(np.int32)
    members = group(position[contexts.row_of_subject[by_ring]], by_ring, rows.size)
    return Index(
        rows=rows,
        postings=transpose(rows, len(frequency)),
        weights=contexts.weights.astype(np.int32),
        sizes=sizes[order].astype(np.int32),
        work=work[order],
        subjects=members,
        ring=ring[members.values],
        origin=hash_ids(subjects, 2 * seed + 1),
    )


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
