"""Reading the mapped graph from inside a kernel."""

from typing import NamedTuple

import numpy as np
from numba import njit

from kgcore.artifact import Artifact
from kgcore.paths import Edges
from kgcore.ragged import Array
from kgcore.schema import View


class PeerTable(NamedTuple):
    peer: tuple[Array, ...]  # each part is [subjects, slots]
    similarity: tuple[Array, ...]

    @classmethod
    def of(cls, artifact: Artifact, view: View) -> "PeerTable":
        parts, slots = artifact.parts[f"peers_{view}"], artifact.peer_slots(view)
        return cls(*(tuple(part[column].reshape(-1, slots) for part in parts) for column in cls._fields))


@njit(cache=True, nogil=True, inline="always")
def peers_of(table: PeerTable, subject: int) -> tuple[Array, Array]:
    """Best first; unused slots have similarity 0."""
    part, row = divmod(np.int64(subject), len(table.peer[0]))
    return table.peer[part][row], table.similarity[part][row]


@njit(cache=True, nogil=True, inline="always")
def find_pair(edges: Edges, entity: int, relation: int) -> int:
    first, end = edges.first_pair[entity], edges.first_pair[entity + 1]
    while end - first > 1:
        middle = (first + end) >> 1
        first, end = (middle, end) if edges.pair_relation[middle] <= relation else (first, middle)
    return first if first < end and edges.pair_relation[first] == relation else -1


@njit(cache=True, nogil=True, inline="always")
def count_tails(edges: Edges, pair: int) -> int:
    return edges.offsets[pair + 1] - edges.offsets[pair] if pair >= 0 else 0


@njit(cache=True, nogil=True, inline="always")
def tails_of(edges: Edges, pair: int) -> Array:
    first = edges.offsets[max(pair, 0)]
    return edges.tails[first : first + count_tails(edges, pair)]


@njit(cache=True, nogil=True, inline="always")
def neighbors_of(edges: Edges, entity: int) -> Array:
    return edges.tails[edges.offsets[edges.first_pair[entity]] : edges.offsets[edges.first_pair[entity + 1]]]


@njit(cache=True, nogil=True, inline="always")
def holds(ascending: Array, wanted: int) -> bool:
    first, end = 0, len(ascending)
    while end - first > 1:
        middle = (first + end) >> 1
        first, end = (middle, end) if ascending[middle] <= wanted else (first, middle)
    return first < end and ascending[first] == wanted
