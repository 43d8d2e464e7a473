"""A run's learning curve, written as it grows: JSON lines, and TensorBoard's events if asked for."""

from pathlib import Path

import msgspec

from kgcore.atomic import publish
from kgtrain import team
from kgtrain.runs.record import HISTORY
from kgtrain.training.checkpoints import Validation


class Journal:
    def __init__(self, folder: Path, tensorboard: bool) -> None:
        self.path, self.phases = folder / HISTORY, dict[str, list[Validation]]()
        self.board = None
        if tensorboard and team.leads():
            from torch.utils.tensorboard import SummaryWriter

            # Each start writes the whole curve, so an earlier start's events would be doubles.
            for events in folder.glob("tensorboard/events.out.tfevents.*"):
                events.unlink()
            self.board = SummaryWriter(str(folder / "tensorboard"))

    def __call__(self, phase: str, history: list[Validation]) -> None:
        """`history` is the whole of that phase so far."""
        news, self.phases[phase] = history[len(self.phases.get(phase, ())) :], [*history]
        if news and team.leads():
            with publish(self.path) as draft:
                lines = [record for records in self.phases.values() for record in records]
                draft.write_bytes(msgspec.json.Encoder().encode_lines(lines))
        for record in news if self.board else ():
            assert self.board is not None
            self.board.add_scalar(f"{phase}/loss", record.loss, record.epoch)
            if record.valid_mrr is not None:
                self.board.add_scalar(f"{phase}/valid_mrr", record.valid_mrr, record.epoch)

    def close(self) -> None:
        if self.board:
            self.board.close()
