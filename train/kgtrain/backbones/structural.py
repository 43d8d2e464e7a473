"""What all backbones with a vector per entity and relation share: tables, negatives and the loss."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from kgcore.ragged import Array
from kgtrain import losses, team
from kgtrain.backbones.base import Backbone, Step
from kgtrain.backbones.table import Table
from kgtrain.batches import Batch, Ids, draw_negatives

RIVAL_RELATIONS = 8


@dataclass
class StructuralStep(Step):
    relation_ids: Tensor  # [rows]
    head: Tensor  # [rows, ...], as stored
    relation: Tensor  # [rows, ...], as stored


class _Sample(NamedTuple):
    rows: Tensor  # [negatives, ...], as stored
    ids: Tensor  # [negatives], ascending
    log_stands_for: Tensor  # [negatives]
    heads: Tensor  # [rows, ...]; each query's own head, as a candidate is stored


class _Adversaries(NamedTuple):
    rows: Tensor
    is_answer: Tensor  # [rows, negatives]


_Negatives = _Sample | _Adversaries


class Structural(Backbone):
    """A subclass fills the two tables and gives `query`."""

    parts: ClassVar[int] = 1  # 2 where a vector holds real parts, then imaginary parts
    entity: Table
    relation: Table

    def query(self, head: Tensor, relation: Tensor) -> Tensor:
        """From rows of the two tables."""
        raise NotImplementedError

    def embed(self, rows: Tensor) -> Tensor:
        """Candidate vectors from rows of the entity table."""
        return rows

    @property
    def head_table(self) -> Table:
        return self.entity

    def factors(self, step: StructuralStep) -> tuple[list[Tensor], list[Tensor]]:
        """The vectors whose size a penalty should limit: those of each row, and those of each triple."""
        return [step.head, step.relation], [step.tail]

    def entities(self, ids: Array, hide: Array | None = None) -> Tensor:
        return self.embed(self.entity(ids))

    def all_entities(self) -> Tensor:
        return self.embed(self.entity.weight)

    def all_relations(self) -> Tensor:
        return self.relation.weight

    def queries(self, heads: Array, relations: Array, hide: Array | None = None) -> Tensor:
        return self.query(self.head_table(heads), self.relation(relations))

    def relation_logits(self, step: StructuralStep) -> tuple[Tensor, Tensor]:
        """Scores of each triple under rival relations, and the column of its own. Here the rivals are a sample."""
        rivals = [self.query(step.head, relation) for relation in self._rival_relations(step)]
        scores = [self.score_pairs(query.index_select(0, step.row), step.tail) for query in (step.query, *rivals)]
        return torch.stack(scores, 1), torch.zeros_like(step.row)

    def _rival_relations(self, step: StructuralStep) -> list[Tensor]:
        count = self.graph.relations
        shifts = 1 + step.batch.rng.choice(count - 1, min(RIVAL_RELATIONS, count - 1), replace=False)
        return [self.relation((step.relation_ids + shift) % count) for shift in shifts.tolist()]

    def compile_step(self) -> None:
        self._judge = torch.compile(self._judge, dynamic=True)  # type: ignore[method-assign]
        self._rival_relations = torch.compiler.disable(self._rival_relations)  # type: ignore[method-assign]

    def step(self, batch: Batch) -> StructuralStep:
        ids, parts = batch.on(self.device), team.shares(len(batch.heads))
        head, relation, tail = self.head_table(ids.heads), self.relation(ids.relations), self.entity(ids.tails)
        if len(parts) == 1:
            each, query, tail = self._judge(ids, head, relation, tail, self._negatives(batch, ids))
        else:
            rows, spans = team.mine(parts), [batch.triples_of(part) for part in parts]
            own = (part := batch.part(rows)).on(self.device)
            each = self._judge(own, head[rows], relation[rows], tail[team.mine(spans)], self._negatives(part, own))[0]
            each = team.gather(each, [span.stop - span.start for span in spans])
            query, tail = self.query(head, relation), self.embed(tail)
        loss = each.mean() if self.config.loss.weighting == "none" else (each * self.tensor(self._shares(batch))).sum()
        return StructuralStep(batch, loss, ids.row, query, tail, ids.relations, head, relation)

    def _negatives(self, batch: Batch, ids: Ids) -> _Negatives | None:
        config = self.config.loss
        if config.kind == "softmax":
            return None
        drawn, stands_for = draw_negatives(self.graph, config.negatives, config.popular, batch.rng)
        sent = self.tensor(drawn)
        if config.kind == "sampled":
            return _Sample(self.entity(sent), sent, self.tensor(np.log(stands_for)), self.entity(ids.heads))
        return _Adversaries(self.entity(sent), self.tensor(self.graph.answer_mask(batch.pairs, drawn)))

    def _judge(
        self, ids: Ids, head: Tensor, relation: Tensor, tail: Tensor, negatives: _Negatives | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """From rows of the tables to each triple's loss, the queries and the tails. It reads nothing from the host."""
        query, tail = self.query(head, relation), self.embed(tail)
        if negatives is None:
            return losses.full_softmax(self.score(query, self.all_entities()), ids.row, ids.tails), query, tail
        positive = self.score_pairs(query.index_select(0, ids.row), tail)
        scores = self.score(query, self.embed(negatives.rows)).float()
        if isinstance(negatives, _Adversaries):
            scores = scores.masked_fill(negatives.is_answer, losses.MASKED)
            return losses.self_adversarial(positive, scores, ids.row, self.config.loss.temperature), query, tail
        # The head is the hardest negative of a symmetric relation, and a sample would seldom hold it.
        own_head = self.score_pairs(query, self.embed(negatives.heads))
        own_head, scores = _counted_once(ids, negatives.ids, own_head, scores + negatives.log_stands_for)
        return losses.sampled_softmax(positive, own_head, scores, ids.row), query, tail

    def _shares(self, batch: Batch) -> Array:
        graph = self.graph
        if self.config.loss.weighting == "degree":  # DURA's class weights
            weights = 0.1 + 0.9 * graph.degrees[batch.tails] / graph.degrees.max()
        else:  # RotatE's subsampling weights
            backwards = graph.artifact.find_pairs(batch.tails, batch.relations[batch.row] ^ 1)
            weights = (graph.answer_counts(batch.pairs)[batch.row] + graph.answer_counts(backwards) + 6) ** -0.5
        return (weights / weights.sum()).astype(np.float32)


def _counted_once(ids: Ids, drawn: Tensor, own_head: Tensor, negatives: Tensor) -> tuple[Tensor, Tensor]:
    """Mask a row's head where it is also a tail of the row, and a negative where it is either."""
    own_head = own_head.index_add(0, ids.row, (ids.tails == ids.heads[ids.row]).to(own_head.dtype) * losses.MASKED)
    rows = torch.cat([ids.row, torch.arange(len(ids.heads), device=drawn.device)])
    counted = torch.cat([ids.tails, ids.heads])
    columns = torch.searchsorted(drawn, counted).clamp(max=len(drawn) - 1)
    masks = (drawn[columns] == counted).to(negatives.dtype) * losses.MASKED
    return own_head, negatives.flatten().index_add(0, rows * len(drawn) + columns, masks).view_as(negatives)


def complex_product(a: Tensor, b: Tensor, conjugate_a: bool = False) -> Tensor:
    (a_re, a_im), (b_re, b_im), sign = a.chunk(2, -1), b.chunk(2, -1), -1 if conjugate_a else 1
    return torch.cat(
        [torch.addcmul(a_re * b_re, a_im, b_im, value=-sign), torch.addcmul(a_re * b_im, a_im, b_re, value=sign)], -1
    )
