"""`read_table`: any supported file or frame, as trimmed text columns named by role."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from os import PathLike
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kgcore.errors import KGError
from kgcore.ragged import Array
from kgcore.reading.delimited import read_delimited
from kgcore.reading.files import OLD_EXCEL, PARQUET, ZIP, read_bytes, to_utf8
from kgcore.reading.grid import Grid, ReadOptions
from kgcore.reading.header import Header, find_header
from kgcore.reading.rdf import rdf_format, read_rdf
from kgcore.reading.roles import TRIPLES, Layout
from kgcore.reading.typed import read_frame, read_parquet, read_workbook

MAX_ID_BYTES = 2**16


class Frame(Protocol):
    """A Polars, pandas or Arrow table."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Source: TypeAlias = str | PathLike[str] | Frame


@dataclass(frozen=True)
class Rows:
    source: str
    table: pa.Table  # a column per role; null where an optional value is blank
    place: Callable[[int], str]
    notes: list[str]
    texts: pa.Table | None = None  # names and descriptions that an RDF file carries beside its triples


def read_table(source: Source, layout: Layout, options: ReadOptions | None = None) -> Rows:
    options = options or ReadOptions()
    layout = layout.choosing(dict(options.columns))
    if not isinstance(source, str | PathLike):
        return _rows(read_frame(source), layout, options.header)
    path = Path(source)
    data = read_bytes(path)
    if data.startswith(PARQUET) and (data.endswith(PARQUET) or path.suffix == ".parquet"):
        return _rows(read_parquet(str(path), data), layout, options.header)
    if data.startswith((ZIP, OLD_EXCEL)):
        return _rows(read_workbook(str(path), data, options.sheet), layout, options.header)

    text, encoding = to_utf8(path, data, options.encoding)
    del data
    if rdf_format(path):
        triples, texts, notes = read_rdf(path, text, options.literals)
        table = triples if layout.names == TRIPLES.names else texts
        grid = Grid(str(path), table.columns, lambda row: f"statement {row + 1}", table.column_names, notes=notes)
    else:
        grid, texts = read_delimited(str(path), text, layout, options.separator), None
    if options.encoding is None and encoding not in ("utf_8", "ascii"):
        grid.notes.append(f"read as {encoding}")
    return _rows(grid, layout, options.header, texts)


def _rows(grid: Grid, layout: Layout, stated: bool | None, texts: pa.Table | None = None) -> Rows:
    nothing = KGError(f"{grid.source} holds no {layout.holds}. Check that it is the right file.")
    if not grid.size:
        raise nothing
    header = find_header(grid, layout, stated)
    start, size = header.first_row, grid.size - header.first_row
    body = [pc.utf8_trim_whitespace(column.slice(start)) for column in grid.columns]
    lengths = [pc.binary_length(column).fill_null(0).to_numpy() for column in body]
    keep = reduce(np.logical_or, lengths, np.zeros(size, bool))
    notes = [*grid.notes, *header.notes]
    if blank := size - keep.sum():
        notes.append(f"{blank:,} blank rows skipped")
    if header.names and grid.names is None and size:
        same = (pc.equal(body[at], header.names[at]).fill_null(False).to_numpy() for at in header.columns.values())
        if repeats := (again := reduce(np.logical_and, same)).sum():
            keep &= ~again
            notes.append(f"{repeats:,} repeats of the header skipped")
    if not keep.any():
        raise nothing

    _check_fields(grid, layout, header, lengths, keep)
    if ignored := [at for at in range(len(body)) if at not in header.columns.values() and lengths[at].any()]:
        labels = [header.names[at] if header.names and header.names[at] else f"column {at + 1}" for at in ignored]
        notes.append(f"{len(ignored)} columns ignored: {', '.join(labels)}")

    def column(role: str) -> pa.ChunkedArray:
        at = header.columns.get(role, len(body))
        if at >= len(body):
            return pa.nulls(size, pa.string())
        return body[at] if lengths[at].all() else pc.if_else(lengths[at] > 0, body[at], None)

    table = pa.table({role: column(role) for role in layout.names})
    return Rows(
        grid.source,
        table if keep.all() else table.filter(keep),
        lambda row: grid.place(start + int(np.flatnonzero(keep)[row])),
        [f"{Path(grid.source).name}: {note}" for note in notes],
        texts,
    )


def _check_fields(grid: Grid, layout: Layout, header: Header, lengths: list[Array], keep: Array) -> None:
    """Raise for the first row that lacks a required value, has one too long, or has more fields than it should."""
    start, faults = header.first_row, []
    for role in layout.required:
        at = header.columns[role]
        length = lengths[at] if at < len(lengths) else np.zeros(len(keep), int)
        if (bad := keep & ((length == 0) | (length > MAX_ID_BYTES))).any():
            row = int(bad.argmax())
            fields = sum(column[start + row].is_valid for column in grid.columns)
            if length[row]:
                cause = f"the {role} passes the limit of {MAX_ID_BYTES:,} bytes. Shorten it."
            elif at >= fields and grid.place(start + row).startswith("line"):
                needed = max(header.columns[role] for role in layout.required) + 1
                cause = f"found {fields} fields where {needed} are needed. Complete the row, or set --separator."
            else:
                cause = f"the {role} is empty. Fill it in, or remove the row."
            faults.append((row, cause))
    if grid.quoted or (header.names and grid.names is None):
        # The header, or else most rows, say how many fields a row has.
        counts = sum((column.slice(start).is_valid().to_numpy() for column in grid.columns), np.zeros(len(keep), int))
        stated = (
            sum(column[start - 1].is_valid for column in grid.columns) if start else np.bincount(counts[keep]).argmax()
        )
        named = max((at + 1 for at, name in enumerate(header.names or layout.names) if name), default=0)
        width = max(int(stated), named)
        if (bad := reduce(np.logical_or, lengths[width:], np.zeros(len(keep), bool))).any():
            row = int(bad.argmax())
            faults.append((row, f"found {counts[row]} fields, not {width}. Quote any value that holds the separator."))
    if faults:
        row, cause = min(faults, key=lambda fault: fault[0])
        raise grid.error(start + row, cause)
