"""Following relation paths from an entity.

kgprep measures a path's precision with the very function that kgtrain later predicts with. `follow` is plain Python
that each of them compiles with Numba, which this package does not import.
"""

from typing import NamedTuple

import numpy as np

from kgcore.ragged import Array, Ragged, offsets_of

MOST_HOPS = 3
MOST_WALKS = 1000  # a path that fans out further says little about any one end, and is not followed


class Edges(NamedTuple):
    """The training graph with inverses. One more entity, with no edges, stands for any outside the graph."""

    first_pair: Array  # int64 [entities + 2]; an entity's pairs, in order of relation
    pair_relation: Array  # int32 [pairs]
    offsets: Array  # int64 [pairs + 1]; a pair's tails, ascending
    tails: Array  # int32 [edges]

    @classmethod
    def of(cls, entities: int, pair_entity: Array, pair_relation: Array, anchors: Ragged) -> "Edges":
        return cls(offsets_of(np.bincount(pair_entity, minlength=entities + 1)), pair_relation, *anchors)


class Walks(NamedTuple):
    """One thread's room for `follow`, and its results."""

    bounds: Array  # int64 [paths + 1]; path i reaches ends[bounds[i]:bounds[i + 1]]
    ends: Array  # uint32
    chances: Array  # float32; that a random walk along the path stops at this end
    place: Array  # uint32 [entities]; where an entity may be among the ends. Stale values do no harm
    at: Array  # uint32 [hops + 1, walks]; each walk's entity after so many hops,
    before: Array  # the one before that,
    chance: Array  # and its chance so far

    @classmethod
    def for_paths(cls, paths: int, edges: Edges) -> "Walks":
        room, trail = paths * MOST_WALKS + 1, (MOST_HOPS + 1, MOST_WALKS)
        return cls(
            np.zeros(paths + 1, np.int64),
            np.zeros(room, np.uint32),
            np.zeros(room, np.float32),
            np.zeros(len(edges.first_pair), np.uint32),
            np.zeros(trail, np.uint32),
            np.zeros(trail, np.uint32),
            np.zeros(trail, np.float32),
        )


def follow(edges: Edges, head: int, steps: Array, walks: Walks) -> int:
    """Find the distinct ends of each path from `head`, and return the work done.

    `steps` is [paths, 3] of relations, -1 after a path's last; sorted paths share the work of a common start.
    A walk never visits an entity twice. So one of two or more hops cannot use an edge between its own ends: neither
    the edge that it predicts, nor any other direct link.
    """
    first_pair, pair_relation, offsets, tails = edges
    bounds, ends, chances, place, at, before, chance = walks
    count = np.ones(MOST_HOPS + 1, np.int64)
    at[0, 0], before[0, 0], chance[0, 0] = head, head, 1.0
    work = end = 0
    for path in range(len(steps)):
        hop = 0
        while path and hop < MOST_HOPS and steps[path, hop] >= 0 and steps[path, hop] == steps[path - 1, hop]:
            hop += 1
        while hop < MOST_HOPS and steps[path, hop] >= 0:
            relation, found = steps[path, hop], 0
            for walk in range(count[hop]):
                entity, previous = at[hop, walk], before[hop, walk]
                pair, span = first_pair[entity], first_pair[entity + 1] - first_pair[entity]
                while span > 1:
                    pair += (span >> 1) * (pair_relation[np.uint64(pair + (span >> 1))] <= relation)
                    span -= span >> 1
                if span == 0 or pair_relation[pair] != relation:
                    continue
                size = offsets[pair + 1] - offsets[pair]
                if found + size > MOST_WALKS:
                    found = 0
                    break
                share = chance[hop, walk] / np.float32(size)
                for edge in range(offsets[pair], offsets[pair + 1]):
                    tail, slot = tails[np.uint64(edge)], np.uint64(found)
                    at[hop + 1, slot], before[hop + 1, slot], chance[hop + 1, slot] = tail, entity, share
                    found += (tail != head) & (tail != entity) & (tail != previous)
            work += 1 + count[hop] + found
            hop += 1
            count[hop] = found
        start = end
        for walk in range(count[hop]):
            entity = at[hop, walk]
            if start <= place[entity] < end and ends[place[entity]] == entity:
                chances[place[entity]] += chance[hop, walk]
            else:
                place[entity], ends[end], chances[end] = end, entity, chance[hop, walk]
                end += 1
        bounds[path + 1] = end
    return work
