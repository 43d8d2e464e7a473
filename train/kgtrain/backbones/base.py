"""The interface that terms, the loop and the ranker are written against."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
from torch import Tensor, nn

from kgcore.ragged import Array
from kgtrain.batches import Batch
from kgtrain.graph import Graph
from kgtrain.hardware import to_device
from kgtrain.settings.config import Config
from kgtrain.tensor_files import Weights

Family = Literal["bilinear", "distance", "text", "graph"]


def blend(first: Weights, high: Weights, gamma: float) -> Weights:
    """SaCa Eq. 12."""
    return {name: torch.lerp(high[name], own, gamma) if own.is_floating_point() else own for name, own in first.items()}


@dataclass
class Step:
    """One batch as the backbone encoded it. Terms reuse these vectors."""

    batch: Batch
    loss: Tensor  # the backbone's own
    row: Tensor  # [triples]
    query: Tensor  # [rows, query width]
    tail: Tensor  # [triples, width]


class Backbone(nn.Module):
    """Ids are NumPy arrays. `hide` names, for each id, an entity that must not show in its input, or -1."""

    family: ClassVar[Family]
    width: int  # of an entity vector

    def __init__(self, config: Config, graph: Graph) -> None:
        super().__init__()
        self.config, self.graph = config, graph
        self.memo: dict[str, Tensor] = {}  # what is costly to work out and never learned; a run stores it

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def tensor(self, array: Array) -> Tensor:
        return to_device(array, self.device)

    def entities(self, ids: Array, hide: Array | None = None) -> Tensor:
        """[ids, width]: the entities as candidate answers."""
        raise NotImplementedError

    def all_entities(self) -> Tensor:
        raise NotImplementedError

    def all_relations(self) -> Tensor:
        raise NotImplementedError

    def queries(self, heads: Array, relations: Array, hide: Array | None = None) -> Tensor:
        raise NotImplementedError

    def step(self, batch: Batch) -> Step:
        raise NotImplementedError

    def compile_step(self) -> None:
        """Hand torch.compile the parts of a step that are made of many small kernels."""

    def fuse(self, first: Weights, high: Weights, gamma: float) -> None:
        """Become γ·first + (1 − γ)·high."""
        self.load_state_dict(blend(first, high, gamma))

    def score(self, queries: Tensor, candidates: Tensor) -> Tensor:
        """[queries, candidates]; higher is better."""
        return queries @ candidates.T

    def score_pairs(self, queries: Tensor, tails: Tensor) -> Tensor:
        """[...]: each query against its own tail."""
        return (queries * tails).sum(-1)

    def sharpness(self) -> float:
        """The factor that makes scores logits."""
        return 1.0

    def logits(self, queries: Tensor, candidates: Tensor) -> Tensor:
        """Scores for a contrastive loss in which candidate i answers query i."""
        return self.score(queries, candidates)

    def toward(self, queries: Tensor, vectors: Tensor, share: Tensor) -> Tensor:
        """Each query, moved by `share` of the way to one that would match its entity vector best."""
        return queries + share * (vectors - queries)

    def other_entity_tables(self) -> list[Callable[[Array], Tensor]]:
        """Lookups of any entity vectors besides `entities`."""
        return []
