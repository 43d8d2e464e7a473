"""`verify`, `push`, `pull` and `list`."""

import logging
from pathlib import Path

from kgcore.artifact import Artifact
from kgcore.manifest import Manifest
from kgcore.store import Store, Stored

log = logging.getLogger("kgcomplete")


def verify(artifact: str | Path) -> Manifest:
    """Check every digest, schema and invariant. The first fault is raised."""
    opened = Artifact(artifact)
    opened.verify(deep=True)
    return opened.manifest


def push(artifact: str | Path | Artifact, store: str | Path, *, name: str | None = None, repair: bool = False) -> str:
    """Send the files that the store lacks, or with `repair` all of them. Return NAME@FINGERPRINT."""
    opened = artifact if isinstance(artifact, Artifact) else Artifact(artifact)
    name = opened.path.resolve().name if name is None else name
    sent = Store(store).push(opened, name, repair)
    log.info("Sent %.1f MB", sent / 1e6)
    return f"{name}@{opened.manifest.fingerprint}"


def pull(store: str | Path, name: str, *, out: str | Path | None = None) -> Artifact:
    """Fetch NAME or NAME@FINGERPRINT into `out`, by default artifacts/NAME, checking every byte."""
    source = Store(store)
    return source.pull(*source.find(name), Path("artifacts", name.partition("@")[0]) if out is None else Path(out))


def list_store(store: str | Path) -> list[Stored]:
    """Every version of every artifact in a store."""
    return Store(store).contents()
