"""SimKGC: one encoder for queries and one for entities, trained by InfoNCE."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kgcore.errors import KGError
from kgcore.ragged import Array
from kgtrain.backbones.base import Step
from kgtrain.backbones.textual import Textual
from kgtrain.batches import Batch
from kgtrain.graph import Graph
from kgtrain.hardware import total_memory
from kgtrain.settings.config import Config
from kgtrain.tensor_files import Weights
from kgtrain.text.encoder import Allowance, Encoder
from kgtrain.text.tokens import Inputs

MEMORY_SHARE = {"cpu": 0.4, "cuda": 0.6}  # of the device, for activations


@dataclass
class TextStep(Step):
    inputs: dict[str, Inputs]  # of the queries and of the tails, by encoder
    outputs: dict[str, Tensor]  # their whole outputs, with the features of masked positions


class SimKGC(Textual):
    gamma: Tensor

    def __init__(self, config: Config, graph: Graph) -> None:
        super().__init__(config, graph)
        text, encoder = config.text, self.load_encoder()
        if text.mask_rate and self.tokenizer.mask_token_id is None:
            raise KGError("this encoder has no mask token. Set text.mask_rate=0.")
        # A second pair of encoders joins when SaCa's two orders are fused.
        self.towers = nn.ModuleList([nn.ModuleDict({"query": encoder, "entity": deepcopy(encoder)})])
        self.pool_masked_positions(text.mask_rate > 0)
        self.register_buffer("gamma", torch.tensor(1.0))
        self.register_load_state_dict_pre_hook(SimKGC._fit_towers)

    def encode_whole(self, side: str, inputs: Inputs) -> Tensor:
        """Unit vectors from the "query" or "entity" encoder, followed by any features of masked positions."""
        first, *high = (tower[side](inputs) for tower in self.towers)  # type: ignore[index]
        if not high:
            return first
        return F.normalize(torch.lerp(high[0], first, self.gamma).unflatten(1, (-1, self.width)), dim=-1).flatten(1)

    def encode(self, side: str, inputs: Inputs) -> Tensor:
        return self.encode_whole(side, inputs)[:, : self.width]

    def _encoders(self) -> list[Encoder]:
        return [encoder for tower in self.towers for encoder in tower.children() if isinstance(encoder, Encoder)]

    def compile_step(self) -> None:
        for encoder in self._encoders():
            encoder.compile_layers()

    def pool_masked_positions(self, wanted: bool) -> None:
        for encoder in self._encoders():
            encoder.mask = self.tokenizer.mask_token_id if wanted else None

    def entities(self, ids: Array, hide: Array | None = None) -> Tensor:
        return self.encode("entity", self.tokens.inputs(ids, hide))

    def queries(self, heads: Array, relations: Array, hide: Array | None = None) -> Tensor:
        return self.encode("query", self.tokens.inputs(heads, hide, relations))

    def train(self, mode: bool = True) -> "SimKGC":
        self._start_step(None)
        return super().train(mode)

    def _start_step(self, allowance: Allowance | None) -> None:
        for encoder in self._encoders():
            encoder.start_step(allowance)

    def step(self, batch: Batch) -> TextStep:
        text, size = self.text, len(batch.tails)
        budget = (
            MEMORY_SHARE[self.device.type] * total_memory(self.device) if text.memory is None else text.memory * 2**30
        )
        self._start_step(Allowance(budget))
        heads, tails, (ids, hide) = batch.heads, batch.tails, self.candidates(batch)
        inputs = {"query": self.tokens.inputs(heads, tails, batch.relations), "entity": self.tokens.inputs(ids, hide)}
        if text.mask_rate:
            seed = int(batch.rng.integers(2**32))
            inputs = {side: self.tokens.masked(rows, text.mask_rate, seed) for side, rows in inputs.items()}
        outputs = {side: self.encode_whole(side, rows) for side, rows in inputs.items()}
        query, entities = (output[:, : self.width] for output in outputs.values())
        loss = self.contrast(batch, query, ids, entities)

        inputs["entity"], outputs["entity"] = inputs["entity"].take(np.arange(size)), outputs["entity"][:size]
        return TextStep(batch, loss, batch.on(self.device).row, query, entities[:size], inputs, outputs)

    def fuse(self, first: Weights, high: Weights, gamma: float) -> None:
        """Encoders cannot be averaged, so both pairs stay and their output vectors are."""
        weights = dict(high if gamma == 0 else first)
        if 0 < gamma < 1:
            second = {name: value for name, value in high.items() if name.startswith("towers.0.")}
            weights |= {name.replace("towers.0.", "towers.1.", 1): value for name, value in second.items()}
        self.load_state_dict(weights | {"gamma": torch.tensor(gamma)})

    def _fit_towers(self, weights: Weights, prefix: str, *_: Any) -> None:
        self._start_step(None)
        del self.towers[1:]
        if any(name.startswith(f"{prefix}towers.1.") for name in weights):
            self.towers.append(deepcopy(self.towers[0]))
