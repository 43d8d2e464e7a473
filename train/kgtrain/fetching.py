"""Opening the artifact that a user names: a folder, or STORE/NAME[@FINGERPRINT] through a local cache."""

import logging
from contextlib import suppress
from pathlib import Path

from kgcore.artifact import Artifact
from kgcore.errors import KGError
from kgcore.store import Store, is_remote
from kgtrain.cache import cache_folder

log = logging.getLogger("kgcomplete")


def open_artifact(given: str | Path | Artifact) -> Artifact:
    """It has been verified."""
    if not isinstance(given, Artifact):
        in_folder_store = not Path(given).exists() and (Path(given).parent / "names").is_dir()
        given = _fetch(str(given)) if is_remote(given) or in_folder_store else Artifact(given)
    given.verify()
    return given


def _fetch(address: str) -> Artifact:
    location, mark, options = address.partition("?") if is_remote(address) else (address, "", "")
    place, _, reference = location.rstrip("/").rpartition("/")
    store = Store((place or ".") + mark + options)
    manifest, text = store.find(reference)
    folder = cache_folder("artifacts") / manifest.fingerprint / reference.partition("@")[0]
    with suppress(KGError):  # absent, or damaged since
        (cached := Artifact(folder)).verify()
        return cached
    log.info("Fetching %s into %s", reference, folder)
    return store.pull(manifest, text, folder, wait=True)
