"""What the backbones that read text share: a pretrained encoder, unit vectors, and InfoNCE."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kgcore.errors import KGError
from kgcore.ragged import Array
from kgtrain.backbones.base import Backbone
from kgtrain.batches import Batch
from kgtrain.graph import Graph
from kgtrain.hardware import full_precision
from kgtrain.losses import info_nce
from kgtrain.settings.config import Config
from kgtrain.text.encoder import Encoder
from kgtrain.text.pretrained import load_network, load_tokenizer
from kgtrain.text.tokens import Tokens

PRE_BATCH_WEIGHT = 0.5
ENTITIES_AT_ONCE = 16_384


class Textual(Backbone):
    family = "text"

    def __init__(self, config: Config, graph: Graph) -> None:
        super().__init__(config, graph)
        self.text = config.text
        self.tokenizer = load_tokenizer(self.text.encoder)
        self.log_scale = nn.Parameter(torch.tensor(math.log(1 / self.text.temperature)))
        self.hard_negatives: Callable[[Batch], Array] | None = None

    def load_encoder(self) -> Encoder:
        """It also settles the width of the vectors."""
        text = self.text
        network: Any = load_network(text.encoder, text.layers)
        longest = text.max_tokens + (text.anchor_tokens + 2 if self.config.raa.enabled else 0)
        if longest > (positions := getattr(network.config, "max_position_embeddings", longest + 2) - 2):
            raise KGError(
                f"inputs of {longest} tokens pass this encoder's limit of {positions}. Lower text.max_tokens."
            )
        self.width = network.config.hidden_size
        self.recent = RecentTails(text.pre_batches * self.config.train.batch, self.width)
        return Encoder(
            network,
            text.layers or network.config.num_hidden_layers,
            any(self.tokenizer("a", "b").get("token_type_ids", [])),
            self.tokenizer.pad_token_id or 0,
        )

    @cached_property
    def tokens(self) -> Tokens:
        return Tokens(self.tokenizer, self.graph, self.text)

    def all_entities(self) -> Tensor:
        return in_blocks(self.entities, np.arange(self.graph.entities))

    @torch.no_grad()
    def all_relations(self) -> Tensor:
        """A relation has no vector of its own here; this is its query with an empty head."""
        relations = np.arange(self.graph.relations)
        return self.queries(np.full(len(relations), self.tokens.describe_outsider("")), relations)

    def sharpness(self) -> float:
        return self.log_scale.exp().item()

    def logits(self, queries: Tensor, candidates: Tensor) -> Tensor:
        with full_precision(queries.device):  # 1 / τ would magnify bfloat16's rounding
            cosines = self.score(queries, candidates)
        return (cosines - self.text.margin * torch.eye(*cosines.shape, device=cosines.device)) * self.log_scale.exp()

    def toward(self, queries: Tensor, vectors: Tensor, share: Tensor) -> Tensor:
        return F.normalize(super().toward(queries, F.normalize(vectors, dim=-1), share), dim=-1)

    def candidates(self, batch: Batch) -> tuple[Array, Array]:
        """The batch's tails, any hard negatives, then perhaps its heads; and whom each one's text must not name.

        A triple's other end is left out of the neighbours' names, or it would give the answer away.
        """
        hard = self.hard_negatives(batch) if self.hard_negatives else np.empty(0, np.int64)
        own = slice(None if self.text.self_negatives else 0)
        ids = np.concatenate([batch.tails, hard, batch.heads[own]])
        return ids, np.concatenate([batch.heads, np.full(len(hard), -1), batch.tails[own]])

    def contrast(self, batch: Batch, query: Tensor, ids: Array, entities: Tensor) -> Tensor:
        """The loss, from the vectors of the batch's queries and of its `candidates`."""
        size = len(batch.tails)
        shared = len(ids) - size * self.text.self_negatives
        logits, false = [self.logits(query, entities[:shared])], [self.graph.answer_mask(batch.pairs, ids[:shared])]
        if self.text.self_negatives:
            logits.append((self.score_pairs(query, entities[shared:]) * self.log_scale.exp())[:, None])
            false.append(self.graph.answer_mask(batch.pairs, batch.heads).diagonal()[:, None])
        if self.text.pre_batches:
            recent_ids, recent = self.recent.exchange(batch.tails, entities[:size])
            logits.append(PRE_BATCH_WEIGHT * self.log_scale.exp() * self.score(query, recent))
            false.append(self.graph.answer_mask(batch.pairs, recent_ids) | (recent_ids < 0))
        return info_nce(torch.cat(logits, 1), self.tensor(np.concatenate(false, 1)))


def in_blocks(encode: Callable[[Array], Tensor], ids: Array) -> Tensor:
    return torch.cat([encode(ids[at : at + ENTITIES_AT_ONCE]) for at in range(0, len(ids), ENTITIES_AT_ONCE)])


class RecentTails(nn.Module):
    """The detached tail vectors of the last few batches."""

    ids: Tensor
    vectors: Tensor

    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        self.register_buffer("ids", torch.full((size,), -1))
        self.register_buffer("vectors", torch.zeros(size, width))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "RecentTails":
        """Only the vectors move to a device. Reading the ids back from one would make the host wait."""
        self.vectors = fn(self.vectors)
        return self

    def exchange(self, ids: Array, vectors: Tensor) -> tuple[Array, Tensor]:
        """Return what is held, and take in the new batch."""
        held_ids, held = self.ids, self.vectors
        self.ids = torch.cat([torch.tensor(ids), held_ids])[: len(held)]
        self.vectors = torch.cat([vectors.detach(), held])[: len(held)]
        return held_ids.numpy(), held
