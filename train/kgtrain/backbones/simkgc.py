"""SimKGC: one encoder for queries and one for entities, trained by InfoNCE."""

import math
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kgcore.errors import KGError
from kgcore.ragged import Array
from kgtrain.backbones.base import Backbone, Step, Weights
from kgtrain.batches import Batch
from kgtrain.graph import Graph
from kgtrain.hardware import total_memory
from kgtrain.losses import info_nce
from kgtrain.settings.config import Config
from kgtrain.text.encoder import Allowance, Encoder
from kgtrain.text.pretrained import load_network, load_tokenizer
from kgtrain.text.tokens import Inputs, Tokens

PRE_BATCH_WEIGHT = 0.5
MEMORY_SHARE = {"cpu": 0.4, "cuda": 0.6}  # of the device, for activations
ENTITIES_AT_ONCE = 16_384


@dataclass
class TextStep(Step):
    inputs: dict[str, Inputs]  # of the queries and of the tails, by encoder
    outputs: dict[str, Tensor]  # their whole outputs, with the features of masked positions


class SimKGC(Backbone):
    family = "text"
    gamma: Tensor

    def __init__(self, config: Config, graph: Graph) -> None:
        super().__init__(config, graph)
        text = self.text = config.text
        self.tokenizer = load_tokenizer(text.encoder)
        network: Any = load_network(text.encoder, text.layers)
        longest = text.max_tokens + (text.anchor_tokens + 2 if config.raa.enabled else 0)
        if longest > (positions := getattr(network.config, "max_position_embeddings", longest + 2) - 2):
            raise KGError(
                f"inputs of {longest} tokens pass this encoder's limit of {positions}. Lower text.max_tokens."
            )
        if text.mask_rate and self.tokenizer.mask_token_id is None:
            raise KGError("this encoder has no mask token. Set text.mask_rate=0.")
        self.width = network.config.hidden_size
        encoder = Encoder(
            network,
            text.layers or network.config.num_hidden_layers,
            any(self.tokenizer("a", "b").get("token_type_ids", [])),
            self.tokenizer.pad_token_id or 0,
        )
        # A second pair of encoders joins when SaCa's two orders are fused.
        self.towers = nn.ModuleList([nn.ModuleDict({"query": encoder, "entity": deepcopy(encoder)})])
        self.pool_masked_positions(text.mask_rate > 0)
        self.register_buffer("gamma", torch.tensor(1.0))
        self.log_scale = nn.Parameter(torch.tensor(math.log(1 / text.temperature)))
        self.recent = RecentTails(text.pre_batches * config.train.batch, self.width)
        self.hard_negatives: Callable[[Batch], Array] | None = None
        self.register_load_state_dict_pre_hook(SimKGC._fit_towers)

    @cached_property
    def tokens(self) -> Tokens:
        return Tokens(self.tokenizer, self.graph, self.text)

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

    def pool_masked_positions(self, wanted: bool) -> None:
        for encoder in self._encoders():
            encoder.mask = self.tokenizer.mask_token_id if wanted else None

    def entities(self, ids: Array, hide: Array | None = None) -> Tensor:
        return self.encode("entity", self.tokens.inputs(ids, hide))

    def all_entities(self) -> Tensor:
        ids = np.arange(self.graph.entities)
        return torch.cat(
            [self.entities(ids[at : at + ENTITIES_AT_ONCE]) for at in range(0, len(ids), ENTITIES_AT_ONCE)]
        )

    @torch.no_grad()
    def all_relations(self) -> Tensor:
        """A relation has no vector of its own here; this is its query with an empty head."""
        relations = np.arange(self.graph.relations)
        return self.queries(np.full(len(relations), self.tokens.describe_outsider("")), relations)

    def queries(self, heads: Array, relations: Array, hide: Array | None = None) -> Tensor:
        return self.encode("query", self.tokens.inputs(heads, hide, relations))

    def logits(self, queries: Tensor, candidates: Tensor) -> Tensor:
        with torch.autocast(queries.device.type, enabled=False):  # 1 / τ would magnify bfloat16's rounding
            cosines = self.score(queries, candidates)
        return (cosines - self.text.margin * torch.eye(*cosines.shape, device=cosines.device)) * self.log_scale.exp()

    def toward(self, queries: Tensor, vectors: Tensor, share: Tensor) -> Tensor:
        return F.normalize(super().toward(queries, F.normalize(vectors, dim=-1), share), dim=-1)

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
        heads, tails, nobody = batch.heads, batch.tails, np.empty(0, np.int64)
        hard = self.hard_negatives(batch) if self.hard_negatives else nobody
        own = slice(None if text.self_negatives else 0)
        # A triple's other end is left out of the neighbours' names, or it would give the answer away.
        ids, hide = (
            np.concatenate([tails, hard, heads[own]]),
            np.concatenate([heads, np.full(len(hard), -1), tails[own]]),
        )
        inputs = {"query": self.tokens.inputs(heads, tails, batch.relations), "entity": self.tokens.inputs(ids, hide)}
        if text.mask_rate:
            seed = int(batch.rng.integers(2**32))
            inputs = {side: self.tokens.masked(rows, text.mask_rate, seed) for side, rows in inputs.items()}
        outputs = {side: self.encode_whole(side, rows) for side, rows in inputs.items()}
        query, entities = (output[:, : self.width] for output in outputs.values())

        shared = size + len(hard)
        logits, false = [self.logits(query, entities[:shared])], [self.graph.answer_mask(batch.pairs, ids[:shared])]
        if text.self_negatives:
            logits.append((self.score_pairs(query, entities[shared:]) * self.log_scale.exp())[:, None])
            false.append(self.graph.answer_mask(batch.pairs, heads).diagonal()[:, None])
        if text.pre_batches:
            recent_ids, recent = self.recent.exchange(tails, entities[:size])
            logits.append(PRE_BATCH_WEIGHT * self.log_scale.exp() * self.score(query, recent))
            false.append(self.graph.answer_mask(batch.pairs, recent_ids) | (recent_ids < 0))
        loss = info_nce(torch.cat(logits, 1), self.tensor(np.concatenate(false, 1)))

        inputs["entity"], outputs["entity"] = inputs["entity"].take(np.arange(size)), outputs["entity"][:size]
        return TextStep(batch, loss, self.tensor(batch.row), query, entities[:size], inputs, outputs)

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


class RecentTails(nn.Module):
    """The detached tail vectors of the last few batches."""

    ids: Tensor
    vectors: Tensor

    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        self.register_buffer("ids", torch.full((size,), -1))
        self.register_buffer("vectors", torch.zeros(size, width))

    def exchange(self, ids: Array, vectors: Tensor) -> tuple[Array, Tensor]:
        """Return what is held, and take in the new batch."""
        held_ids, held = self.ids.cpu(), self.vectors
        self.ids = torch.cat([torch.tensor(ids), held_ids])[: len(held)]
        self.vectors = torch.cat([vectors.detach(), held])[: len(held)]
        return held_ids.numpy(), held
