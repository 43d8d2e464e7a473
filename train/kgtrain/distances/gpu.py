"""The distance kernels in Triton. Each program keeps one tile of its output in registers."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from kgtrain.distances import TINY

FORWARD_TILE = 64
OWN_ROWS, OWN_COORDINATES = 16, 64


def forward(queries: Tensor, candidates: Tensor, scale: Tensor | None, parts: int) -> Tensor:
    rows, columns = len(queries), len(candidates)
    out = queries.new_empty(rows, columns)
    # Transposed, so that one coordinate of a whole tile is one coalesced load.
    q, c = queries.T.contiguous(), candidates.T.contiguous()
    s = q if scale is None else scale.T.contiguous()
    grid = triton.cdiv(columns, FORWARD_TILE), triton.cdiv(rows, FORWARD_TILE)
    with torch.cuda.device_of(out):
        _forward[grid](q, c, s, out, rows, columns, len(q) // parts, parts, scale is not None, TINY, FORWARD_TILE)
    return out


def backward(
    grad: Tensor, queries: Tensor, candidates: Tensor, scale: Tensor | None, parts: int
) -> tuple[Tensor, Tensor, Tensor | None]:
    d_queries, d_candidates = torch.empty_like(queries), torch.empty_like(candidates)
    s, d_scale = (queries, d_queries) if scale is None else (scale, torch.empty_like(scale))
    dim = queries.shape[1] // parts
    for of_queries, own, other, g, out in [
        (True, queries, candidates, grad.T.contiguous(), d_queries),
        (False, candidates, queries, grad, d_candidates),
    ]:
        grid = triton.cdiv(len(own), OWN_ROWS), triton.cdiv(dim, OWN_COORDINATES)
        sizes, flags = (len(own), len(other), dim), (parts, scale is not None, of_queries)
        with torch.cuda.device_of(out):
            _backward[grid](g, own, other, s, out, d_scale, *sizes, *flags, TINY, OWN_ROWS, OWN_COORDINATES)
    return d_queries, d_candidates, None if scale is None else d_scale


@triton.jit(do_not_specialize=["rows", "columns"])
def _forward(  # type: ignore[no-untyped-def]
    q, c, s, out, rows, columns, dim, PARTS: tl.constexpr, SCALED: tl.constexpr, TINY: tl.constexpr, TILE: tl.constexpr
):
    i = (tl.program_id(1).to(tl.int64) * TILE + tl.arange(0, TILE))[:, None]
    j = (tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE))[None, :]
    in_rows, in_columns = i < rows, j < columns
    q_at, c_at, s_at = q + i, c + j, s + i
    q_imaginary, c_imaginary = rows.to(tl.int64) * dim, columns.to(tl.int64) * dim
    total = tl.zeros((TILE, TILE), tl.float32)
    for _ in range(dim):
        value = tl.load(c_at, in_columns, 0.0)
        if SCALED:
            real = tl.load(q_at, in_rows, 0.0) - tl.load(s_at, in_rows, 0.0) * value
        else:
            real = tl.load(q_at, in_rows, 0.0) - value
        if PARTS == 2:
            imaginary = tl.load(q_at + q_imaginary, in_rows, 0.0) - tl.load(c_at + c_imaginary, in_columns, 0.0)
            total += tl.sqrt(real * real + imaginary * imaginary + TINY)
        else:
            total += tl.abs(real)
        q_at, c_at, s_at = q_at + rows, c_at + columns, s_at + rows
    tl.store(out + i * columns + j, total, in_rows & in_columns)


@triton.jit(do_not_specialize=["owned", "others"])
def _backward(  # type: ignore[no-untyped-def]
    grad,  # [others, owned]
    own,
    other,
    s,
    out,
    d_scale,
    owned,
    others,
    dim,
    PARTS: tl.constexpr,
    SCALED: tl.constexpr,
    OF_QUERIES: tl.constexpr,
    TINY: tl.constexpr,
    ROWS: tl.constexpr,
    COORDINATES: tl.constexpr,
):
    """The gradient of the `own` side, summed over the rows of the `other`."""
    i = (tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS))[:, None]
    d = (tl.program_id(1) * COORDINATES + tl.arange(0, COORDINATES))[None, :]
    at, inside = i * (PARTS * dim) + d, (i < owned) & (d < dim)
    mine = tl.load(own + at, inside, 0.0)
    second = tl.zeros((ROWS, COORDINATES), tl.float32)  # my imaginary part, or my scale
    if PARTS == 2:
        second = tl.load(own + at + dim, inside, 0.0)
    elif SCALED and OF_QUERIES:
        second = tl.load(s + at, inside, 0.0)
    d_mine, d_second = tl.zeros_like(mine), tl.zeros_like(mine)
    grad_at, other_at, s_at = grad + i, other + d, s + d
    for _ in range(others):
        g, theirs = tl.load(grad_at, i < owned, 0.0), tl.load(other_at, d < dim, 0.0)
        if PARTS == 2:
            real, imaginary = mine - theirs, second - tl.load(other_at + dim, d < dim, 0.0)
            pull = g * tl.rsqrt(real * real + imaginary * imaginary + TINY)
            d_mine += pull * real
            d_second += pull * imaginary
        elif SCALED and OF_QUERIES:
            pull = _signed(g, mine - second * theirs)
            d_mine += pull
            d_second -= pull * theirs
        elif SCALED:
            scale = tl.load(s_at, d < dim, 0.0)
            d_mine += _signed(g, scale * mine - theirs) * scale
        else:
            d_mine += _signed(g, mine - theirs)
        grad_at, other_at, s_at = grad_at + owned, other_at + PARTS * dim, s_at + dim
    tl.store(out + at, d_mine, inside)
    if PARTS == 2:
        tl.store(out + at + dim, d_second, inside)
    elif SCALED and OF_QUERIES:
        tl.store(d_scale + at, d_second, inside)


@triton.jit
def _signed(value, sign):  # type: ignore[no-untyped-def]
    return tl.where(sign > 0, value, tl.where(sign < 0, -value, 0.0))
