"""Whole or absent: write beside the target, flush to disk, then rename."""

import ctypes
import glob
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock, Timeout

from kgcore.errors import KGError

AT_FDCWD, RENAME_EXCHANGE = -100, 2


@contextmanager
def exclusive(target: Path, wait: bool = False) -> Iterator[None]:
    """Be the only writer of `target`. The lock ends with the process, however that ends."""
    target.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(target.with_name(f".{target.name}.lock"))
    try:
        lock.acquire(blocking=wait)
    except Timeout:
        raise KGError(f"{target} is being written by another process. Wait for it, or choose another --out.") from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def publish(target: Path) -> Iterator[Path]:
    """Yield a path at which to write a file or a folder. It replaces `target` only if the block succeeds."""
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    clear_drafts(target)
    with TemporaryDirectory(dir=target.parent, prefix=f".{target.name}.draft-") as scratch:
        draft, old = Path(scratch, "new"), Path(scratch, "old")
        yield draft
        for path in [draft, *draft.rglob("*")]:
            if path.is_file():
                with path.open("rb+") as file:
                    os.fsync(file.fileno())
        try:
            if draft.is_dir() and target.is_dir():  # a folder cannot be renamed onto another
                if _swap(draft, target):
                    return
                target.rename(old)
            draft.replace(target)
        finally:
            _restore(old, target)


def clear_drafts(target: Path) -> None:
    """Remove what a killed writer of `target` left."""
    for debris in target.parent.glob(glob.escape(f".{target.name}.draft-") + "*"):
        _restore(debris / "old", target)
        shutil.rmtree(debris)


def _swap(one: Path, other: Path) -> bool:
    """Exchange two folders in one step, where Linux and the file system can."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    return rename is not None and rename(AT_FDCWD, bytes(one), AT_FDCWD, bytes(other), RENAME_EXCHANGE) == 0


def _restore(old: Path, target: Path) -> None:
    if old.exists() and not target.exists():
        old.rename(target)


def is_vacant(folder: Path) -> bool:
    return not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))


def refuse_occupied(path: Path) -> None:
    """Called before the work, so that none is wasted. An empty folder may be written into."""
    if not is_vacant(path):
        raise KGError(f"{path} already exists, and was left alone. Remove it, or choose another --out.")
