"""The tables that follow from the training graph: anchors, the four views' peers, and paths."""

import logging
import shutil
import time
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from kgcore.errors import KGError
from kgcore.manifest import Settings, ViewSummary
from kgcore.schema import ENTITY_VIEW, View
from kgcore.writer import Writer
from kgprep.choices import Means
from kgprep.graph import InverseGraph
from kgprep.paths import predictive_paths
from kgprep.proximity.peers import find_peers
from kgprep.proximity.views import ORDER, Views
from kgprep.stages import Stages

log = logging.getLogger("kgcomplete")

SECONDS_FOR_A_WORKER = 60


def write_derived(
    writer: Writer, graph: InverseGraph, settings: Settings, stages: Stages, means: Means, work: Path
) -> dict[View, ViewSummary]:
    writer.numeric("pairs", {"entity": graph.pair_entity, "relation": graph.pair_relation})
    writer.numeric("anchor_offsets", {"offset": graph.anchors.offsets})
    writer.numeric("anchors", {"pair": graph.anchors.owners(), "tail": graph.anchors.values})
    training = writer.tables["train"].values_sha256, graph.entities, settings.seed
    stages.declare("paths", training)
    for view in ORDER:
        search = settings.peer_slots(view), settings.budget, settings.memory, settings.max_frequency
        stages.declare(f"peers_{view}", training, search, view.endswith("high") and settings.hops)
    for stale in {*work.glob("*")} - {work / key for key in stages.keys.values()}:
        shutil.rmtree(stale)

    summaries, started = {}, time.perf_counter()
    with ThreadPoolExecutor(means.threads) as pool, _cluster(means.scheduler) as cluster:
        views = Views(graph, settings, means.exact, pool)
        for view in ORDER:
            table = f"peers_{view}"
            earlier = stages.earlier.manifest.views.get(view) if stages.earlier else None
            if earlier and (earlier.method == "exact" or not means.exact) and stages.reuse(table, writer):
                summaries[view] = earlier
                continue
            blocks, summaries[view] = find_peers(
                view, views.get(view), settings, work / stages.keys[table], pool, cluster
            )
            subjects = graph.entities if view in ENTITY_VIEW.values() else len(graph.pair_entity)
            writer.in_parts(table, subjects, blocks.k, lambda rows, blocks=blocks: blocks.of(rows)._asdict())  # type: ignore[misc]
            log.info("Peers of %s done at %.1f s", view, time.perf_counter() - started)
        del views
        if not stages.reuse("paths", writer):
            writer.numeric("paths", predictive_paths(graph, settings.seed, pool))
            log.info("Paths done at %.1f s", time.perf_counter() - started)
    return summaries


@contextmanager
def _cluster(scheduler: str | None) -> Iterator[Executor | None]:
    if scheduler is None:
        yield None
        return
    from distributed import Client, KilledWorker

    try:
        client = Client(scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise KGError(f"no dask scheduler answers at {scheduler}: {error}. Start one, or drop --scheduler.") from None
    with client:
        try:
            client.wait_for_workers(1, SECONDS_FOR_A_WORKER)
            yield client.get_executor(pure=False)
        except (TimeoutError, KilledWorker) as error:
            raise KGError(
                f"the workers of {scheduler} failed: {error}. Finished blocks are kept; run it again."
            ) from None
