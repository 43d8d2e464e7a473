"""Named tensors on disk, as safetensors with a checksum. Each file is whole or absent."""

import zlib
from collections.abc import Mapping
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from kgcore.atomic import publish
from kgcore.errors import KGError

Weights = dict[str, Tensor]


def save_tensors(path: Path, tensors: Mapping[str, Tensor], note: str = "") -> None:
    try:
        with publish(path) as draft:
            whole = {name: tensor.detach().contiguous() for name, tensor in tensors.items()}
            save_file(whole, draft, {"note": note, "crc32": _checksum(whole, note)})
            draft.chmod(path.parent.stat().st_mode & 0o666)  # safetensors lets only the owner read
    except SafetensorError as error:
        raise KGError(f"{path} could not be written ({error}). Free some disk space, then use --resume.") from None


def load_tensors(path: Path) -> tuple[Weights, str]:
    try:
        with safe_open(path, "pt") as file:
            tensors, said = {name: file.get_tensor(name) for name in file.keys()}, file.metadata() or {}  # noqa: SIM118
        if "note" not in said or ("crc32" in said and said["crc32"] != _checksum(tensors, said["note"])):
            raise SafetensorError("its checksum differs")
    except (SafetensorError, FileNotFoundError) as error:
        raise KGError(f"{path} is missing or damaged ({error}). Copy the run again.") from None
    return tensors, said["note"]


def _checksum(tensors: Mapping[str, Tensor], note: str) -> str:
    """A checkpoint is replaced too often for run.json to hold its digest."""
    total = zlib.crc32(note.encode())
    for name in sorted(tensors):
        total = zlib.crc32(tensors[name].cpu().numpy().reshape(-1).data, zlib.crc32(name.encode(), total))
    return f"{total:08x}"


def under(prefix: str, tensors: Mapping[str, Tensor]) -> Weights:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
