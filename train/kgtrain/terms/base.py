"""The interface of a term."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from torch import Tensor, nn

from kgcore.ragged import Array
from kgtrain.backbones.base import Backbone, Step
from kgtrain.settings.config import Config


class Term(nn.Module):
    """A term gives a loss, a signal to add to the scores, or both."""

    refusals: ClassVar[Mapping[str, str]] = {}  # backbone family -> why the term has no meaning there
    backbone_share = 1.0  # what it leaves of the backbone's own loss
    signal_weights: Sequence[float] = ()  # validation chooses among these; empty for a term with no signal

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()

    @staticmethod
    def is_on(config: Config) -> bool:
        raise NotImplementedError

    def compile_step(self) -> None:
        """As the backbone's."""

    def loss(self, backbone: Backbone, step: Step) -> Tensor | float:
        """Already weighted."""
        return 0.0

    def signal(self, backbone: Backbone, heads: Array, relations: Array, queries: Tensor, entities: Tensor) -> Tensor:
        """[queries, entities]. `entities` holds the vectors of the whole graph."""
        raise NotImplementedError
