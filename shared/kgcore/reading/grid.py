"""What every format is parsed into, before any column has a meaning."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import pyarrow as pa

from kgcore.errors import KGError


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read a table. Whatever is left out is worked out from the file."""

    columns: Mapping[str, str] = field(default_factory=dict)  # role -> column name, or position from 1
    header: bool | None = None
    separator: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    literals: bool = False  # in RDF, a value is an entity


@dataclass(frozen=True)
class Grid:
    source: str  # as errors name it
    columns: list[pa.ChunkedArray]  # text; null where a row has no such field
    place: Callable[[int], str]  # of a row, such as "line 7"
    names: list[str] | None = None  # where the format itself names the columns
    quoted: bool = False  # an unquoted separator inside a value shows as an extra field
    notes: list[str] = field(default_factory=list)

    @property
    def size(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    def row(self, index: int) -> list[str]:
        return [(column[index].as_py() or "").strip() for column in self.columns]

    def error(self, row: int, cause: str) -> KGError:
        return KGError(f"{self.source}, {self.place(row)}: {cause}")
