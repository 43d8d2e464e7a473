"""One view's peers: index its contexts or its sketches, search in blocks, and say how it went."""

from concurrent.futures import Executor
from pathlib import Path

from kgcore.manifest import Settings, ViewSummary
from kgcore.schema import View
from kgprep.proximity.blocks import Blocks, Index
from kgprep.proximity.bounded import plant
from kgprep.proximity.contexts import Contexts
from kgprep.proximity.exact import exact_index
from kgprep.proximity.recall import measure_recall
from kgprep.proximity.views import Sketched

SEARCH_SHARE, RECALL_SHARE = 0.2, 0.02  # of the budget, for a sketched view


def find_peers(
    view: View,
    subjects: Contexts | Sketched,
    settings: Settings,
    folder: Path,
    pool: Executor,
    cluster: Executor | None,
) -> tuple[Blocks, ViewSummary]:
    index: Index
    if isinstance(subjects, Contexts):
        index, sizes, method = exact_index(subjects, settings.seed), subjects.sizes(), "exact"
    else:
        marks, listed, _ = subjects
        index = plant(marks, listed, SEARCH_SHARE * settings.budget, settings.seed, pool)
        sizes = listed.sizes() if listed else marks.sizes[marks.row_of_subject]
        method = f"min-hash of {marks.marks.shape[1]} slots, {'exact' if listed else 'estimated'} similarities"
    blocks = Blocks(index, settings.peer_slots(view), settings.memory * 2**30, folder)
    blocks.search(index, view, pool, cluster)
    del index

    recall = None
    if isinstance(subjects, Sketched) and subjects.truth:
        work = RECALL_SHARE * settings.budget
        recall = measure_recall(
            subjects.truth, subjects.marks, lambda ids: blocks.of(ids).peer, work, settings.seed, pool
        )
    count = int((sizes > 0).sum())
    return blocks, ViewSummary(count, round(float(sizes.sum()) / max(count, 1), 4), method, *(recall or ()))
