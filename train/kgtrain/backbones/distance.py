"""Distance models. A score is the margin γ less the distance from the query to the tail."""

import math
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kgtrain.backbones.structural import Structural, StructuralStep, complex_product
from kgtrain.backbones.table import Table
from kgtrain.distances import all_pairs, paired
from kgtrain.graph import Graph
from kgtrain.hardware import full_precision
from kgtrain.settings.config import Config


class Distance(Structural):
    family = "distance"
    entity_blocks: ClassVar[int] = 1  # stored reals per coordinate
    relation_blocks: ClassVar[int] = 1

    def __init__(self, config: Config, graph: Graph) -> None:
        super().__init__(config, graph)
        self.dim, self.width = config.dim, self.entity_blocks * config.dim
        self.rho = (config.loss.margin + 2) / config.dim
        self.entity = Table(
            "entities", self._uniform(graph.entities, self.entity_blocks), config.loss.kind == "softmax"
        )
        self.relation = Table("relations", self._uniform(graph.relations, self.relation_blocks))

    def _uniform(self, rows: int, blocks: int) -> Tensor:
        return torch.empty(rows, blocks * self.dim).uniform_(-self.rho, self.rho)

    def rotation(self, stored: Tensor) -> Tensor:
        """Unit complex numbers. An angle is stored times ρ / π, so that it learns as fast as the other weights."""
        angle = stored * (math.pi / self.rho)
        return torch.cat([angle.cos(), angle.sin()], -1)

    def distance(self, queries: Tensor, tails: Tensor, every_pair: bool) -> Tensor:
        return (all_pairs if every_pair else paired)(queries, tails, parts=self.parts)

    def compile_step(self) -> None:
        self.score = torch.compiler.disable(self.score)  # type: ignore[method-assign]  # it has its own kernels
        super().compile_step()

    def score(self, queries: Tensor, candidates: Tensor) -> Tensor:
        return self.config.loss.margin - self.distance(queries, candidates, every_pair=True)

    def score_pairs(self, queries: Tensor, tails: Tensor) -> Tensor:
        return self.config.loss.margin - self.distance(queries, tails, every_pair=False)


class TransE(Distance):
    """‖h + r − t‖₁"""

    def query(self, head: Tensor, relation: Tensor) -> Tensor:
        return head + relation


class RotatE(Distance):
    """Σ |h·exp(iθ) − t|"""

    parts = entity_blocks = 2

    def query(self, head: Tensor, relation: Tensor) -> Tensor:
        return complex_product(head, self.rotation(relation))

    def factors(self, step: StructuralStep) -> tuple[list[Tensor], list[Tensor]]:
        return [step.head], [step.tail]


class PairRE(Distance):
    """‖ĥ∘p − t̂∘q‖₁. A query holds ĥ∘p, then q."""

    relation_blocks = 2

    def __init__(self, config: Config, graph: Graph) -> None:
        super().__init__(config, graph)
        # Unlike the authors' code: against unit vectors, this makes the first distances about γ, as in TransE.
        self.relation.weight.data.mul_(math.sqrt(self.dim))

    def embed(self, rows: Tensor) -> Tensor:
        return F.normalize(rows, dim=-1)

    def query(self, head: Tensor, relation: Tensor) -> Tensor:
        p, q = relation.chunk(2, -1)
        return torch.cat([self.embed(head) * p, q], -1)

    def distance(self, queries: Tensor, tails: Tensor, every_pair: bool) -> Tensor:
        point, scale = queries.chunk(2, -1)
        return (all_pairs if every_pair else paired)(point, tails, scale)

    def toward(self, queries: Tensor, vectors: Tensor, share: Tensor) -> Tensor:
        point, scale = queries.chunk(2, -1)
        return torch.cat([super().toward(point, vectors * scale, share), scale], -1)

    def factors(self, step: StructuralStep) -> tuple[list[Tensor], list[Tensor]]:
        return [step.relation], []


class HAKE(Distance):
    """w_m·‖m_h∘(u + b) − m_t∘(1 − b)‖₂ + w_p·Σ |sin((φ_h + θ − φ_t) / 2)|

    |sin(Δ / 2)| is half the chord between two points on the unit circle, so RotatE's kernel serves for phases.
    An entity vector holds m, then exp(iφ). A query holds m_h∘(u + b), exp(i(φ_h + θ)), then 1 − b.
    """

    entity_blocks, relation_blocks = 2, 3

    def __init__(self, config: Config, graph: Graph) -> None:
        super().__init__(config, graph)
        self.width = 3 * self.dim
        _, u, b = self.relation.weight.data.chunk(3, -1)
        u.fill_(1)
        b.zero_()
        self.weights = nn.Parameter(torch.tensor([config.loss.modulus_weight, config.loss.phase_weight * self.rho]))

    def embed(self, rows: Tensor) -> Tensor:
        modulus, phase = rows.chunk(2, -1)
        return torch.cat([modulus, self.rotation(phase)], -1)

    def query(self, head: Tensor, relation: Tensor) -> Tensor:
        (modulus, phase), (theta, u, b) = head.chunk(2, -1), relation.chunk(3, -1)
        b = torch.maximum(b.clamp(max=1), -u.abs())
        return torch.cat([modulus * (u.abs() + b), self.rotation(phase + theta), 1 - b], -1)

    def distance(self, queries: Tensor, tails: Tensor, every_pair: bool) -> Tensor:
        point, phase, scale = queries.split([self.dim, 2 * self.dim, self.dim], -1)
        modulus, tail_phase = tails.split([self.dim, 2 * self.dim], -1)
        if every_pair:
            with full_precision(queries.device):  # the expansion cancels, so it needs float32
                cross = torch.cat([-2 * point * scale, scale * scale], -1) @ torch.cat([modulus, modulus**2], -1).T
            squared = cross + point.square().sum(-1, keepdim=True)
        else:
            squared = (point - scale * modulus).square().sum(-1)
        chords = (all_pairs if every_pair else paired)(phase, tail_phase, parts=2)
        return self.weights[0] * squared.clamp(min=1e-12).sqrt() + self.weights[1] / 2 * chords

    def toward(self, queries: Tensor, vectors: Tensor, share: Tensor) -> Tensor:
        point, scale = queries.split([self.width, self.dim], -1)
        target = torch.cat([vectors[:, : self.dim] * scale, vectors[:, self.dim :]], -1)
        return torch.cat([super().toward(point, target, share), scale], -1)

    def factors(self, step: StructuralStep) -> tuple[list[Tensor], list[Tensor]]:
        return [step.head[:, : self.dim]], [step.tail[:, : self.dim]]
