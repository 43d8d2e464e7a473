"""What the benchmarks share: timing, a fresh process per side, and Markdown tables."""

import multiprocessing
import statistics
import subprocess
import sys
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


# A child's peak starts from its parent's, so the parent must be small.
LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


def command(program, *arguments):
    """The seconds and peak bytes of one of our commands, start-up included."""
    line = [sys.executable, "-c", LAUNCHER, Path(sys.executable).with_name(program), *map(str, arguments)]
    done = subprocess.run(line, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return tuple(map(float, done.stdout.split()))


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
