"""The batches of an epoch. Their order depends only on the seed and the epoch."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kgcore.ragged import Array, Ragged
from kgtrain.graph import Graph
from kgtrain.hardware import to_device_together


class Ids(NamedTuple):
    """The columns of a batch that its step reads on the device."""

    heads: Tensor
    relations: Tensor
    row: Tensor
    tails: Tensor


class Batch(NamedTuple):
    pairs: Array  # [rows]; a row is one query, shared by up to `train.group` triples
    heads: Array  # [rows]
    relations: Array  # [rows]
    row: Array  # [triples]; each triple's row
    tails: Array  # [triples]
    rng: np.random.Generator  # for every draw of this step
    number: int  # within the epoch
    progress: float  # the share of training before this step
    sent: Ids | None = None  # ahead of the step

    def columns(self) -> list[Array]:
        return [getattr(self, name) for name in Ids._fields]

    def on(self, device: torch.device) -> Ids:
        return self.sent or Ids(*to_device_together(self.columns(), device))

    def triples_of(self, rows: slice) -> slice:
        return slice(*np.searchsorted(self.row, [rows.start, rows.stop]).tolist())

    def part(self, rows: slice) -> "Batch":
        triples = self.triples_of(rows)
        queries = {name: getattr(self, name)[rows] for name in ("pairs", "heads", "relations")}
        return self._replace(**queries, row=self.row[triples] - rows.start, tails=self.tails[triples], sent=None)


def steps_per_epoch(graph: Graph, batch: int) -> int:
    return -(-graph.edges // batch)


class Epoch:
    def __init__(self, graph: Graph, batch: int, group: int, seed: int, number: int) -> None:
        self.graph, self.seed = graph, [seed, number]
        rng = np.random.default_rng(self.seed)
        self.edges = rng.permutation(graph.edges)
        self.groups = np.arange(graph.edges)
        if group > 1:
            by_pair = np.sort(graph.edge_pair[self.edges].astype(np.int64) << 32 | np.arange(graph.edges))
            position = np.arange(graph.edges) - graph.anchors.offsets[graph.edge_pair]
            starts = np.append(np.flatnonzero(position % group == 0), graph.edges)
            shuffled = Ragged(starts, self.edges[by_pair & 0xFFFFFFFF]).take(rng.permutation(len(starts) - 1))
            self.edges, self.groups = shuffled.values, shuffled.owners()
        # Batches of equal size, so that no step is a small remainder.
        self.cuts = np.linspace(0, graph.edges, steps_per_epoch(graph, batch) + 1).round().astype(int)

    def batch(self, index: int, progress: float = 0.0) -> Batch:
        span = slice(self.cuts[index], self.cuts[index + 1])
        edges, row = self.edges[span], self.groups[span] - self.groups[span.start]
        graph, rng = self.graph, np.random.default_rng([*self.seed, index + 1])
        pairs, tails = graph.edge_pair[edges[np.diff(row, prepend=-1) > 0]], graph.anchors.values[edges]
        return Batch(pairs, graph.pair_entity[pairs], graph.pair_relation[pairs], row, tails, rng, index, progress)


def draw_negatives(graph: Graph, count: int, popular: float, rng: np.random.Generator) -> tuple[Array, Array]:
    """Distinct entities for a batch to share, and how many entities each stands for in a sum over all of them."""
    if count >= graph.entities:
        return np.arange(graph.entities), np.ones(graph.entities, np.float32)
    by_degree = round(popular * count)
    tails = graph.anchors.values[rng.integers(graph.edges, size=by_degree)]
    drawn = np.union1d(tails, rng.choice(graph.entities, count - by_degree, replace=False))
    missed = (1 - graph.degrees[drawn] / graph.edges) ** by_degree * (1 - (count - by_degree) / graph.entities)
    return drawn, (1 / (1 - missed)).astype(np.float32)
