"""A model is one backbone plus any set of terms."""

from itertools import product

import torch
from torch import Tensor, nn

from kgtrain.backbones import BACKBONES
from kgtrain.batches import Batch
from kgtrain.graph import Graph
from kgtrain.settings.config import Config
from kgtrain.terms import terms_for
from kgtrain.terms.base import Term


class Model(nn.Module):
    mix: Tensor  # the weight of the backbone's score, then of each term's signal

    def __init__(self, config: Config, graph: Graph) -> None:
        super().__init__()
        self.config, self.graph = config, graph
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(config.seed)
            self.backbone = BACKBONES[config.model](config, graph)
            self.terms: dict[str, Term] = terms_for(self.backbone)
        self.term_modules = nn.ModuleDict(self.terms)
        # Without validation triples to choose on, each signal keeps its middle weight.
        self.register_buffer("mix", torch.tensor([weights[len(weights) // 2] for weights in self._weight_choices()]))

    def _weight_choices(self) -> list[list[float]]:
        own = float(all(term.backbone_share for term in self.terms.values()))
        return [[own], *([*term.signal_weights] for term in self.signalling().values())]

    def signalling(self) -> dict[str, Term]:
        return {name: term for name, term in self.terms.items() if term.signal_weights}

    def mix_choices(self) -> list[tuple[float, ...]]:
        return list(product(*self._weight_choices()))

    def compile_step(self) -> None:
        """Shapes change with every batch, so the graphs are dynamic, and CUDA graphs cannot serve."""
        self.backbone.compile_step()
        for term in self.terms.values():
            term.compile_step()

    def loss(self, batch: Batch) -> Tensor:
        step = self.backbone.step(batch)
        loss = step.loss * min((term.backbone_share for term in self.terms.values()), default=1)
        for term in self.terms.values():
            loss = loss + term.loss(self.backbone, step)
        return loss
