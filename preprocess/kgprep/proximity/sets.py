"""Kernels over families of integer sets, each family stored as one `Ragged`."""

import numpy as np
from numba import njit

from kgcore.hashing import hash_ids
from kgcore.ragged import Array, Ragged


@njit(cache=True, nogil=True)
def row_of(sets: Ragged, index: int) -> Array:
    # Unsigned values spare every indexed access Numba's check for a negative index.
    return sets.values[sets.offsets[index] : sets.offsets[index + 1]].view(np.uint32)


@njit(cache=True, nogil=True)
def select(sets: Ragged, rows: Array) -> Ragged:
    offsets = np.zeros(len(rows) + 1, np.int64)
    for at, row in enumerate(rows):
        offsets[at + 1] = offsets[at] + len(row_of(sets, row))
    values = np.empty(offsets[-1], np.int32)
    for at, row in enumerate(rows):
        source, target = row_of(sets, row), values[offsets[at] : offsets[at + 1]]
        for position in range(len(source)):
            target[position] = source[position]
    return Ragged(offsets, values)


@njit(cache=True, nogil=True)
def frequencies(sets: Ragged, width: int) -> Array:
    counts = np.zeros(width, np.int64)  # np.bincount would first copy the values to int64
    for value in sets.values.view(np.uint32):
        counts[value] += 1
    return counts


@njit(cache=True, nogil=True)
def transpose(sets: Ragged, width: int) -> Ragged:
    """For each value below `width`, the rows that hold it, ascending."""
    offsets = np.zeros(width + 1, np.int64)
    offsets[1:] = np.cumsum(frequencies(sets, width))
    cursor = offsets[:-1].astype(np.uint64)
    values = np.empty(len(sets.values), np.int32)
    for row in range(len(sets.offsets) - 1):
        for value in row_of(sets, row):
            values[cursor[value]] = row
            cursor[value] += np.uint64(1)
    return Ragged(offsets, values)


@njit(cache=True, nogil=True)
def row_sums(sets: Ragged, weights: Array) -> Array:
    sums = np.zeros(len(sets.offsets) - 1, weights.dtype)
    for row in range(len(sums)):
        total = sums[row]
        for value in row_of(sets, row):
            total += weights[value]
        sums[row] = total
    return sums


@njit(cache=True, nogil=True)
def unions(members: Ragged, sets: Ragged, width: int, capacity: int) -> Ragged:
    """Row i is the union of the `sets` that row i of `members` names. It stops short of the last row when full."""
    offsets = np.zeros(len(members.offsets), np.int64)
    values = np.empty(capacity + width + 1, np.int32)  # pages that are never written cost no memory
    last_row = np.full(width, -1, np.int32)
    end = 0
    for row in range(len(offsets) - 1):
        for member in row_of(members, row):
            for value in row_of(sets, member):
                values[end] = value
                end += last_row[value] != row
                last_row[value] = row
        if end > capacity:
            return Ragged(offsets[: row + 1], values[: offsets[row]])
        offsets[row + 1] = end
    return Ragged(offsets, values[:end])


def distinct(sets: Ragged, width: int) -> tuple[Ragged, Array]:
    """The distinct sets in order of first appearance, and each row's position among them."""
    first, position = _classify(sets, row_sums(sets, hash_ids(np.arange(width), 0)), width)
    return (sets if len(first) == sets.size else select(sets, first)), position


@njit(cache=True, nogil=True)
def _classify(sets: Ragged, hashes: Array, width: int) -> tuple[Array, Array]:
    slots = np.full(2 * len(hashes) + 1, -1, np.int32)  # an open-addressed table of classes
    first, position = np.empty(len(hashes), np.int64), np.empty(len(hashes), np.int32)
    last_row = np.full(width, -1, np.int32)
    classes = 0
    for row in range(len(hashes)):
        slot = np.int64(hashes[row] >> np.uint64(1)) % len(slots)
        while slots[slot] >= 0:
            other = first[slots[slot]]
            # An equal hash is only a hint.
            if hashes[other] == hashes[row] and _same(row_of(sets, row), row_of(sets, other), last_row, row):
                break
            slot = (slot + 1) % len(slots)
        if slots[slot] < 0:
            slots[slot], first[classes] = classes, row
            classes += 1
        position[row] = slots[slot]
    return first[:classes], position


@njit(cache=True, nogil=True)
def _same(one: Array, other: Array, last_row: Array, row: int) -> bool:
    for value in one:
        last_row[value] = row
    shared = 0
    for value in other:
        shared += last_row[value] == row
    return shared == len(one) == len(other)
