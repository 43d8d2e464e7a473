"""Relation-aware anchors: a second query, built from tails that the query already has in training."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from kgcore.ragged import Array
from kgtrain.anchors import draw_anchors
from kgtrain.backbones.base import Backbone, Step
from kgtrain.backbones.simkgc import SimKGC
from kgtrain.backbones.table import Table
from kgtrain.losses import info_nce
from kgtrain.settings.config import Config
from kgtrain.terms.base import Term

SCORE_WEIGHTS = (0.03, 0.1, 0.3, 1.0, 3.0)
MOST_STRUCTURAL_TRIPLES = 256  # the loss is quadratic in them, and a structural step is otherwise cheap
FIRST_GATE = -1.0  # a share of about a quarter


class Raa(Term):
    refusals: ClassVar = {"graph": "a classifier has no queries for anchors to inform"}

    def __init__(self, backbone: Backbone) -> None:
        super().__init__(backbone)
        config = self.config = backbone.config.raa
        self.backbone_share = float(config.variant != "IET")
        fixed = 1.0 if config.variant == "IET" else config.score_weight
        self.signal_weights = SCORE_WEIGHTS if fixed is None else (fixed,)
        if config.source == "vectors":
            # A text model must serve relations it has not seen, so they share one gate.
            self.gated_relations = 1 if backbone.family == "text" else backbone.graph.relations
            self.gate = Table("relations", torch.full((self.gated_relations, backbone.width), FIRST_GATE))

    @staticmethod
    def is_on(config: Config) -> bool:
        return config.raa.enabled and config.raa.variant != "NT"

    def anchored(
        self,
        backbone: Backbone,
        heads: Array,
        relations: Array,
        queries: Tensor,
        seed: int,
        hide: Array | None,
        vectors_of: Callable[[Array, Array | None], Tensor],
    ) -> Tensor:
        """e_a, which is the query itself where there is no anchor. `hide` is never drawn, nor shown in a text."""
        config = self.config
        anchors = draw_anchors(backbone.graph, heads, relations, config.anchors, seed, hide, config.variant == "NRT")
        rows = np.flatnonzero(anchors[:, 0] >= 0)
        if not len(rows):
            return queries
        owner, slot = np.nonzero(anchors[rows] >= 0)
        query, anchor = rows[owner], anchors[rows[owner], slot]
        if config.source == "text":
            assert isinstance(backbone, SimKGC)
            hidden = None if hide is None else hide[query]
            each = backbone.encode("query", backbone.tokens.inputs(heads[query], hidden, relations[query], anchor))
        else:  # as the anchor reads when it is a tail of this head, so that a text model can reuse that vector
            each = vectors_of(anchor, None if hide is None else heads[query])
        total = each.new_zeros(len(rows), each.shape[1]).index_add(0, backbone.tensor(owner), each)
        at = backbone.tensor(rows)
        if config.source == "text":
            return queries.index_copy(0, at, F.normalize(total, dim=-1))
        mean = total / backbone.tensor(np.bincount(owner))[:, None]
        share = self.gate(relations[rows] % self.gated_relations).sigmoid()
        return queries.index_copy(0, at, backbone.toward(queries.index_select(0, at), mean, share))

    def loss(self, backbone: Backbone, step: Step) -> Tensor | float:
        batch = step.batch
        if batch.progress < self.config.start and self.backbone_share:
            return 0.0
        triples = np.arange(len(batch.tails))
        if backbone.family != "text" and self.backbone_share:
            triples = batch.rng.permutation(triples)[:MOST_STRUCTURAL_TRIPLES]
        rows, tails, seed = batch.row[triples], batch.tails[triples], int(batch.rng.integers(2**32))
        queries = step.query.index_select(0, backbone.tensor(rows))
        queries = self.anchored(
            backbone, batch.heads[rows], batch.relations[rows], queries, seed, tails, backbone.entities
        )
        logits = backbone.logits(queries, step.tail.index_select(0, backbone.tensor(triples)))
        loss = info_nce(logits, backbone.tensor(backbone.graph.answer_mask(batch.pairs[rows], tails)))
        return self.config.weight * loss if self.backbone_share else loss

    def signal(self, backbone: Backbone, heads: Array, relations: Array, queries: Tensor, entities: Tensor) -> Tensor:
        def cached(ids: Array, hide: Array | None) -> Tensor:
            return entities[backbone.tensor(ids)]

        return backbone.score(
            self.anchored(backbone, heads, relations, queries, backbone.config.seed, None, cached), entities
        )
