"""The state of training, saved so that it can go on."""

from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path

import msgspec
from torch import Tensor

from kgtrain import team
from kgtrain.runs.history import Validation
from kgtrain.tensor_files import Weights, load_tensors, save_tensors

START = "start"  # the checkpoint that a warm start inherits


class Position(msgspec.Struct):
    """How far one phase has come."""

    step: int = 0
    epoch_loss: float = 0.0  # summed over the steps so far
    best_mrr: float | None = None
    best_epoch: int = 0
    since_best: int = 0  # validations
    history: list[Validation] = []


class Checkpoints:
    """The last state and the best weights of each phase: in a folder, or only in memory for a trial."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder
        self._held: dict[str, tuple[Weights, Position]] = {}

    def save(self, name: str, tensors: Mapping[str, Tensor], position: Position) -> None:
        if self.folder is None:
            self._held[name] = {key: tensor.detach().clone() for key, tensor in tensors.items()}, deepcopy(position)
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
