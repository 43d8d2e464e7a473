"""InsKGC's hard negatives: a few wrong tails per triple, which every row of the batch shares."""

from collections.abc import Callable

import numpy as np
import torch

from kgcore.ragged import Array
from kgtrain.batches import Batch
from kgtrain.graph import Graph
from kgtrain.scorer import Scorer, chunks
from kgtrain.settings.config import TextConfig

POOL_SIZE = 30


def hard_negative_sampler(config: TextConfig, graph: Graph, teacher: Scorer | None) -> Callable[[Batch], Array]:
    """A draw may be a training answer; the loss masks it like any other false negative."""
    count = config.hard_negatives
    if config.hard_pool == "two-hop":
        return lambda batch: two_hops_away(graph, np.repeat(batch.tails, count), batch.rng)
    assert teacher is not None
    pool = mine(config.hard_pool, graph, teacher)

    def draw(batch: Batch) -> Array:
        rows = np.repeat(batch.tails if config.hard_pool == "nearest" else batch.pairs, count)
        return pool[rows, batch.rng.integers(pool.shape[1], size=len(rows))]

    return draw


def two_hops_away(graph: Graph, starts: Array, rng: np.random.Generator) -> Array:
    """The end of a random walk of two hops, or of one if the second turns back."""

    def hop(entities: Array) -> Array:
        return graph.neighbors.values[graph.neighbors.offsets[entities] + rng.integers(graph.degrees[entities])]

    near = hop(starts)
    far = hop(near)
    return np.where(far == starts, near, far)


@torch.no_grad()
def mine(kind: str, graph: Graph, teacher: Scorer) -> Array:
    """The teacher's best wrong tails of each pair, or for "nearest", the entities nearest to each entity."""
    size = min(POOL_SIZE, graph.entities - 1)
    heads = graph.pair_entity
    if kind != "answers":
        nearest = teacher.nearest(np.arange(graph.entities), size)[0]
        if kind == "nearest":
            return nearest
        heads = nearest[heads, 0]
    pools = []
    for rows in chunks(len(heads), graph.entities):
        answers = graph.anchors.take(np.arange(rows.start, rows.stop))
        pools.append(teacher.best(heads[rows], graph.pair_relation[rows], size, hidden=answers)[0])
    return np.concatenate(pools)
