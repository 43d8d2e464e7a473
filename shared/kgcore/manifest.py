"""manifest.json: what an artifact holds, and what went into it."""

from collections.abc import Mapping, Sequence
from functools import cache
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Annotated, Any, Generic, NamedTuple, TypeVar

import msgspec
from msgspec import Meta, Struct

from kgcore.errors import KGError
from kgcore.schema import ENTITY_VIEW, Split, View

FORMAT_VERSION = 2
MANIFEST = "manifest.json"
FORMAT_1 = ("hops", "entity_peers", "pair_peers", "seed", "inductive")  # the settings that it had


Digest = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}$")]


class Settings(Struct, frozen=True, kw_only=True):
    hops: Annotated[int, Meta(ge=2, le=4)] = 2
    entity_peers: Annotated[int, Meta(ge=1, le=1000)] = 50
    pair_peers: Annotated[int, Meta(ge=1, le=1000)] = 10
    seed: Annotated[int, Meta(ge=0)] = 0
    inductive: bool = False  # valid and test hold only new entities, and each is ranked among its own
    budget: Annotated[float, Meta(gt=0, le=1e18)] = 1e11  # steps of exact search for one view
    memory: Annotated[float, Meta(gt=0, le=1e6)] = 8.0  # GiB for the search
    max_frequency: Annotated[int, Meta(ge=2)] | None = None  # drop a context element that more subjects hold
    keep: Annotated[float, Meta(gt=0, le=1)] = 1.0  # the share of training triples kept

    def peer_slots(self, view: View) -> int:
        return self.entity_peers if view in ENTITY_VIEW.values() else self.pair_peers


class Part(Struct, frozen=True):
    path: Annotated[str, Meta(pattern=r"^[a-z0-9_-]+\.parquet$")]  # a bare name, so it cannot point outside
    rows: int
    sha256: Digest


class Table(Struct, frozen=True):
    values_sha256: str  # of the values, so it does not depend on the Parquet writer
    parts: Annotated[list[Part], Meta(min_length=1)]


class ViewSummary(Struct, frozen=True):
    subjects: int  # those with a context
    mean_context: float
    method: str = "exact"
    recall: float | None = None  # on a sample: the share of the best ten's summed similarity that the peers hold
    recall_among: float | None = None  # the share of all subjects that those best ten were sought among


class Contents(Struct, frozen=True, kw_only=True):
    """What a build says about its tables. Counts leave out inverses."""

    settings: Settings
    entities: int
    relations: int
    triples: dict[Split, int]
    views: dict[View, ViewSummary]
    inputs: dict[str, str]  # role -> sha256
    notes: list[str]  # what was guessed, skipped, merged or found
    stages: dict[str, str] = {}  # a digest of all that went into a table, or under "build" into the whole


class Manifest(Contents, frozen=True, kw_only=True, tag="kgcomplete-artifact", tag_field="format"):
    version: int
    fingerprint: Digest
    tables: dict[str, Table]

    def parts(self) -> list[Part]:
        """Every file of the artifact but the manifest itself."""
        return [part for table in self.tables.values() for part in table.parts]


def fingerprint(settings: Settings, tables: dict[str, Table], version: int = FORMAT_VERSION) -> str:
    stated = {key: value for key, value in msgspec.structs.asdict(settings).items() if version > 1 or key in FORMAT_1}
    values = {name: table.values_sha256 for name, table in tables.items()}
    return digest_of_value([stated, values])


def digest_of_value(value: object) -> str:
    return sha256(msgspec.json.encode(value, order="sorted")).hexdigest()


def text_digest(table: Any) -> str:
    """Of an Arrow table's values."""
    values = sha256()
    for column in table.columns:
        values.update(msgspec.json.encode(column.to_pylist()))
    return values.hexdigest()


def numeric_digest(parts: Sequence[Mapping[str, Any]]) -> str:
    """Column by column, so that it does not depend on where a table is cut."""
    values = sha256()
    for column in parts[0]:
        for part in parts:
            values.update(part[column].view("uint8"))
    return values.hexdigest()


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()


@cache
def code_digest(module_file: str) -> str:
    """Of the package that holds this top-level module, and of this one."""
    paths = (path for file in (module_file, __file__) for path in Path(file).parent.rglob("*.py"))
    return sha256(b"".join(sorted(path.read_bytes() for path in paths))).hexdigest()


class _Header(Struct):
    format: str
    version: int


Record = TypeVar("Record", bound=Struct)


class Format(NamedTuple, Generic[Record]):
    """A versioned JSON file that marks its folder as being of some kind, such as "an artifact"."""

    file: str
    record: type[Record]
    newest: int
    kind: str
    remedy: str

    def read(self, folder: Path) -> Record:
        return self.decode(self.read_bytes(folder), str(folder))

    def read_bytes(self, folder: Path) -> bytes:
        if not (folder / self.file).is_file():
            cause = f"it has no {self.file}" if folder.is_dir() else "there is no such folder"
            raise KGError(f"{folder} is not {self.kind}: {cause}. {self.remedy}")
        return (folder / self.file).read_bytes()

    def decode(self, text: bytes, place: str) -> Record:
        try:
            header = msgspec.json.decode(text, type=_Header)
            if header.format == self.record.__struct_config__.tag and header.version > self.newest:
                raise KGError(
                    f"{place} has format version {header.version}, and this kgcomplete reads up to {self.newest}. "
                    "Upgrade it."
                )
            return msgspec.json.decode(text, type=self.record)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise KGError(
                f"{place} is not {self.kind}, or its {self.file} is damaged ({error}). {self.remedy}"
            ) from None


def encode_record(record: Struct) -> bytes:
    return msgspec.json.format(msgspec.json.encode(record, order="deterministic"), indent=2) + b"\n"


ARTIFACT = Format(MANIFEST, Manifest, FORMAT_VERSION, "an artifact", "Make one with `kgprep build`.")
read_manifest, decode_manifest = ARTIFACT.read, ARTIFACT.decode
