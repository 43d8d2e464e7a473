"""What all backbones with a vector per entity and relation share: tables, negatives and the loss."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kgcore.ragged import Array, find_sorted
from kgtrain import losses, team
from kgtrain.backbones.base import Backbone, Step
from kgtrain.batches import Batch, draw_negatives
from kgtrain.hardware import to_device

SPARSE_FROM_ROWS = 1000  # a smaller table is cheaper to update whole
RIVAL_RELATIONS = 8


class Table(nn.Module):
    def __init__(self, kind: Literal["entities", "relations"], weight: Tensor) -> None:
        super().__init__()
        self.kind = kind
        self.weight = nn.Parameter(weight)

    def forward(self, ids: Array) -> Tensor:
        return F.embedding(to_device(ids, self.weight.device), self.weight, sparse=len(self.weight) >= SPARSE_FROM_ROWS)


def tables_of(model: nn.Module) -> dict[str, Table]:
    """By the name of their weights."""
    return {f"{name}.weight": table for name, table in model.named_modules() if isinstance(table, Table)}


@dataclass
class StructuralStep(Step):
    head: Tensor  # [rows, ...], as stored
    relation: Tensor  # [rows, ...], as stored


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

    def head_rows(self, ids: Array) -> Tensor:
        return self.entity(ids)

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
        return self.query(self.head_rows(heads), self.relation(relations))

    def relation_logits(self, step: StructuralStep) -> tuple[Tensor, Tensor]:
        """Scores of each triple under rival relations, and the column of its own. Here the rivals are a sample."""
        batch, count = step.batch, self.graph.relations
        shifts = 1 + batch.rng.choice(count - 1, min(RIVAL_RELATIONS, count - 1), replace=False)
        rivals = (self.query(step.head, self.relation((batch.relations + shift) % count)) for shift in shifts)
        scores = [self.score_pairs(query.index_select(0, step.row), step.tail) for query in (step.query, *rivals)]
        return torch.stack(scores, 1), torch.zeros_like(step.row)

    def step(self, batch: Batch) -> StructuralStep:
        head, relation, tail = self.head_rows(batch.heads), self.relation(batch.relations), self.entities(batch.tails)
        query, row, config = self.query(head, relation), self.tensor(batch.row), self.config.loss
        if len(parts := team.shares(len(batch.heads))) == 1:
            each = self._losses(batch, query, tail, row)
        else:
            rows, spans = team.mine(parts), [batch.triples_of(part) for part in parts]
            own = self._losses(
                batch.part(rows), query[rows], tail[team.mine(spans)], row[team.mine(spans)] - rows.start
            )
            each = team.gather(own, [span.stop - span.start for span in spans])
        loss = each.mean() if config.weighting == "none" else (each * self.tensor(self._shares(batch))).sum()
        return StructuralStep(batch, loss, row, query, tail, head, relation)

    def _losses(self, batch: Batch, query: Tensor, tail: Tensor, row: Tensor) -> Tensor:
        """One for each triple."""
        config = self.config.loss
        if config.kind == "softmax":
            return losses.full_softmax(self.score(query, self.all_entities()), row, self.tensor(batch.tails))
        drawn, stands_for = draw_negatives(self.graph, config.negatives, config.popular, batch.rng)
        negatives = self.score(query, self.entities(drawn)).float()
        positive = self.score_pairs(query.index_select(0, row), tail)
        if config.kind == "sampled":
            negatives = negatives + self.tensor(np.log(stands_for))
            return losses.sampled_softmax(positive, *self._counted_once(batch, query, drawn, negatives), row)
        negatives = negatives.masked_fill(self.tensor(self.graph.answer_mask(batch.pairs, drawn)), losses.MASKED)
        return losses.self_adversarial(positive, negatives, row, config.temperature)

    def _counted_once(self, batch: Batch, query: Tensor, drawn: Array, negatives: Tensor) -> tuple[Tensor, Tensor]:
        """The score of each row's own head, and the negatives without that head and the row's tails.

        The head is the hardest negative of a symmetric relation, and a sample would seldom hold it.
        """
        is_tail = np.bincount(batch.row, batch.tails == batch.heads[batch.row]) > 0
        own_head = self.score_pairs(query, self.entities(batch.heads)).masked_fill(self.tensor(is_tail), losses.MASKED)
        rows = np.concatenate([batch.row, np.arange(len(batch.heads))])
        columns = find_sorted(drawn, np.concatenate([batch.tails, batch.heads]))
        cells = self.tensor((rows * len(drawn) + columns)[columns >= 0])
        return own_head, negatives.flatten().index_fill(0, cells, losses.MASKED).view_as(negatives)

    def _shares(self, batch: Batch) -> Array:
        graph = self.graph
        if self.config.loss.weighting == "degree":  # DURA's class weights
            weights = 0.1 + 0.9 * graph.degrees[batch.tails] / graph.degrees.max()
        else:  # RotatE's subsampling weights
            backwards = graph.artifact.find_pairs(batch.tails, batch.relations[batch.row] ^ 1)
            weights = (graph.answer_counts(batch.pairs)[batch.row] + graph.answer_counts(backwards) + 6) ** -0.5
        return (weights / weights.sum()).astype(np.float32)


def complex_product(a: Tensor, b: Tensor, conjugate_a: bool = False) -> Tensor:
    (a_re, a_im), (b_re, b_im), sign = a.chunk(2, -1), b.chunk(2, -1), -1 if conjugate_a else 1
    return torch.cat(
        [torch.addcmul(a_re * b_re, a_im, b_im, value=-sign), torch.addcmul(a_re * b_im, a_im, b_re, value=sign)], -1
    )
