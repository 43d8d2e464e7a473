"""The ranking losses, as functions of scores. Each returns one value per triple, or their mean where it says so."""

from typing import Any

import torch
from torch import Tensor
from torch.distributions import Dirichlet, kl_divergence
from torch.nn import functional as F

MASKED = -1e4
NEGLIGIBLE = -50  # a lower log-probability would lead to denormal numbers, on which matrix products crawl


class _SharedSoftmax(torch.autograd.Function):
    """Autograd would build two more [rows, entities] tensors; this turns the saved one into the gradient."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, row: Tensor, tail: Tensor) -> Tensor:
        log_p = logits.log_softmax(1, dtype=torch.float32)
        ctx.save_for_backward(log_p, row, tail)
        return -log_p[row, tail]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        log_p, row, tail = ctx.saved_tensors
        per_row = grad.new_zeros(len(log_p)).index_add_(0, row, grad)
        result = log_p.clamp_(min=NEGLIGIBLE).exp_().mul_(per_row[:, None])
        result.view(-1).index_add_(0, row * result.shape[1] + tail, -grad)
        return result, None, None


def full_softmax(logits: Tensor, row: Tensor, tail: Tensor) -> Tensor:
    """Cross-entropy over all entities. logits [rows, entities]; row and tail [triples]."""
    return _SharedSoftmax.apply(logits, row, tail)


def sampled_softmax(positive: Tensor, own_head: Tensor, negatives: Tensor, row: Tensor) -> Tensor:
    """`full_softmax`, with each row's sum estimated from its tails, its head and a sample of the other entities.

    positive [triples]; own_head [rows]; negatives [rows, n], each raised by the log of how many it stands for.
    """
    with torch.no_grad():
        top = torch.maximum(negatives.amax(1), own_head).scatter_reduce(0, row, positive, "amax")
    total = (negatives - top[:, None]).clamp(min=NEGLIGIBLE).exp().sum(1) + (own_head - top).exp()
    total = total.index_add(0, row, (positive - top[row]).exp())
    return (total.log() + top).index_select(0, row) - positive


def self_adversarial(positive: Tensor, negatives: Tensor, row: Tensor, temperature: float) -> Tensor:
    """RotatE's loss: hard negatives weigh more, and no gradient flows through their weights."""
    weights = (temperature * negatives.detach()).softmax(1)
    return (F.softplus(-positive) + (weights * F.softplus(negatives)).sum(1)[row]) / 2


def info_nce(logits: Tensor, false_negatives: Tensor) -> Tensor:
    """SimKGC's mean loss, along the rows and down the columns of the leading square, whose diagonal is positive."""
    size = len(logits)
    logits = logits.float().masked_fill(false_negatives.clone().fill_diagonal_(False), MASKED)
    positives = torch.arange(size, device=logits.device)
    return F.cross_entropy(logits, positives) + F.cross_entropy(logits[:, :size].T, positives)


def evidential(alpha: Tensor, labels: Tensor, annealing: float) -> Tensor:
    """E-R-GCN's mean loss: the expected cross-entropy under Dir(α), plus a pull of the wrong classes toward flat."""
    wrong = Dirichlet(alpha.scatter(1, labels[:, None], 1.0), validate_args=False)
    expected = alpha.sum(1).digamma() - alpha.gather(1, labels[:, None])[:, 0].digamma()
    return (expected + annealing * kl_divergence(wrong, Dirichlet(torch.ones_like(alpha), validate_args=False))).mean()
