"""A run's learning curve, written as it grows: JSON lines, and TensorBoard's events if asked for."""

from pathlib import Path

from kgtrain import team
from kgtrain.runs.history import Validation, write_history


class Journal:
    def __init__(self, folder: Path, tensorboard: bool) -> None:
        self.folder, self.phases = folder, dict[str, list[Validation]]()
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
            write_history(self.folder, [record for records in self.phases.values() for record in records])
        if self.board is None:
            return
        for record in news:
            self.board.add_scalar(f"{phase}/loss", record.loss, record.epoch)
            if record.valid_mrr is not None:
                self.board.add_scalar(f"{phase}/valid_mrr", record.valid_mrr, record.epoch)

    def close(self) -> None:
        if self.board:
            self.board.close()
