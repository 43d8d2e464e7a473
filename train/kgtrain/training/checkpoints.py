"""Weights and training state on disk, as safetensors. Each file is whole or absent."""

import zlib
from collections.abc import Mapping
from pathlib import Path

import msgspec
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from kgcore.atomic import publish
from kgcore.errors import KGError
from kgtrain import team

Weights = dict[str, Tensor]
START = "start"  # the checkpoint that a warm start inherits


class Validation(msgspec.Struct):
    phase: str
    epoch: int
    loss: float
    valid_mrr: float | None


class Position(msgspec.Struct):
    """How far one phase has come."""

    step: int = 0
    epoch_loss: float = 0.0  # summed over the steps so far
    best_mrr: float | None = None
    best_epoch: int = 0
    since_best: int = 0  # validations
    history: list[Validation] = []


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


def snapshot(tensors: Mapping[str, Tensor]) -> Weights:
    return {name: tensor.detach().clone() for name, tensor in tensors.items()}


class Checkpoints:
    """The last state and the best weights of each phase: in a folder, or only in memory for a trial."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder
        self._held: dict[str, tuple[Weights, Position]] = {}

    def save(self, name: str, tensors: Mapping[str, Tensor], position: Position) -> None:
        if self.folder is None:
            self._held[name] = snapshot(tensors), msgspec.convert(msgspec.to_builtins(position), Position)
        else:
            team.anyone()  # no rank is still reading the file
            if team.leads():
                self.write(name, tensors, position)
            team.anyone()

    def write(self, name: str, tensors: Mapping[str, Tensor], position: Position) -> None:
        save_tensors(Path(str(self.folder), f"{name}.safetensors"), tensors, msgspec.json.encode(position).decode())

    def load(self, name: str) -> tuple[Weights, Position] | None:
        if self.folder is None:
            return self._held.get(name)
        if not (path := self.folder / f"{name}.safetensors").exists():
            return None
        tensors, note = load_tensors(path)
        return tensors, msgspec.json.decode(note, type=Position)
