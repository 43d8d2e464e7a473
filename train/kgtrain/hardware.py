"""Choosing the device and the precision."""

import ctypes
import os
import platform
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path

import numpy as np
import torch

from kgcore.errors import KGError
from kgcore.ragged import Array

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def choose_device(name: str | None) -> torch.device:
    if name in (None, "auto"):
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cuda" and "LOCAL_RANK" in os.environ:  # under torchrun, a card to each rank
        name = f"cuda:{os.environ['LOCAL_RANK']}"
    kind, _, index = str(name).partition(":")
    usable = kind == "cpu" or (kind == "cuda" and (int(index) if index.isdecimal() else 0) < torch.cuda.device_count())
    if not usable or (index and not index.isdecimal()):
        raise KGError(f"there is no device {name!r} here ({torch.cuda.device_count()} CUDA devices). Try --device cpu.")
    return torch.device(str(name))


def uses_bfloat16(device: torch.device, precision: str) -> bool:
    if precision != "auto":
        return precision == "bfloat16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()  # emulated bfloat16 is several times slower than float32


def mixed_precision(device: torch.device, precision: str) -> AbstractContextManager:
    return torch.autocast(device.type, torch.bfloat16, enabled=uses_bfloat16(device, precision))


def full_precision(device: torch.device) -> AbstractContextManager:
    return torch.autocast(device.type, enabled=False)


def to_device(array: Array, device: torch.device) -> torch.Tensor:
    """Integers arrive as int64, ready to index with."""
    copy = torch.from_numpy(array.astype(np.int64 if array.dtype.kind in "iu" else array.dtype, order="C"))
    return (copy.pin_memory() if device.type == "cuda" else copy).to(device, non_blocking=True)


def to_device_together(arrays: Sequence[Array], device: torch.device) -> Sequence[torch.Tensor]:
    """Flat arrays of integers, in a single copy."""
    return to_device(np.concatenate(arrays), device).split([*map(len, arrays)])


def total_memory(device: torch.device) -> int:
    """Bytes, within a container's limit if there is one."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 8 * 2**30
    limit = Path("/sys/fs/cgroup/memory.max")
    stated = limit.read_text().strip() if limit.exists() else ""
    return min(physical, int(stated)) if stated.isdecimal() else physical


@cache
def keep_freed_memory() -> None:
    """Stop glibc from returning each large tensor to the kernel, which would fault its pages in anew every step."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 2**28)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error)
