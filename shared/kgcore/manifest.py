"""manifest.json: what an artifact holds, and what went into it."""

from hashlib import file_digest, sha256
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Struct

from kgcore.errors import KGError
from kgcore.schema import Split, View

FORMAT_VERSION = 2
MANIFEST = "manifest.json"


class Settings(Struct, frozen=True, kw_only=True):
    hops: Annotated[int, Meta(ge=2, le=4)] = 2
    entity_peers: Annotated[int, Meta(ge=1, le=1000)] = 50
    pair_peers: Annotated[int, Meta(ge=1, le=1000)] = 10
    seed: Annotated[int, Meta(ge=0)] = 0
    inductive: bool = False  # valid and test hold only new entities, and each is ranked among its own


class Part(Struct, frozen=True):
    path: Annotated[str, Meta(pattern=r"^[a-z0-9_-]+\.parquet$")]  # a bare name, so it cannot point outside
    rows: int
    sha256: str


class Table(Struct, frozen=True):
    values_sha256: str  # of the values, so it does not depend on the Parquet writer
    parts: Annotated[list[Part], Meta(min_length=1)]


class ViewSummary(Struct, frozen=True):
    subjects: int  # those with a context
    mean_context: float
    method: str = "exact"


class Contents(Struct, frozen=True, kw_only=True):
    """What a build says about its tables. Counts leave out inverses."""

    settings: Settings
    entities: int
    relations: int
    triples: dict[Split, int]
    views: dict[View, ViewSummary]
    inputs: dict[str, str]  # role -> sha256
    notes: list[str]  # what was guessed, skipped, merged or found


class Manifest(Contents, frozen=True, kw_only=True, tag="kgcomplete-artifact", tag_field="format"):
    version: int
    fingerprint: str
    tables: dict[str, Table]

    def parts(self) -> list[Part]:
        """Every file of the artifact but the manifest itself."""
        return [part for table in self.tables.values() for part in table.parts]


def fingerprint(settings: Settings, tables: dict[str, Table]) -> str:
    values = {name: table.values_sha256 for name, table in tables.items()}
    return sha256(msgspec.json.encode([settings, values], order="sorted")).hexdigest()


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()


class _Header(Struct):
    format: str
    version: int


Record = TypeVar("Record", bound=Struct)


def read_record(path: Path, record: type[Record], newest: int, kind: str, remedy: str) -> Record:
    """Decode the versioned JSON file that marks its folder as `kind`, such as "an artifact"."""
    folder = path.parent
    if not path.is_file():
        cause = f"it has no {path.name}" if folder.is_dir() else "there is no such folder"
        raise KGError(f"{folder} is not {kind}: {cause}. {remedy}")
    text = path.read_bytes()
    try:
        header = msgspec.json.decode(text, type=_Header)
        if header.format == record.__struct_config__.tag and header.version > newest:
            raise KGError(
                f"{folder} has format version {header.version}, and this kgcomplete reads up to {newest}. Upgrade it."
            )
        return msgspec.json.decode(text, type=record)
    except msgspec.DecodeError as error:
        raise KGError(f"{folder} is not {kind}, or its {path.name} is damaged ({error}). {remedy}") from None


def encode_record(record: Struct) -> bytes:
    return msgspec.json.format(msgspec.json.encode(record, order="deterministic"), indent=2) + b"\n"


def read_manifest(folder: Path) -> Manifest:
    return read_record(folder / MANIFEST, Manifest, FORMAT_VERSION, "an artifact", "Make one with `kgprep build`.")
