"""Factorisation models. A score is the dot product of the query and the tail."""

from collections.abc import Callable

import torch
from torch import Tensor

from kgcore.ragged import Array
from kgtrain.backbones.structural import Structural, StructuralStep, Table, complex_product
from kgtrain.graph import Graph
from kgtrain.settings.config import Config

FIRST_SCALE = 1e-3


class Bilinear(Structural):
    family = "bilinear"

    def __init__(self, config: Config, graph: Graph) -> None:
        super().__init__(config, graph)
        self.width = self.parts * config.dim
        self.entity = Table("entities", torch.randn(graph.entities, self.width).mul_(FIRST_SCALE))
        self.relation = Table("relations", torch.randn(graph.relations, self.width).mul_(FIRST_SCALE))

    def query(self, head: Tensor, relation: Tensor) -> Tensor:
        return head * relation

    def relation_query(self, head: Tensor, tail: Tensor) -> Tensor:
        """The vector whose dot product with a relation is the triple's score."""
        return head * tail

    def relation_logits(self, step: StructuralStep) -> tuple[Tensor, Tensor]:
        logits = self.relation_query(step.head.index_select(0, step.row), step.tail) @ self.relation.weight.T
        return logits, self.tensor(step.batch.relations[step.batch.row])


class DistMult(Bilinear):
    """Σ h·r·t"""


class CP(Bilinear):
    """Σ h·r·t′, with separate tables for heads and tails."""

    def __init__(self, config: Config, graph: Graph) -> None:
        super().__init__(config, graph)
        self.head = Table("entities", torch.randn(graph.entities, self.width).mul_(FIRST_SCALE))

    def head_rows(self, ids: Array) -> Tensor:
        return self.head(ids)

    def other_entity_tables(self) -> list[Callable[[Array], Tensor]]:
        return [self.head]


class ComplEx(Bilinear):
    """Re Σ h·r·conj(t)"""

    parts = 2

    def query(self, head: Tensor, relation: Tensor) -> Tensor:
        return complex_product(head, relation)

    def relation_query(self, head: Tensor, tail: Tensor) -> Tensor:
        return complex_product(head, tail, conjugate_a=True)
