"""Entity classification: R-GCN, and E-R-GCN with its evidential loss."""

from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kgcore.hashing import hash_ids
from kgcore.ragged import Array, Ragged, group
from kgcore.schema import SPLITS, Split
from kgtrain.backbones.base import Backbone, Step
from kgtrain.batches import Batch
from kgtrain.graph import Graph
from kgtrain.losses import evidential
from kgtrain.settings.config import FOLDS, Config

SUBJECTS = 2048  # the entities that a step offers to the terms


def glorot(*shape: int, fans: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape).uniform_(-1, 1) * (6 / fans) ** 0.5)


class Means(NamedTuple):
    """A sparse matrix, by rows."""

    columns: Tensor
    starts: Tensor
    weights: Tensor

    def of(self, table: Tensor) -> Tensor:
        return F.embedding_bag(self.columns, table, self.starts, mode="sum", per_sample_weights=self.weights)


class _Surroundings(NamedTuple):
    """Some entities, their pairs, and the tails of those."""

    ids: Tensor
    owners: Tensor  # [pairs]; a place among the ids
    relations: Tensor  # [pairs]
    first_tail: Tensor  # [pairs]
    tails: Tensor


class _Averaged(torch.autograd.Function):
    """With the transposed matrix at hand, the gradient needs no sort."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, means: Means, transposed: Means) -> Tensor:
        ctx.transposed = transposed
        return means.of(table.detach())

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return ctx.transposed.of(grad.contiguous()), None, None


class RGCN(Backbone):
    """Two layers of x′ᵢ = Σ_r mean{W_r·xⱼ}, over each relation, its inverse and a self loop, from one-hot inputs.

    Row j of the first W_r is read only where j has an edge under r⁻¹, so only those rows exist: one for each pair.
    An entity's vector is its hidden layer before the ReLU.
    """

    family = "graph"

    def __init__(self, config: Config, graph: Graph) -> None:
        super().__init__(config, graph)
        self.width, self.classes, bases = config.dim, graph.artifact.rows("classes"), config.classifier.bases
        kinds, fans = graph.relations + 1, (graph.entities + self.width, self.width + self.classes)
        if bases:  # W_r = Σ_b a_rb·V_b
            self.first = glorot(graph.entities, bases, self.width, fans=fans[0])
            self.second = glorot(bases, self.width, self.classes, fans=fans[1])
            self.coefficients = glorot(2, kinds, bases, fans=kinds + bases)
        else:
            self.first = glorot(len(graph.pair_entity) + graph.entities, self.width, fans=fans[0])
            self.second = glorot(kinds, self.width, self.classes, fans=fans[1])
        self._hidden: Tensor | None = None  # of the step under way

    @cached_property
    def _readers(self) -> tuple[Means, Means]:
        """Which rows of the first layer each entity averages, and the same by row."""
        graph, neighbors = self.graph, Ragged(self.graph.neighbors.offsets[:-1], self.graph.anchors.values)
        rows = graph.artifact.find_pairs(neighbors.values, graph.pair_relation[graph.edge_pair] ^ 1)
        weights = (1 / graph.anchors.lengths[graph.edge_pair]).astype(np.float32)
        by_row = group(rows, np.arange(len(rows)), len(graph.pair_entity))
        forward = rows, neighbors.offsets[:-1], weights
        backward = neighbors.owners()[by_row.values], by_row.offsets[:-1], weights[by_row.values]
        return Means(*map(self.tensor, forward)), Means(*map(self.tensor, backward))

    @cached_property
    def _row_keys(self) -> tuple[Tensor, Tensor]:
        """The entity and the relation of each row of the first layer."""
        graph = self.graph
        owners = np.append(graph.pair_entity, np.arange(graph.entities))
        kinds = np.append(graph.pair_relation ^ 1, np.full(graph.entities, graph.relations))
        return self.tensor(owners), self.tensor(kinds)

    @cached_property
    def _lessons(self) -> tuple[_Surroundings, Tensor]:
        ids, labels = self.labelled("train")
        return self._surroundings(ids), self.tensor(labels)

    def all_entities(self) -> Tensor:
        graph = self.graph
        rows: Tensor = self.first
        if self.config.classifier.bases:
            (owners, kinds), bases = self._row_keys, zip(self.coefficients[0].T, self.first.unbind(1))
            rows = reduce(torch.add, (a.index_select(0, kinds)[:, None] * v.index_select(0, owners) for a, v in bases))
        of_pairs, own = rows.split([len(graph.pair_entity), graph.entities])
        return _Averaged.apply(of_pairs, *self._readers) + own

    def entities(self, ids: Array, hide: Array | None = None) -> Tensor:
        hidden = self._hidden if self.training and self._hidden is not None else self.all_entities()
        return hidden.index_select(0, self.tensor(ids))

    def all_relations(self) -> Tensor:
        return self._second_layer()[:-1].flatten(1)

    def _second_layer(self) -> Tensor:
        return torch.tensordot(self.coefficients[1], self.second, 1) if self.config.classifier.bases else self.second

    def class_logits(self, hidden: Tensor, ids: Array) -> Tensor:
        """[ids, classes], from every entity's vector."""
        return self._logits(hidden, self._surroundings(ids))

    def _surroundings(self, ids: Array) -> _Surroundings:
        graph = self.graph
        pairs = Ragged(graph.adjacency.first_pair, np.arange(len(graph.pair_entity))).take(ids)
        tails = graph.anchors.take(pairs.values)
        columns = ids, pairs.owners(), graph.pair_relation[pairs.values], tails.offsets[:-1], tails.values
        return _Surroundings(*map(self.tensor, columns))

    def _logits(self, hidden: Tensor, around: _Surroundings) -> Tensor:
        weights, active = self._second_layer(), hidden.relu()
        means = F.embedding_bag(around.tails, active, around.first_tail, mode="mean")
        heard = (means[:, None] @ weights.index_select(0, around.relations))[:, 0]
        return (active.index_select(0, around.ids) @ weights[-1]).index_add(0, around.owners, heard)

    def labelled(self, split: Split) -> tuple[Array, Array]:
        """Entities and their classes. With `classifier.fold`, that fifth of the training labels is the validation."""
        entity, label, part = (self.graph.artifact.column("labels", name) for name in ("entity", "label", "split"))
        if (fold := self.config.classifier.fold) is not None:
            training = np.flatnonzero(part == 0)
            part = np.where(part == 1, -1, part)
            part[training[np.lexsort([hash_ids(entity[training], 0), label[training]])][fold::FOLDS]] = 1
        return entity[part == SPLITS.index(split)], label[part == SPLITS.index(split)]

    def step(self, batch: Batch) -> Step:
        hidden = self._hidden = self.all_entities()
        around, labels = self._lessons
        loss = self.label_loss(self._logits(hidden, around), labels, batch.progress)
        if weight := self.config.classifier.penalty:
            loss = loss + weight * self.penalty()
        batch = batch.part(slice(0, SUBJECTS))
        return Step(batch, loss, self.tensor(batch.row), hidden[:0], self.entities(batch.tails))

    def label_loss(self, logits: Tensor, labels: Tensor, progress: float) -> Tensor:
        return F.cross_entropy(logits, labels)

    def penalty(self) -> Tensor:
        return self.first.square().sum()

    def beliefs(self, logits: Tensor) -> tuple[Tensor, Tensor | None]:
        """Probabilities, and any uncertainty."""
        return logits.softmax(1), None


class ERGCN(RGCN):
    """Logits are evidence for a Dirichlet distribution over the classes: α = relu(z) + 1."""

    def label_loss(self, logits: Tensor, labels: Tensor, progress: float) -> Tensor:
        epoch = progress * self.config.train.epochs
        # Ours: softplus lends its slope, or a class whose logit fell below zero early could never come back.
        evidence = logits.relu().detach() + (soft := F.softplus(logits)) - soft.detach()
        return evidential(evidence + 1, labels, min(1, epoch / (10 * self.classes)))

    def penalty(self) -> Tensor:
        return (self.first.square().sum() + self.second.square().sum()) / 2  # Adam's own weight decay

    def beliefs(self, logits: Tensor) -> tuple[Tensor, Tensor | None]:
        strength = (alpha := logits.relu() + 1).sum(1)
        return alpha / strength[:, None], self.classes / strength
