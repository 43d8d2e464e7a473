"""The ranker's network: one small perceptron for each fold of the validation triples, held side by side."""

import numpy as np
import torch
from torch import Tensor, nn

from kgcore.artifact import pair_key
from kgcore.hashing import hash_ids
from kgcore.ragged import Array
from kgtrain.hardware import to_device

FOLDS, SECOND_WIDTH = 4, 16
CANDIDATES_IN_CACHE, CANDIDATES_ON_GPU = 2**12, 2**18  # at once


def fold_of(heads: Array, tails: Array) -> Array:
    """All the triples between two entities, either way round, fall in one fold."""
    return (hash_ids(pair_key(np.minimum(heads, tails), np.maximum(heads, tails)), 0) % FOLDS).astype(np.int64)


def of_folds(scores: Tensor, folds: Array) -> Tensor:
    """From [rows, slots, folds] to [rows, slots]: each row's own fold, or for -1 the mean of them all."""
    choices = torch.cat([scores, scores.mean(-1, keepdim=True)], -1)
    return choices[torch.arange(len(folds), device=scores.device), :, to_device(folds, scores.device)]


class Network(nn.Module):
    """A linear term, plus two hidden layers that also see the query's context and relation."""

    mean: Tensor
    spread: Tensor
    context_mean: Tensor
    context_spread: Tensor

    def __init__(self, inputs: int, context: int, relations: int, width: int) -> None:
        super().__init__()
        for prefix, size in (("", inputs), ("context_", context)):
            self.register_buffer(f"{prefix}mean", torch.zeros(size))
            self.register_buffer(f"{prefix}spread", torch.ones(size))
        self.linear = nn.Parameter(torch.zeros(inputs, FOLDS))
        self.first = nn.Parameter(torch.randn(inputs, FOLDS * width) * 0.5 * inputs**-0.5)
        self.context = nn.Parameter(torch.randn(context, FOLDS * width) * 0.03)
        self.bias = nn.Parameter(torch.zeros(FOLDS * width))
        self.relation = nn.Parameter(torch.zeros(relations + 1, FOLDS * width))  # the last is for any unknown one
        self.second = nn.Parameter(torch.randn(FOLDS, width, SECOND_WIDTH) * width**-0.5)
        self.second_bias = nn.Parameter(torch.zeros(FOLDS, 1, SECOND_WIDTH))
        self.last = nn.Parameter(torch.zeros(FOLDS, SECOND_WIDTH, 1))

    def forward(self, inputs: Tensor, context: Tensor, relations: Tensor) -> Tensor:
        """[queries, slots, folds], from inputs [queries, slots, n], context [queries, m] and relations [queries]."""
        # Candidates run along the last axis, which makes the products long and thin layers cheap.
        shape, columns = inputs.shape[:2], ((inputs - self.mean) / self.spread).flatten(0, 1).T
        shift = torch.addmm(self.bias, (context - self.context_mean) / self.context_spread, self.context)
        shift = shift + self.relation.index_select(0, relations)
        hidden = ((self.first.T @ columns).view(-1, *shape) + shift.T[..., None]).relu_().view(FOLDS, -1, shape.numel())
        hidden = torch.baddbmm(self.second_bias.mT, self.second.mT, hidden).relu_()
        scores = torch.addmm((self.last.mT @ hidden).squeeze(1), self.linear.T, columns)
        return scores.view(FOLDS, *shape).permute(1, 2, 0)

    @torch.no_grad()
    def scores(self, inputs: Tensor, context: Tensor, relations: Tensor) -> Tensor:
        size = max((CANDIDATES_IN_CACHE if inputs.is_cpu else CANDIDATES_ON_GPU) // inputs.shape[1], 1)
        return torch.cat(
            [self(*parts) for parts in zip(inputs.split(size), context.split(size), relations.split(size))]
        )
