"""SimKGC's graph re-ranking: a bonus for every entity within a few training hops of the head."""

import numpy as np
from numba import njit
from torch import Tensor

from kgcore.ragged import Array, Ragged
from kgtrain.backbones.base import Backbone
from kgtrain.settings.config import Config
from kgtrain.terms.base import Term

WEIGHTS = (0.0, 0.025, 0.05, 0.1, 0.2)
MOST_NEARBY = 100_000  # a larger neighbourhood says nothing, and gets no bonus


class Nearby(Term):
    def __init__(self, backbone: Backbone) -> None:
        super().__init__(backbone)
        fixed = backbone.config.text.rerank_weight
        self.signal_weights = WEIGHTS if fixed is None else (fixed,)

    @staticmethod
    def is_on(config: Config) -> bool:
        return config.text.rerank_hops > 0

    def signal(self, backbone: Backbone, heads: Array, relations: Array, queries: Tensor, entities: Tensor) -> Tensor:
        if len(entities) < backbone.graph.entities:  # an inductive split, whose entities have no training neighbours
            return entities.new_zeros(len(heads), len(entities))
        within = within_hops(backbone.graph.neighbors, heads.astype(np.int64), backbone.config.text.rerank_hops)
        return backbone.tensor(within[:, :-1]).float()


@njit(cache=True, nogil=True)
def within_hops(neighbors: Ragged, starts: Array, hops: int) -> Array:
    """[starts, entities], by breadth-first search. A start is within reach of itself."""
    reached = np.zeros((len(starts), len(neighbors.offsets) - 1), np.bool_)
    queue = np.empty(reached.shape[1], np.int64)
    for row, start in enumerate(starts):
        queue[0], reached[row, start] = start, True
        first, end = 0, 1
        for _ in range(hops):
            frontier, first = queue[first:end], end
            for entity in frontier:
                for neighbor in neighbors.values[neighbors.offsets[entity] : neighbors.offsets[entity + 1]]:
                    if not reached[row, neighbor]:
                        queue[end], reached[row, neighbor] = neighbor, True
                        end += 1
            if end > MOST_NEARBY:
                reached[row] = False
                break
    return reached
