"""The distance kernels in Numba."""

import numba
import numpy as np
import torch
from numba import njit, prange
from torch import Tensor

from kgcore.ragged import Array
from kgtrain.distances import TINY

TILE = 32  # candidates that stay in cache while the queries pass
# Reordering sums lets loops vectorise. NaN must still propagate, so this is less than all of fastmath.
OPTIONS = {"cache": True, "nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz", "arcp"}}


def forward(queries: Tensor, candidates: Tensor, scale: Tensor | None, parts: int) -> Tensor:
    _threads()
    out = torch.empty(len(queries), len(candidates))
    _forward(*_arrays(queries, candidates, scale, out), parts)
    return out


def backward(
    grad: Tensor, queries: Tensor, candidates: Tensor, scale: Tensor | None, parts: int
) -> tuple[Tensor, Tensor, Tensor | None]:
    d_queries, d_scale = torch.zeros_like(queries), None if scale is None else torch.zeros_like(scale)
    d_candidates = torch.zeros(_threads(), *candidates.shape)  # a copy per thread
    _backward(*_arrays(grad, queries, candidates, scale, d_queries, d_candidates, d_scale), parts)
    return d_queries, d_candidates.sum(0), d_scale


def _arrays(*tensors: Tensor | None) -> list[Array]:
    return [np.empty((0, 0), np.float32) if tensor is None else tensor.detach().numpy() for tensor in tensors]


def _threads() -> int:
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    if torch.get_num_threads() != threads:  # starting Numba's pool resets the OpenMP count that torch shares
        torch.set_num_threads(threads)
    return threads


@njit(parallel=True, **OPTIONS)
def _forward(queries: Array, candidates: Array, scale: Array, out: Array, parts: int) -> None:
    for tile in prange(-(-len(candidates) // TILE)):
        _forward_tile(queries, candidates, scale, out, parts, tile * TILE, min((tile + 1) * TILE, len(candidates)))


@njit(**OPTIONS)
def _forward_tile(q: Array, c: Array, scale: Array, out: Array, parts: int, start: int, stop: int) -> None:
    dim, tiny = np.uint64(q.shape[1] // parts), np.float32(TINY)
    for i in range(len(q)):
        for j in range(start, stop):
            total = np.float32(0)
            if parts == 2:
                for d in range(dim):
                    real, imaginary = q[i, d] - c[j, d], q[i, dim + d] - c[j, dim + d]
                    total += np.sqrt(real * real + imaginary * imaginary + tiny)
            elif len(scale):
                for d in range(dim):
                    total += abs(q[i, d] - scale[i, d] * c[j, d])
            else:
                for d in range(dim):
                    total += abs(q[i, d] - c[j, d])
            out[i, j] = total


@njit(parallel=True, **OPTIONS)
def _backward(grad: Array, q: Array, c: Array, scale: Array, dq: Array, dc: Array, dscale: Array, parts: int) -> None:
    for thread in prange(len(dc)):
        start, stop = thread * len(q) // len(dc), (thread + 1) * len(q) // len(dc)
        for first in range(0, len(c), TILE):
            for i in range(start, stop):
                _backward_row(grad, q, c, scale, dq, dc[thread], dscale, parts, i, first, min(first + TILE, len(c)))


@njit(**OPTIONS)
def _backward_row(
    grad: Array,
    q: Array,
    c: Array,
    scale: Array,
    dq: Array,
    dc: Array,
    dscale: Array,
    parts: int,
    i: int,
    start: int,
    stop: int,
) -> None:
    dim, tiny, zero = np.uint64(q.shape[1] // parts), np.float32(TINY), np.float32(0)
    for j in range(start, stop):
        g = grad[i, j]
        if abs(g) < tiny:  # it would only bring denormal numbers
            continue
        if parts == 2:
            for d in range(dim):
                real, imaginary = q[i, d] - c[j, d], q[i, dim + d] - c[j, dim + d]
                pull = g / np.sqrt(real * real + imaginary * imaginary + tiny)
                dq[i, d] += pull * real
                dq[i, dim + d] += pull * imaginary
                dc[j, d] -= pull * real
                dc[j, dim + d] -= pull * imaginary
        elif len(scale):
            for d in range(dim):
                s, value = scale[i, d], c[j, d]
                difference = q[i, d] - s * value
                pull = g if difference > zero else (-g if difference < zero else zero)
                dq[i, d] += pull
                dscale[i, d] -= pull * value
                dc[j, d] -= pull * s
        else:
            for d in range(dim):
                difference = q[i, d] - c[j, d]
                pull = g if difference > zero else (-g if difference < zero else zero)
                dq[i, d] += pull
                dc[j, d] -= pull
