"""Factorisation models. A score is the dot product of the query and the tail."""

from collections.abc import Callable

import torch
from torch import Tensor

from kgcore.ragged import Array
from kgtrain.backbones.structural import Structural, StructuralStep, complex_product
from kgtrain.backbones.table import Table
from kgtrain.graph import Graph
from kgtrain.settings.config import Config

FIRST_SCALE = 1e-3


class Bilinear(Structural):
    family = "bilinear"

    def __init__(self, config: Config, graph: Graph) -> None:
        super().__init__(config, graph)
        self.width = self.parts * config.dim
        self.entity = Table("entities", self._small(graph.entities), config.loss.kind == "softmax")
        self.relation = Table("relations", self._small(graph.relations), config.relation_prediction.weight > 0)

    def _small(self, rows: int) -> Tensor:
        return torch.randn(rows, self.width).mul_(FIRST_SCALE)

    def query(self, head: Tensor, relation: Tensor) -> Tensor:
        return head * relation

    def relation_query(self, head: Tensor, tail: Tensor) -> Tensor:
        """The vector whose dot product with a relation is the triple's score."""
        return head * tail

    def relation_logits(self, step: StructuralStep) -> tuple[Tensor, Tensor]:
        logits = self.relation_query(step.head.index_select(0, step.row), step.tail) @ self.relation.weight.T
        return logits, step.relation_ids[step.row]


class DistMult(Bilinear):
    """Σ h·r·t"""


class CP(Bilinear):
    """Σ h·r·t′, with separate tables for heads and tails."""

    def __init__(self, config: Config, graph: Graph) -> None:
        super().__init__(config, graph)
        self.head = Table("entities", self._small(graph.entities))

    @property
    def head_table(self) -> Table:
        return self.head

    def other_entity_tables(self) -> list[Callable[[Array], Tensor]]:
        return [self.head]


class ComplEx(Bilinear):
    """Re Σ h·r·conj(t)"""

    parts = 2

    def query(self, head: Tensor, relation: Tensor) -> Tensor:
        return complex_product(head, relation)

    def relation_query(self, head: Tensor, tail: Tensor) -> Tensor:
        return complex_product(head, tail, conjugate_a=True)
