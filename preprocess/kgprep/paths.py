"""For each relation, the relation paths that predict it, with their precision on a seeded sample of its heads."""

from concurrent.futures import Executor

import numpy as np
from numba import njit

from kgcore import paths
from kgcore.hashing import hash_ids
from kgcore.paths import MOST_HOPS, MOST_WALKS, Edges, Walks
from kgcore.ragged import Array, group
from kgcore.schema import NUMERIC_TABLES
from kgprep.graph import InverseGraph

# Steps for the whole graph. Relations share them by the square root of their size.
PROPOSING_WORK, MEASURING_WORK = 1e8, 4e8
MOST_FOR_ONE_RELATION = 0.05  # of either
MOST_PROPOSED, MOST_KEPT = 400, 150  # paths of one relation
FIRST_EDGES, SECOND_EDGES, LAST_EDGES = 24, 48, 2000  # tried at each hop between the ends of a sampled triple
MOST_FINDS = 2**18

follow = njit(cache=True, nogil=True)(paths.follow)


def predictive_paths(graph: InverseGraph, seed: int, pool: Executor) -> dict[str, Array]:
    """The columns of the paths table, sorted by relation and then by path."""
    edges = graph.edges()
    edge_pair = graph.anchors.owners().astype(np.int32)
    pairs_of = group(graph.pair_relation, np.arange(len(graph.pair_relation), dtype=np.int32), 0)
    roots = np.sqrt(np.bincount(graph.pair_relation, graph.anchors.lengths))
    shares = np.minimum(roots / roots.sum(), MOST_FOR_ONE_RELATION)

    def of_relation(relation: int) -> Array:
        pairs = pairs_of.row(relation)
        pairs = pairs[np.argsort(hash_ids(pairs, seed))]
        heads, share = graph.pair_entity[pairs], shares[relation]
        found, weights = _between_ends(edges, edge_pair, pairs, heads, share * PROPOSING_WORK)
        steps = _likeliest(found, weights, relation)
        # From the other end of the sample, so that where it is large a path is not measured on what suggested it.
        sample = pairs[::-1].copy(), heads[::-1].copy()
        reached, hits = _measure(edges, *sample, steps, Walks.for_paths(len(steps), edges), share * MEASURING_WORK)
        worth = hits**1.5 / (reached + 5)
        kept = np.sort(np.argsort(-worth, kind="stable")[: min(MOST_KEPT, np.count_nonzero(worth))])
        return np.column_stack([np.full(len(kept), relation), steps[kept], reached[kept], hits[kept]])

    rows = np.concatenate(list(pool.map(of_relation, range(pairs_of.size))))
    return dict(zip(NUMERIC_TABLES["paths"], rows.T))


def _likeliest(found: Array, weights: Array, relation: int) -> Array:
    """The distinct paths with the most weight, sorted. A relation is no evidence for itself."""
    order = np.lexsort(found.T[::-1])
    found, weights = found[order], weights[order]
    starts = np.flatnonzero(np.diff(found, axis=0, prepend=-2).any(1))
    found, weights = found[starts], np.add.reduceat(weights, starts)
    others = np.flatnonzero((found[:, 0] != relation) | (found[:, 1] >= 0))
    return found[np.sort(others[np.argsort(-weights[others], kind="stable")[:MOST_PROPOSED]])]


@njit(cache=True, nogil=True)
def _between_ends(edges: Edges, edge_pair: Array, pairs: Array, heads: Array, work: float) -> tuple[Array, Array]:
    """Paths that join the ends of one triple of each pair, weighted by how narrowly they lead to its tail."""
    first_pair, pair_relation, offsets, tails = edges
    found, weights, size = np.empty((MOST_FINDS, MOST_HOPS), np.int32), np.empty(MOST_FINDS), 0
    into_tail = np.zeros(len(first_pair), np.int32)  # an edge from the tail to each entity, plus one

    def spread(entity: int, most: int, turn: int) -> range:
        first, end = offsets[first_pair[entity]], offsets[first_pair[entity + 1]]
        stride = (end - first - 1) // most + 1
        return range(first + turn % stride, end, stride)

    def fan_out(edge: int) -> int:
        return offsets[edge_pair[edge] + 1] - offsets[edge_pair[edge]]

    def note(row: int, first: int, second: int, third: int, weight: float) -> int:
        found[row, 0], found[row, 1], found[row, 2], weights[row] = first, second, third, weight
        return min(row + 1, MOST_FINDS - 1)

    def last_hop(entity: int) -> int:
        return pair_relation[edge_pair[into_tail[entity] - 1]] ^ 1

    for turn in range(4 * len(pairs)):
        if work < 0:
            break
        pair, head = pairs[turn % len(pairs)], heads[turn % len(pairs)]
        answers = offsets[pair + 1] - offsets[pair]
        if turn // len(pairs) >= answers:
            continue
        tail = tails[offsets[pair] + (pair + turn // len(pairs)) % answers]
        for edge in spread(tail, LAST_EDGES, turn):
            if into_tail[tails[edge]] == 0 or (turn + edge) % 2:  # of parallel edges, now one and now another
                into_tail[tails[edge]] = edge + 1
            if tails[edge] == head != tail:
                size = note(size, pair_relation[edge_pair[edge]] ^ 1, -1, -1, 4.0)
            work -= 1
        into_tail[tail] = 0
        for one in spread(head, FIRST_EDGES, turn):
            a, first = tails[one], pair_relation[edge_pair[one]]
            if a in (head, tail) or head == tail or fan_out(one) > MOST_WALKS:
                continue
            if into_tail[a]:
                size = note(size, first, last_hop(a), -1, 2 / np.sqrt(fan_out(one)))
            for two in spread(a, SECOND_EDGES, turn):
                b = tails[two]
                work -= 1
                if into_tail[b] and b != head and b != a:
                    walks = fan_out(one) * fan_out(two)
                    if walks <= MOST_WALKS:
                        size = note(size, first, pair_relation[edge_pair[two]], last_hop(b), 1 / np.sqrt(walks))
                        work -= 20  # for sorting it
        for edge in spread(tail, LAST_EDGES, turn):
            into_tail[tails[edge]] = 0
    return found[:size], weights[:size]


@njit(cache=True, nogil=True)
def _measure(edges: Edges, pairs: Array, heads: Array, steps: Array, walks: Walks, work: float) -> tuple[Array, Array]:
    """How many ends each path reaches from these heads, and how many of them are answers."""
    reached, hits = np.zeros(len(steps), np.int64), np.zeros(len(steps), np.int64)
    answered_by = np.zeros(len(edges.first_pair), np.int32)  # the last pair, plus one, that each entity answered
    for pair, head in zip(pairs, heads):
        if work < 0:
            break
        work -= follow(edges, head, steps, walks)
        for answer in edges.tails[edges.offsets[pair] : edges.offsets[pair + 1]]:
            answered_by[answer] = pair + 1
        for path in range(len(steps)):
            reached[path] += walks.bounds[path + 1] - walks.bounds[path]
            for end in range(walks.bounds[path], walks.bounds[path + 1]):
                hits[path] += answered_by[walks.ends[end]] == pair + 1
    return reached, hits
