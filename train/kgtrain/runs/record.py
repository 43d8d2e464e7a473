"""run.json, and the names of a run's files. docs/artifact.md describes them."""

from pathlib import Path
from typing import Literal, TypeAlias

import msgspec
import numpy as np
import torch

from kgcore.artifact import Triples
from kgcore.atomic import publish
from kgcore.errors import KGError
from kgcore.manifest import Format, digest_of, encode_record
from kgtrain.settings.config import Config
from kgtrain.tensor_files import load_tensors, save_tensors

FORMAT_VERSION = 2
RECORD, WEIGHTS, VECTORS, SEEN = "run.json", "model.safetensors", "vectors.safetensors", "seen.safetensors"

# The second does without every model that has a vector per entity.
RankerName: TypeAlias = Literal["ranker", "ranker-for-new-entities"]


class RankerReport(msgspec.Struct):
    """On validation triples, out of fold. An answer that is not shortlisted counts as 0."""

    mrr: float
    bare_mrr: float
    links: bool  # whether it may use a direct link between the two ends
    kept: bool


class Record(msgspec.Struct, kw_only=True, tag="kgcomplete-run", tag_field="format"):
    version: int = FORMAT_VERSION
    artifact: str  # its fingerprint
    config: Config
    choices: dict[str, float]  # settings that validation chose, before training or after it
    finished: bool = False
    valid_mrr: float | None = None  # of the bare model
    rankers: dict[RankerName, RankerReport] = {}
    members: int = 0  # the other models of a fused run, in members/1 and so on
    digests: dict[str, str] = {}  # of a finished run's tensor files

    def has(self, ranker: RankerName) -> bool:
        return ranker in self.rankers and self.rankers[ranker].kept


read_run_record = Format(RECORD, Record, FORMAT_VERSION, "a run", "Make one with `kgtrain run`.").read


def write_record(folder: Path, record: Record) -> None:
    if record.finished:
        record.digests = {path.name: digest_of(path) for path in folder.glob("*.safetensors")}
    record.version = FORMAT_VERSION
    with publish(folder / RECORD) as draft:
        draft.write_bytes(encode_record(record))


def checked(folder: Path, record: Record, name: str) -> Path:
    """The path of one of a run's files, unless it has changed since the run finished."""
    path = folder / name
    if name in record.digests and not (path.is_file() and digest_of(path) == record.digests[name]):
        raise KGError(f"{path} is missing or damaged: its SHA-256 is not the one in {RECORD}. Copy the run again.")
    return path


def write_seen(folder: Path, seen: Triples) -> None:
    if seen.size:
        save_tensors(folder / SEEN, {name: torch.tensor(column) for name, column in seen._asdict().items()})


def read_seen(folder: Path, record: Record) -> Triples:
    if not (path := checked(folder, record, SEEN)).exists():
        return Triples(*np.empty((3, 0), np.int32))
    return Triples(**{name: column.numpy() for name, column in load_tensors(path)[0].items()})


def member_folders(folder: Path, record: Record) -> list[Path]:
    return [folder / "members" / str(number) for number in range(1, record.members + 1)]
