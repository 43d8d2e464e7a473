"""A search in blocks of rows, each saved as it ends. Threads and cluster workers run the same function."""

import logging
import time
from collections.abc import Iterator
from concurrent.futures import Executor, as_completed
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, get_type_hints
from zipfile import BadZipFile

import numpy as np
from rich.console import Console
from rich.progress import Progress

from kgcore.atomic import publish
from kgcore.errors import KGError
from kgcore.ragged import Array
from kgprep.proximity import bounded, exact

log = logging.getLogger("kgcomplete")

STEPS_A_BLOCK, MOST_BLOCKS = 3e8, 256
FEWEST_STEPS, FEWEST_BLOCKS = 2e6, 8  # so that threads share even a short search
BLOCKS_IN_MEMORY = 128  # a block's peers take at most this share of the memory
SECONDS_BETWEEN_LINES = 30

Index = exact.Index | bounded.Forest


class Peers(NamedTuple):
    peer: Array  # int32 [subjects, k], best first; -1 in unused slots
    similarity: Array  # float32 [subjects, k]; 0 in unused slots

    @classmethod
    def blank(cls, subjects: int, k: int) -> "Peers":
        return cls(np.full((subjects, k), -1, np.int32), np.zeros((subjects, k), np.float32))


class Blocks:
    """`folder` is named after all that shapes the search, so whatever it holds is a finished part of this one."""

    def __init__(self, index: Index, k: int, memory: float, folder: Path) -> None:
        self.k, self.folder, self.members = k, folder, index.members.subjects
        steps = index.costs()
        cells = k * self.members.lengths[: len(steps)]
        usual = min(STEPS_A_BLOCK, max(steps.sum() / FEWEST_BLOCKS, FEWEST_STEPS))
        shares = np.cumsum(steps / max(usual, steps.sum() / MOST_BLOCKS) + 8 * cells * BLOCKS_IN_MEMORY / memory)
        cuts = np.unique([0, *np.searchsorted(shares, np.arange(1, shares[-1])), len(steps)]).tolist()
        self.spans = list(pairwise(cuts))

    def search(self, index: Index, label: str, threads: Executor, cluster: Executor | None) -> None:
        wanted = [span for span in self.spans if not self._is_saved(span)]
        if len(wanted) < len(self.spans):
            kept = len(self.spans) - len(wanted)
            log.info("%s: %d of %d blocks were kept from an earlier try", label, kept, len(self.spans))
        if cluster is None:
            futures = [threads.submit(search_block, index, self.k, span, self.folder) for span in wanted]
        else:
            with publish(self.folder / "index") as draft:
                draft.mkdir()
                _save(index, draft / "index")
            futures = [cluster.submit(search_shared, type(index), self.k, span, self.folder) for span in wanted]
        try:
            for future in _with_progress(as_completed(futures), len(futures), label):
                future.result()
        finally:
            for future in futures:
                future.cancel()

    def of(self, subjects: Array | slice) -> Peers:
        """The peers of a run of subjects, or of some in any order."""
        chosen = np.arange(subjects.start, subjects.stop) if isinstance(subjects, slice) else subjects
        place, found = np.full(len(self.members.values), -1, np.int32), Peers.blank(len(chosen), self.k)
        place[chosen] = np.arange(len(chosen))
        for span in self.spans:
            places = place[self.members.values[slice(*self.members.offsets[[*span]])]]
            if (wanted := places >= 0).any():
                for into, block in zip(found, _read(_path(self.folder, span))):
                    into[places[wanted]] = block[wanted]
        return found

    def _is_saved(self, span: tuple[int, int]) -> bool:
        try:
            _read(_path(self.folder, span))
        except (OSError, BadZipFile, ValueError, KeyError, EOFError):  # the zip's checksum covers every byte
            return False
        return True


def search_block(index: Index, k: int, span: tuple[int, int], folder: Path) -> None:
    peers = Peers.blank(int(np.diff(index.members.subjects.offsets[[*span]])[0]), k)
    (exact.search if isinstance(index, exact.Index) else bounded.search)(index, *span, *peers)
    with publish(_path(folder, span)) as draft, draft.open("wb") as file:
        np.savez(file, **peers._asdict())


def search_shared(kind: type, k: int, span: tuple[int, int], folder: Path) -> None:
    if not (folder / "index").is_dir():
        raise KGError(f"a worker cannot see {folder}. Put --out on storage that every worker has at the same path.")
    search_block(_load(kind, folder / "index" / "index"), k, span, folder)


def _path(folder: Path, span: tuple[int, int]) -> Path:
    return folder / "{}-{}.npz".format(*span)


def _read(path: Path) -> Peers:
    with np.load(path, allow_pickle=False) as saved:
        return Peers(*(saved[name] for name in Peers._fields))


def _save(value: Any, stem: Path) -> None:
    """Nested named tuples of arrays, as a file for each array."""
    if isinstance(value, np.ndarray):
        return np.save(f"{stem}.npy", value)
    for name, field in value._asdict().items():
        _save(field, Path(f"{stem}-{name}"))


def _load(kind: Any, stem: Path) -> Any:
    if not hasattr(kind, "_fields"):
        return np.asarray(np.load(f"{stem}.npy", mmap_mode="c"))  # as if writable, so that the same kernel serves
    return kind(*(_load(field, Path(f"{stem}-{name}")) for name, field in get_type_hints(kind).items()))


def _with_progress(done: Iterator[Any], total: int, label: str) -> Iterator[Any]:
    """A bar on a terminal, and a line now and then in a log file."""
    console = Console(stderr=True)
    if console.is_terminal and log.isEnabledFor(logging.INFO):
        with Progress(console=console, transient=True) as bar:
            yield from bar.track(done, total, description=label)
        return
    started = shown = time.monotonic()
    for count, item in enumerate(done, 1):
        yield item
        if (now := time.monotonic()) - shown > SECONDS_BETWEEN_LINES:
            log.info("%s: %d of %d blocks, %.0f s left", label, count, total, (now - started) * (total / count - 1))
            shown = now
