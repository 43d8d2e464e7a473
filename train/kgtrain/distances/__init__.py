"""Σᵢ |qᵢ − sᵢ·cᵢ| between queries and candidates, without a [queries, candidates, dimension] tensor.

With `parts=2` a vector holds real parts, then imaginary parts, |·| is the complex modulus, and there is no scale s.
"""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor

TINY = 1e-18  # under a square root, it gives a zero gradient at distance zero


def paired(queries: Tensor, candidates: Tensor, scale: Tensor | None = None, parts: int = 1) -> Tensor:
    """Each query against its own candidate. With broadcasting, this is also the slow twin of `all_pairs`."""
    difference = queries - (candidates if scale is None else scale * candidates)
    if parts == 1:
        return difference.abs().sum(-1)
    real, imaginary = difference.chunk(2, -1)
    return (real * real + imaginary * imaginary + TINY).sqrt().sum(-1)


def all_pairs(queries: Tensor, candidates: Tensor, scale: Tensor | None = None, parts: int = 1) -> Tensor:
    """[queries, candidates], in float32."""
    inputs = (None if tensor is None else tensor.float().contiguous() for tensor in (queries, candidates, scale))
    return _AllPairs.apply(*inputs, parts)


def _kernels(tensor: Tensor) -> ModuleType:
    if tensor.is_cuda:
        from kgtrain.distances import gpu

        return gpu
    from kgtrain.distances import cpu

    return cpu


class _AllPairs(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, queries: Tensor, candidates: Tensor, scale: Tensor | None, parts: int) -> Tensor:
        ctx.save_for_backward(queries, candidates, scale)
        ctx.parts = parts
        return _kernels(queries).forward(queries, candidates, scale, parts)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return *_kernels(grad).backward(grad.float().contiguous(), *ctx.saved_tensors, ctx.parts), None
