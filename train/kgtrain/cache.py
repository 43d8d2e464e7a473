"""The user's cache folder, for what is slow to work out and can be deleted at any time."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import torch
from platformdirs import user_cache_path

from kgcore.errors import KGError
from kgcore.manifest import code_digest, digest_of_value
from kgcore.ragged import Array
from kgtrain.tensor_files import load_tensors, save_tensors


def cache_folder(kind: str) -> Path:
    return Path(os.environ.get("KG_CACHE_DIR") or user_cache_path("kgcomplete"), kind)


def remembered(kind: str, inputs: object, make: Callable[[], dict[str, Array]]) -> dict[str, Array]:
    """What `make` gives, which must follow from `inputs` and the code alone."""
    path = cache_folder(kind) / f"{digest_of_value([code_digest(__file__), inputs])}.safetensors"
    with suppress(KGError, OSError):  # absent, or damaged since
        return {name: tensor.numpy() for name, tensor in load_tensors(path)[0].items()}
    made = make()
    with suppress(KGError, OSError):  # a full or read-only cache costs only time
        path.parent.mkdir(0o700, parents=True, exist_ok=True)  # it may hold users' text
        save_tensors(path, {name: torch.from_numpy(array) for name, array in made.items()})
    return made
