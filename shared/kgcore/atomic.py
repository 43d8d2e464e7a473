"""Whole or absent: write beside the target, flush to disk, then rename."""

import glob
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock, Timeout

from kgcore.errors import KGError


@contextmanager
def exclusive(target: Path) -> Iterator[None]:
    """Be the only writer of `target`. The lock ends with the process, however that ends."""
    target.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(target.with_name(f".{target.name}.lock"))
    try:
        lock.acquire(blocking=False)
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
    prefix = f".{target.name}.draft-"
    for debris in target.parent.glob(glob.escape(prefix) + "*"):  # left by a writer that was killed
        _restore(debris / "old", target)
        shutil.rmtree(debris)
    with TemporaryDirectory(dir=target.parent, prefix=prefix) as scratch:
        draft, old = Path(scratch, "new"), Path(scratch, "old")
        yield draft
        for path in [draft, *draft.rglob("*")]:
            if path.is_file():
                with path.open("rb+") as file:
                    os.fsync(file.fileno())
        try:
            if draft.is_dir() and target.is_dir():
                target.rename(old)  # a folder cannot be renamed onto another
            draft.replace(target)
        finally:
            _restore(old, target)


def _restore(old: Path, target: Path) -> None:
    if old.exists() and not target.exists():
        old.rename(target)


def is_vacant(folder: Path) -> bool:
    return not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))


def refuse_occupied(path: Path) -> None:
    """Called before the work, so that none is wasted. An empty folder may be written into."""
    if not is_vacant(path):
        raise KGError(f"{path} already exists, and was left alone. Remove it, or choose another --out.")
