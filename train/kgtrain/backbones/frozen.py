"""A text model for small machines: the pretrained encoder reads each text once, and only a small network learns."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kgcore.ragged import Array
from kgtrain.backbones.base import Step
from kgtrain.backbones.textual import Textual, in_blocks
from kgtrain.batches import Batch
from kgtrain.graph import Graph
from kgtrain.hardware import full_precision
from kgtrain.settings.config import Config
from kgtrain.text.tokens import Inputs

HIDDEN, DROPOUT = 512, 0.1


class Adapter(nn.Module):
    """A vector plus a correction, which starts at zero. A relation, where there is one, steers both."""

    def __init__(self, width: int, steered: bool) -> None:
        super().__init__()
        self.inner, self.outer = nn.Linear(width, HIDDEN), nn.Linear(HIDDEN, width)
        nn.init.zeros_(self.outer.weight)
        nn.init.zeros_(self.outer.bias)
        if steered:
            self.steering = nn.Linear(width, 2 * HIDDEN + 2 * width)

    def forward(self, vectors: Tensor, steering: Tensor | None = None) -> Tensor:
        hidden = self.inner(vectors)
        if steering is not None:
            gain, shift, own_gain, own_shift = steering.split([HIDDEN, HIDDEN, *[vectors.shape[1]] * 2], -1)
            hidden, vectors = torch.addcmul(shift, hidden, 1 + gain), torch.addcmul(own_shift, vectors, 1 + own_gain)
        return F.normalize(vectors + self.outer(F.gelu(hidden)), dim=-1)


class Frozen(Textual):
    def __init__(self, config: Config, graph: Graph) -> None:
        super().__init__(config, graph)
        self.encoder = self.load_encoder().requires_grad_(False)
        self.query, self.entity = Adapter(self.width, steered=True), Adapter(self.width, steered=False)

    @torch.no_grad()
    def _read(self, inputs: Inputs) -> Tensor:
        with full_precision(self.device):  # the same vectors in training and after it
            return self.encoder.eval()(inputs)

    def _texts(self, ids: Array) -> Tensor:
        """The encoder's vectors, with coordinates of about unit size."""
        if "texts" not in self.memo:
            self.memo["texts"] = in_blocks(
                lambda block: self._read(self.tokens.inputs(block)), np.arange(self.graph.entities)
            )
        outside = len(ids) and ids.max() == self.graph.entities
        vectors = (
            self._read(self.tokens.inputs(ids)) if outside else self.memo["texts"].index_select(0, self.tensor(ids))
        )
        return vectors * self.width**0.5

    def entities(self, ids: Array, hide: Array | None = None) -> Tensor:
        return self.entity(self._texts(ids))

    def queries(self, heads: Array, relations: Array, hide: Array | None = None) -> Tensor:
        if "phrases" not in self.memo:
            self.memo["phrases"] = self._phrases()
        distinct, shared = np.unique(relations, return_inverse=True)
        steering = self.query.steering(self.memo["phrases"][self.tensor(distinct)]).index_select(0, self.tensor(shared))
        return self.query(F.dropout(self._texts(heads), DROPOUT, self.training), steering)

    def _phrases(self) -> Tensor:
        """An encoder barely tells a relation from its inverse, so an inverse is its relation's vector, reversed."""
        forward = self._read(self.tokens.phrases(np.arange(0, self.graph.relations, 2)))
        return torch.stack([forward, forward.flip(1)], 1).flatten(0, 1) * 2

    def step(self, batch: Batch) -> Step:
        ids, query = self.candidates(batch)[0], self.queries(batch.heads, batch.relations)
        entities = self.entities(ids)
        loss = self.contrast(batch, query, ids, entities)
        return Step(batch, loss, batch.on(self.device).row, query, entities[: len(batch.tails)])
