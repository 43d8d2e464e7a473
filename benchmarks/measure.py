"""What the benchmarks share: timing, a fresh process per side, and Markdown tables."""

import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor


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
