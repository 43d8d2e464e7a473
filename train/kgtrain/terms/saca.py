"""SaCa: pull each subject toward its Jaccard peers, and spread the batch's entities apart."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from kgcore.ragged import Array
from kgcore.schema import ENTITY_VIEW, PAIR_VIEW, Order, View
from kgtrain.backbones.base import Backbone, Step
from kgtrain.settings.config import Config
from kgtrain.terms.base import Term


def alignment(subjects: Tensor, peers: Tensor, weights: Tensor, squared: bool) -> Tensor:
    """Eq. 8, as a weighted sum over subject-peer pairs. The norm's gradient is zero at distance zero."""
    distances = torch.linalg.vector_norm(subjects - peers, dim=-1)
    return (weights * (distances.square() if squared else distances)).sum()


def dissimilarity(vectors: Tensor) -> Tensor:
    """Eq. 9: the mean cosine over distinct pairs, without a matrix of them."""
    count = len(vectors)
    return (F.normalize(vectors, dim=-1).sum(0).square().sum() - count) / (count * (count - 1))


class Draw(NamedTuple):
    subject: Array  # positions among the subjects
    peer: Array
    weight: Array  # such that the weighted sum of distances is an unbiased estimate of Eq. 8


class Saca(Term):
    def __init__(self, backbone: Backbone) -> None:
        super().__init__(backbone)
        self.config, self.graph = backbone.config.saca, backbone.graph
        self.order: Order = "first"  # each phase of training sets this

    @staticmethod
    def is_on(config: Config) -> bool:
        return config.saca.enabled

    def draw(self, view: View, subjects: Array, rng: np.random.Generator) -> Draw:
        config = self.config
        peers, similarity = self.graph.artifact.peers(view, subjects, config.peers)
        if config.binary:
            similarity = np.ceil(similarity)
        if config.same_relation and view in PAIR_VIEW.values():
            similarity *= self.graph.pair_relation[peers] == self.graph.pair_relation[subjects][:, None]
        slots = peers.shape[1]
        if config.draws >= slots:
            subject, slot = np.nonzero(similarity)
            weight = similarity[subject, slot]
        else:  # peers are drawn in proportion to their similarity, so each draw carries an equal weight
            running = similarity.cumsum(1)
            subject = np.repeat(np.flatnonzero(running[:, -1]), config.draws)
            total = running[subject, -1]
            slot = (running[subject] < (total * (1 - rng.random(len(subject))))[:, None]).sum(1)
            weight = total / config.draws
        return Draw(subject, peers[subject, slot], (weight / (slots * len(subjects))).astype(np.float32))

    def loss(self, backbone: Backbone, step: Step) -> Tensor | float:
        config, batch = self.config, step.batch
        if batch.number % config.every:
            return 0.0
        triples = batch.rng.permutation(len(batch.tails))[: max(round(config.subject_share * len(batch.tails)), 2)]
        # With inverses in the graph, the batch's tails are as fair a sample of entities as its heads.
        ids, rows = batch.tails[triples], batch.row[triples]
        tables = [(backbone.entities, step.tail.index_select(0, backbone.tensor(triples)))]
        tables += [(lookup, lookup(ids)) for lookup in backbone.other_entity_tables()]  # type: ignore[misc]
        total = step.loss.new_zeros(())

        if config.alpha and len((drawn := self.draw(ENTITY_VIEW[self.order], ids, batch.rng)).peer):
            at, weights = backbone.tensor(drawn.subject), backbone.tensor(drawn.weight * config.alpha)
            for lookup, vectors in tables:
                total = total + alignment(vectors.index_select(0, at), lookup(drawn.peer), weights, config.squared)
        if config.beta and len((drawn := self.draw(PAIR_VIEW[self.order], batch.pairs[rows], batch.rng)).peer):
            own = step.query.index_select(0, backbone.tensor(rows[drawn.subject]))
            peers = backbone.queries(self.graph.pair_entity[drawn.peer], self.graph.pair_relation[drawn.peer])
            total = total + alignment(own, peers, backbone.tensor(drawn.weight * config.beta), config.squared)
        if config.dissimilarity and len(distinct := np.unique(ids, return_index=True)[1]) > 1:
            for _, vectors in tables:
                total = total + config.dissimilarity * dissimilarity(vectors.index_select(0, backbone.tensor(distinct)))
        return config.strength * config.every * total
