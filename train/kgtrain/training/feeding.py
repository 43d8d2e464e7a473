"""Getting batches to the device before the steps that need them.

Batches are gathered from the mapped tables a window at a time, and a window goes over in one pinned copy. A thread
prepares the next while this one trains. A small graph has whole epochs on the device at once.
"""

from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby, islice

import torch

from kgtrain.batches import Batch, Epoch, Ids, steps_per_epoch
from kgtrain.graph import Graph
from kgtrain.hardware import to_device_together
from kgtrain.settings.config import Config

WINDOW_TRIPLES, MOST_WINDOW_STEPS = 2**20, 512


def feed(graph: Graph, config: Config, steps: range, device: torch.device) -> Generator[Batch, None, None]:
    """The batches of these steps of a run."""
    batches, size = _batches(graph, config, steps), min(WINDOW_TRIPLES // config.train.batch + 1, MOST_WINDOW_STEPS)

    def window() -> list[Batch]:
        if device.type == "cuda":  # or this thread would pin memory through the first card
            torch.cuda.set_device(device)
        found = [*islice(batches, size)]
        columns = [column for batch in found for column in batch.columns()]
        sent = iter(to_device_together(columns, device) if found else ())
        return [batch._replace(sent=Ids(*islice(sent, len(Ids._fields)))) for batch in found]

    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(window)
        while ready := coming.result():
            coming = thread.submit(window)
            yield from ready


def _batches(graph: Graph, config: Config, steps: range) -> Iterator[Batch]:
    per_epoch = steps_per_epoch(graph, config.train.batch)
    for number, own in groupby(steps, lambda step: step // per_epoch):
        epoch = Epoch(graph, config.train.batch, config.train.group, config.seed, number)
        yield from (epoch.batch(step % per_epoch, step / (config.train.epochs * per_epoch)) for step in own)
        del epoch  # the order of a large graph's edges is not held twice
