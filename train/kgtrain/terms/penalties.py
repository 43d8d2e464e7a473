"""The regularisers of structural models: N3, DURA and relation prediction. Each is a mean over the batch's triples."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn import functional as F

from kgtrain.backbones.base import Backbone, Step
from kgtrain.backbones.structural import Structural, StructuralStep
from kgtrain.settings.config import Config
from kgtrain.terms.base import Term

NO_TABLES = dict.fromkeys(["text", "graph"], "this model has no tables of entity and relation vectors")


def squared_moduli(vectors: Tensor, parts: int) -> Tensor:
    if parts == 1:
        return vectors * vectors
    real, imaginary = vectors.chunk(2, -1)
    return torch.addcmul(real * real, imaginary, imaginary)


class _CubedNorms(torch.autograd.Function):
    """Σ |x|³ of each row. Its gradient 3·|x|·x is finite at zero, where that of the square root is not."""

    @staticmethod
    def forward(ctx: Any, vectors: Tensor, parts: int) -> Tensor:
        squares = squared_moduli(vectors, parts)
        moduli = squares.sqrt()
        ctx.save_for_backward(vectors, moduli)
        return squares.mul_(moduli).sum(1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        vectors, moduli = ctx.saved_tensors
        slope = moduli * (3 * grad[:, None])
        return (vectors.unflatten(1, (-1, moduli.shape[1])) * slope[:, None]).flatten(1), None


class Penalty(Term):
    refusals: ClassVar[Mapping[str, str]] = NO_TABLES

    def compile_step(self) -> None:
        self.loss = torch.compile(self.loss, dynamic=True)  # type: ignore[method-assign]


class N3(Penalty):
    @staticmethod
    def is_on(config: Config) -> bool:
        return config.n3.weight > 0

    def loss(self, backbone: Backbone, step: Step) -> Tensor:
        assert isinstance(backbone, Structural) and isinstance(step, StructuralStep)
        of_rows, of_triples = backbone.factors(step)
        sums = [_CubedNorms.apply(factor, backbone.parts).index_select(0, step.row).sum() for factor in of_rows]
        sums += [_CubedNorms.apply(factor, backbone.parts).sum() for factor in of_triples]
        return torch.stack(sums).sum() * (backbone.config.n3.weight / len(step.row))


class Dura(Penalty):
    refusals: ClassVar = {
        **NO_TABLES,
        "distance": "it is what turns a dot product into a distance, and this model is a distance already",
    }

    @staticmethod
    def is_on(config: Config) -> bool:
        return config.dura.weight > 0

    def loss(self, backbone: Backbone, step: Step) -> Tensor:
        assert isinstance(backbone, Structural) and isinstance(step, StructuralStep)
        config = backbone.config.dura
        head, relation, tail = (squared_moduli(x, backbone.parts) for x in (step.head, step.relation, step.tail))
        ends = head.index_select(0, step.row) + tail
        factor = (config.entity + config.relation * relation).index_select(0, step.row)
        return (ends * factor).sum() * (config.weight / len(step.row))


class RelationPrediction(Penalty):
    @staticmethod
    def is_on(config: Config) -> bool:
        return config.relation_prediction.weight > 0

    def loss(self, backbone: Backbone, step: Step) -> Tensor:
        assert isinstance(backbone, Structural) and isinstance(step, StructuralStep)
        logits, own = backbone.relation_logits(step)
        return backbone.config.relation_prediction.weight * F.cross_entropy(logits.float(), own)
