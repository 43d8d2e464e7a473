"""Data parallelism under torchrun. With one process, everything here does nothing.

Every rank holds the whole batch and makes the same draws. Only the costly part of a step is shared out: the encoder
passes, or the scoring of candidates. Its results are gathered, so each rank goes on to the same loss over the whole
batch, and no term needs to know about ranks.
"""

import atexit
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

from kgcore.ragged import Array

PATIENCE = timedelta(hours=6)  # the others wait while the leader fits the ranker

_in_step = ContextVar("in_step", default=False)


def join(device: torch.device) -> None:
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dist.is_initialized():
        if device.type == "cuda":
            torch.cuda.set_device(device)
        dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo", timeout=PATIENCE)
        atexit.register(dist.destroy_process_group)


def size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def leads() -> bool:
    """Only the leader writes files."""
    return rank() == 0


def anyone(*flags: bool) -> list[bool]:
    """Whether each flag is set on any rank. With no flags, it just waits for the others."""
    if size() == 1:
        return [*flags]
    dist.all_reduce(votes := torch.tensor([0, *flags]))
    return votes[1:].bool().tolist()


@contextmanager
def in_step() -> Iterator[None]:
    """Within this, all ranks make the same calls, so work may be shared out."""
    token = _in_step.set(True)
    try:
        yield
    finally:
        _in_step.reset(token)


def shares(count: int) -> list[slice]:
    """Each rank's run of `count` items; a single run where the work cannot be shared."""
    parts = size() if _in_step.get() and count >= size() else 1
    return [slice(count * part // parts, count * (part + 1) // parts) for part in range(parts)]


def mine(parts: Sequence[Any]) -> Any:
    return parts[rank() % len(parts)]


def gather(own: Tensor, counts: Sequence[int]) -> Tensor:
    """Every rank's rows, end to end. `counts` has one number if the work was not shared."""
    return own if len(counts) == 1 else _Gather.apply(own, counts)


def gather_columns(own: Array, parts: Sequence[slice]) -> Array:
    counts = [part.stop - part.start for part in parts]
    return gather(torch.from_numpy(np.ascontiguousarray(own.T)), counts).numpy().T


def average_gradients(parameters: Iterable[nn.Parameter]) -> None:
    for parameter in parameters if size() > 1 else ():
        if (grad := parameter.grad) is None:
            continue
        if grad.is_sparse:  # only the touched rows travel
            grad, counts = grad.coalesce(), torch.zeros(size(), dtype=torch.int64)
            counts[rank()] = len(grad.values())
            dist.all_reduce(counts)
            rows, values = (_joined(part, counts.tolist()) for part in (grad.indices()[0], grad.values()))
            parameter.grad = torch.sparse_coo_tensor(rows[None], values / size(), grad.shape, check_invariants=False)
        else:
            parameter.grad = grad = grad.contiguous().div_(size())
            dist.all_reduce(grad)


def _joined(own: Tensor, counts: Sequence[int]) -> Tensor:
    padded = own.new_zeros(max(counts), *own.shape[1:])
    padded[: len(own)] = own
    dist.all_gather(pieces := [torch.empty_like(padded) for _ in counts], padded)
    return torch.cat([piece[:count] for piece, count in zip(pieces, counts)])


class _Gather(torch.autograd.Function):
    """All ranks compute the same loss, so each already has its own rows' whole gradient. Averaging will divide it."""

    @staticmethod
    def forward(ctx: Any, own: Tensor, counts: Sequence[int]) -> Tensor:
        ctx.rows = slice(sum(counts[: rank()]), sum(counts[: rank() + 1]))
        return _joined(own, counts)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return grad[ctx.rows] * size(), None
