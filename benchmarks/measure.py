"""What the benchmarks share: timing, a fresh process per side, and Markdown tables."""

import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path


def seconds(work, repeats=1, wait=lambda: None):
    """The median time of `work`. `wait` returns once a device has finished."""
    times = []
    for _ in range(repeats):
        wait()
        start = time.perf_counter()
        work()
        wait()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def command(program, *arguments):
    """The seconds and peak bytes of one of our commands, start-up included."""
    line, start = [Path(sys.executable).with_name(program), *map(str, arguments)], time.perf_counter()
    with tempfile.TemporaryFile() as errors:
        _, status, used = os.wait4(subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=errors).pid, 0)
        errors.seek(0)
        assert status == 0, f"{line} failed: {errors.read().decode()}"
    return time.perf_counter() - start, used.ru_maxrss * 1024


def in_own_process(function, *arguments):
    """Neither side of a comparison then inherits the other's allocator settings, threads or heap."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def header(*names):
    row(*names)
    row(*["---"] * len(names))


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def waiter(device):
    import torch

    return torch.cuda.synchronize if device == "cuda" else lambda: None
