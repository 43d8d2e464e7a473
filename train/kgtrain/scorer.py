"""Scoring queries against every entity, in float32 and in chunks of bounded memory."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from kgcore.errors import Diverged
from kgcore.ragged import Array, Ragged
from kgtrain.hardware import to_device
from kgtrain.model import Model

SCORES_AT_ONCE, MOST_SCORES = 2**23, 2**27
MOST_QUERIES_AT_ONCE = 4096
SCORES_IN_CACHE = 2**18


def chunks(queries: int, entities: int) -> Iterator[slice]:
    # Among millions of entities, a product for one query at a time would do little but read the table.
    size = min(max(SCORES_AT_ONCE // entities, min(MOST_SCORES // entities, 64), 1), MOST_QUERIES_AT_ONCE)
    return (slice(start, min(start + size, queries)) for start in range(0, queries, size))


def rows_in_cache(scores: Tensor) -> int:
    """How many rows to take through several passes at a time."""
    return max((SCORES_IN_CACHE if scores.is_cpu else MOST_SCORES) // scores.shape[1], 1)


def mixed(signals: Sequence[Tensor], mix: Sequence[float]) -> Tensor:
    scores = signals[0] if mix[0] == 1 else signals[0] * mix[0]
    for signal, weight in zip(signals[1:], mix[1:]):
        scores = scores.add(signal, alpha=weight)
    # A NaN or an infinity anywhere shows in the sum, at a fraction of the cost of testing each score.
    if not scores.sum().isfinite():
        raise Diverged("the model gives non-finite scores, so training has diverged. Lower train.rate.")
    return scores


class Scorer:
    """A model in evaluation mode, with its entity vectors worked out once."""

    def __init__(self, model: Model, entities: Tensor | None = None, only: Array | None = None) -> None:
        """With `only`, there is a column for each of those entities, none of which may be in training."""
        self.model, self.backbone, self.graph = model.eval(), model.backbone, model.graph
        self.only = only
        with torch.no_grad():
            if entities is None:
                entities = self.backbone.all_entities() if only is None else self.backbone.entities(only)
        self.entities = entities.detach()

    @torch.no_grad()
    def signals(self, heads: Array, relations: Array) -> list[Tensor]:
        """The backbone's scores, then each term's signal; each [queries, entities]."""
        backbone = self.backbone
        queries = backbone.queries(heads, relations)
        extra = (
            term.signal(backbone, heads, relations, queries, self.entities) for term in self.model.signalling().values()
        )
        return [backbone.score(queries, self.entities), *extra]

    def scores(self, heads: Array, relations: Array) -> Tensor:
        return mixed(self.signals(heads, relations), self.model.mix.tolist())

    def logits(self, heads: Array, relations: Array) -> Tensor:
        scores, sharpness = self.scores(heads, relations), self.backbone.sharpness()
        return scores if sharpness == 1 else scores.mul_(sharpness)

    def best(
        self, heads: Array, relations: Array, k: int, hidden: Ragged | None = None, allowed: Array | None = None
    ) -> tuple[Array, Array]:
        """The top `k` entities and their scores. One that is `hidden`, or not `allowed`, scores minus infinity."""
        return top(hide(self.scores(heads, relations), hidden, allowed), k)

    @cached_property
    def _norms(self) -> Tensor:
        return self.entities.norm(dim=-1).clamp(min=1e-12)

    def nearest(self, ids: Array, k: int) -> tuple[Array, Array]:
        """The `k` other entities nearest to each by cosine, and those cosines."""
        vectors, found = self.entities, []
        for rows in chunks(len(ids), len(vectors)):
            own = self.backbone.tensor(ids[rows])
            cosines = (F.normalize(vectors[own], dim=-1) @ vectors.T).div_(self._norms)
            found.append(top(cosines.scatter_(1, own[:, None], -torch.inf), min(k, len(vectors) - 1)))
        return np.concatenate([ids for ids, _ in found]), np.concatenate([cosines for _, cosines in found])


def cells(rows: Ragged, device: torch.device) -> tuple[Tensor, Tensor]:
    """An index into [queries, entities]."""
    return to_device(rows.owners(), device), to_device(rows.values, device)


def hide(scores: Tensor, hidden: Ragged | None, allowed: Array | None) -> Tensor:
    if hidden is not None:
        scores[cells(hidden, scores.device)] = -torch.inf
    return scores if allowed is None else scores.masked_fill_(to_device(~allowed, scores.device), -torch.inf)


@contextmanager
def hiding(scores: Tensor, index: tuple[Tensor, Tensor]) -> Iterator[Tensor]:
    """Hide some cells for a while, which is cheaper than a copy. It yields their scores."""
    theirs = scores[index]
    scores[index] = -torch.inf
    yield theirs
    scores[index] = theirs


def top(scores: Tensor, k: int) -> tuple[Array, Array]:
    values, indices = scores.topk(min(k, scores.shape[1]))
    return indices.cpu().numpy(), values.cpu().numpy()
