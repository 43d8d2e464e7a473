"""What a build is told, besides the settings that its manifest records."""

from pathlib import Path
from typing import NamedTuple


class Holdout(NamedTuple):
    share: float | None
    train_on_all: bool


class Means(NamedTuple):
    """How a build is carried out. None of it changes the result."""

    threads: int
    scheduler: str | None
    exact: bool  # refuse a view that is past the budget


def work_folder(artifact: Path) -> Path:
    """Where an unfinished build keeps its blocks."""
    return artifact.resolve().with_name(f".{artifact.resolve().name}.blocks")
