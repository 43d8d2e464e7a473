"""Rows of unequal length, as two flat arrays."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


class Ragged(NamedTuple):
    offsets: Array  # int64 [rows + 1]; row i is values[offsets[i]:offsets[i + 1]]
    values: Array  # int32 [offsets[-1]]

    @property
    def size(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> Array:
        return np.diff(self.offsets)

    def row(self, index: int) -> Array:
        return self.values[self.offsets[index] : self.offsets[index + 1]]

    def owners(self) -> Array:
        """The row of each value."""
        return np.repeat(np.arange(self.size), self.lengths)

    def take(self, rows: Array) -> "Ragged":
        starts = self.offsets[rows]
        return spans(self.values, starts, self.offsets[rows + 1] - starts)


def offsets_of(lengths: Array) -> Array:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def spans(values: Array, starts: Array, lengths: Array) -> Ragged:
    """Row i is values[starts[i]:starts[i] + lengths[i]]."""
    offsets = offsets_of(lengths)
    return Ragged(offsets, values[np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)])


def group(owners: Array, values: Array, rows: int) -> Ragged:
    """Row i holds the values whose owner is i, in their given order."""
    return Ragged(offsets_of(np.bincount(owners, minlength=rows)), values[np.argsort(owners, kind="stable")])


def sorted_distinct(keys: Array) -> Array:
    """Of one key or more. `np.unique` is many times slower."""
    keys = np.sort(keys)
    return keys[np.append(True, keys[1:] != keys[:-1])]


def find_sorted(keys: Array, wanted: Array) -> Array:
    """The position of each wanted key among the sorted keys, or -1."""
    if not len(keys):
        return np.full(len(wanted), -1)
    at = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
    return np.where(keys[at] == wanted, at, -1)
