"""PMD: a student matches a frozen teacher's logits, and its features at masked positions."""

from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional as F

from kgcore.errors import KGError
from kgtrain.backbones.base import Backbone, Step
from kgtrain.backbones.simkgc import SimKGC, TextStep
from kgtrain.settings.config import Config
from kgtrain.terms.base import Term


class Distillation(Term):
    refusals: ClassVar = dict.fromkeys(
        ["bilinear", "distance", "graph"], "it distils one text encoder into a smaller one"
    )

    def __init__(self, backbone: Backbone) -> None:
        super().__init__(backbone)
        self.config = backbone.config.distill
        self.backbone_share = 1 - self.config.logits - self.config.features
        self._teacher: list[SimKGC] = []  # in a list, so that it is neither trained nor saved

    @staticmethod
    def is_on(config: Config) -> bool:
        return config.distill.enabled

    def learn_from(self, teacher: Backbone, student: Backbone) -> None:
        assert isinstance(student, SimKGC)
        alike = isinstance(teacher, SimKGC) and teacher.tokenizer.get_vocab() == student.tokenizer.get_vocab()
        if not (isinstance(teacher, SimKGC) and alike and teacher.width == student.width):
            raise KGError(
                "the teacher must be a text model with the student's tokenizer and width. Change text.teacher."
            )
        teacher.pool_masked_positions(student.text.mask_rate > 0)
        self._teacher = [teacher.eval()]

    def loss(self, backbone: Backbone, step: Step) -> Tensor:
        assert isinstance(step, TextStep)
        (teacher,), width = self._teacher, backbone.width
        with torch.no_grad():
            taught = {side: teacher.encode_whole(side, inputs) for side, inputs in step.inputs.items()}
            logits = teacher.logits(taught["query"][:, :width], taught["entity"][:, :width])
        loss = self.config.logits * F.mse_loss(backbone.logits(step.query, step.tail), logits)
        for side, output in step.outputs.items():
            if output.shape[1] > width:
                loss = loss + self.config.features * F.mse_loss(output[:, width:], taught[side][:, width:])
        return loss
