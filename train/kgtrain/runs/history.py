"""A run's learning curve, as JSON lines."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from kgcore.atomic import publish
from kgcore.errors import KGError

HISTORY = "metrics.jsonl"


class Validation(msgspec.Struct):
    phase: str
    epoch: int
    loss: float
    valid_mrr: float | None


def write_history(folder: Path, records: Sequence[Validation]) -> None:
    with publish(folder / HISTORY) as draft:
        draft.write_bytes(msgspec.json.Encoder().encode_lines(records))


def read_history(folder: Path) -> list[Validation]:
    path = folder / HISTORY
    try:
        return msgspec.json.Decoder(Validation).decode_lines(path.read_bytes() if path.exists() else b"")
    except msgspec.DecodeError as error:
        raise KGError(f"{path} is damaged ({error}). Copy the run again, or remove that file.") from None
