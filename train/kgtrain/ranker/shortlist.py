"""A query's likeliest answers, by the models and by the evidence, each with the ranker's inputs."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from kgcore.ragged import Array, Ragged
from kgtrain.evidence.candidates import QUERY_TRAITS, TRAITS
from kgtrain.evidence.gather import Evidence
from kgtrain.evidence.sheet import COLUMNS
from kgtrain.graph import Graph
from kgtrain.hardware import to_device
from kgtrain.scorer import cells, hide, hiding, rows_in_cache, top

FIRST_TOP, OTHER_TOP = 64, 32  # candidates from the first model, and from each other one
FLOOR = -20.0  # of a log-probability
PER_MODEL, PER_MODEL_AND_QUERY = 4, 3
LOG_PROBABILITY = 1  # its place among a model's inputs


class Judge(Protocol):
    def logits(self, heads: Array, relations: Array) -> Tensor: ...


class Popularity:
    """Stands in where no model knows the entities: an answer is as likely as it is common under the relation."""

    def __init__(self, graph: Graph, device: torch.device) -> None:
        self.graph, self.device = graph, device

    def logits(self, heads: Array, relations: Array) -> Tensor:
        graph, (distinct, shared) = self.graph, np.unique(relations, return_inverse=True)
        counts = np.tile(0.1 + 0.01 * np.log1p(graph.degrees[:-1], dtype=np.float32), (len(distinct), 1))
        pairs = graph.pairs_of_relation.take(distinct ^ 1)
        counts[pairs.owners(), graph.pair_entity[pairs.values]] += graph.answer_counts(pairs.values)
        return to_device(np.log(counts), self.device)[to_device(shared, self.device)]


class Shortlist(NamedTuple):
    candidates: Array  # [queries, slots]; -1 in unused slots
    linked: Array  # [queries, slots]
    inputs: Tensor  # [queries, slots, inputs]; evidence, traits, then each model's
    context: Tensor  # [queries, inputs]; what is so of the whole query


def input_sizes(judges: int) -> tuple[int, int]:
    return COLUMNS + TRAITS + judges * PER_MODEL, COLUMNS + QUERY_TRAITS + judges * PER_MODEL_AND_QUERY


def numbers_a_row(graph: Graph, slots: int) -> int:
    """What a query holds at most: its scores, or the inputs of a long list."""
    return max(graph.entities, slots * input_sizes(1)[0])


@torch.no_grad()
def shortlist(
    evidence: Evidence,
    logits: Sequence[Tensor],
    heads: Array,
    relations: Array,
    *,
    hidden: Ragged | None = None,
    allowed: Array | None = None,
    extra: Array | None = None,
    at_least: int = 0,
) -> Shortlist:
    """A candidate's inputs depend on the query alone, never on what else is listed, `hidden` or `allowed`.

    By default the training answers are hidden. `extra` [queries, n] candidates take the last slots.
    """
    anchors, device = evidence.graph.training_answers(heads, relations), logits[0].device
    summaries = [_summarise(scores, cells(anchors, device)) for scores in logits]
    given = np.empty((len(heads), 0), np.int64)
    for scores, summary in zip(logits, summaries):
        wanted = OTHER_TOP if given.size else max(FIRST_TOP, at_least)
        if hidden is None and allowed is None:
            ids, values = (part[:, :wanted].cpu().numpy() for part in (summary.ids, summary.values))
        else:
            ids, values = top(hide(scores.clone(), anchors if hidden is None else hidden, allowed), wanted)
        repeated = (ids[:, :, None] == given[:, None]).any(2)
        given = np.concatenate([given, np.where(np.isfinite(values) & ~repeated, ids, -1)], 1)
    extra = given[:, :0] if extra is None else extra
    found = evidence.gather(heads, relations, given, extra, anchors if hidden is None else hidden, allowed)

    columns = to_device(found.candidates.clip(0), device)
    inputs = [to_device(found.evidence, device), to_device(found.traits, device)]
    context = [to_device(found.query, device)]
    for scores, summary in zip(logits, summaries):
        own = scores.gather(1, columns)
        log_p = (own - summary.mass[:, None]).clamp(FLOOR, 0)
        place = torch.searchsorted(-summary.values, -own).float().log1p()
        inputs.append(torch.stack([own, log_p, (log_p / 2).exp(), place], -1))
        context.append(summary.context)
    return Shortlist(found.candidates, found.linked, torch.cat(inputs, -1), torch.cat(context, -1))


class _Summary(NamedTuple):
    """Of one model's scores for the entities that are not training answers."""

    values: Tensor  # [queries, FIRST_TOP], descending
    ids: Tensor
    mass: Tensor  # [queries]; their log-sum-exp
    context: Tensor


def _summarise(scores: Tensor, anchors: tuple[Tensor, Tensor]) -> _Summary:
    with hiding(scores, anchors) as theirs:
        values, ids = scores.topk(min(FIRST_TOP, scores.shape[1]))
        best = values[:, 0].nan_to_num(neginf=0)
        blocks = zip(*(part.split(rows_in_cache(scores)) for part in (scores, best[:, None])))
        mass = best + torch.cat([(block - most).clamp_(min=2 * FLOOR).exp_().sum(1) for block, most in blocks]).log()
    odds = torch.zeros_like(mass).index_add_(0, anchors[0], (theirs - mass[anchors[0]]).clamp(max=-FLOOR).exp())
    return _Summary(values, ids, mass, torch.stack([(best - mass).clamp(max=0), mass, odds.log1p().clamp(max=8)], 1))
