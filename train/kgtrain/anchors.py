"""Drawing the anchors of queries from the training graph."""

import math

import numpy as np
from numba import njit

from kgcore.artifact import pair_key
from kgcore.hashing import hash_ids
from kgcore.ragged import Array
from kgtrain.graph import Graph


def draw_anchors(
    graph: Graph,
    heads: Array,
    relations: Array,
    count: int,
    seed: int,
    exclude: Array | None = None,
    other_relations: bool = False,
) -> Array:
    """[queries, count] tails of each query, or of its head's other relations; -1 in unused slots.

    A draw depends only on the query, the seed and the entity to `exclude`, never on the rest of the batch.
    """
    pairs = graph.artifact.find_pairs(heads, relations)
    own = np.stack([graph.anchors.offsets[np.maximum(pairs, 0)], graph.answer_counts(pairs)], 1)
    nothing = np.zeros_like(own)
    if other_relations:
        span, gap = np.stack([graph.neighbors.offsets[heads], graph.degrees[heads]], 1), own
    else:
        span, gap = own, nothing
    exclude = np.full(len(heads), -1) if exclude is None else exclude.astype(np.int64)
    lots = hash_ids(hash_ids(pair_key(heads, relations), seed) + exclude.astype(np.uint64), seed)
    return _draw(graph.anchors.values, span, gap, exclude, (lots >> np.uint64(1)).astype(np.int64), count)


@njit(cache=True, nogil=True)
def _draw(tails: Array, span: Array, gap: Array, exclude: Array, lots: Array, count: int) -> Array:
    """`span` and `gap` are [queries, 2] of start and length. A stride coprime to the size never repeats a place."""
    drawn = np.full((len(lots), count), -1, np.int32)
    for row in range(len(lots)):
        size = span[row, 1] - gap[row, 1]
        if size == 0:
            continue
        place, stride, filled = lots[row] % size, 1 + (lots[row] >> 32) % size, 0
        while math.gcd(stride, size) > 1:
            stride += 1
        for _ in range(size):
            at = span[row, 0] + place
            tail = tails[at + gap[row, 1] if at >= gap[row, 0] else at]
            if tail != exclude[row]:
                drawn[row, filled] = tail
                filled += 1
                if filled == count:
                    break
            place = (place + stride) % size
    return drawn
