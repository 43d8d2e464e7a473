"""Formats whose cells have types: Parquet, data frames and workbooks. Every cell becomes text."""

from io import BytesIO
from typing import Any
from zipfile import BadZipFile, ZipFile

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from kgcore.errors import KGError, unknown
from kgcore.reading.files import ZIP, check_size
from kgcore.reading.grid import Grid

EXACT_FLOATS = 2**53


def read_parquet(source: str, data: bytes) -> Grid:
    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        check_size(source, file.metadata.num_rows, sum(group.total_byte_size for group in groups))
        return _grid(source, file.read())
    except (pa.ArrowException, OSError) as error:
        raise KGError(f"{source}: the Parquet data is cut short or damaged ({error}). Export it again.") from None


def read_frame(frame: Any) -> Grid:
    if hasattr(frame, "iloc"):  # pandas: one object column may mix numbers and text, and the index is not data
        mixed = {name: "string" for name, dtype in frame.dtypes.items() if dtype.kind == "O"}
        frame = pa.Table.from_pandas(frame.astype(mixed), preserve_index=False)
    elif not hasattr(frame, "__arrow_c_stream__"):
        raise KGError(f"expected a path or a Polars, pandas or Arrow table, not a {type(frame).__name__}.")
    return _grid("the data frame", pa.table(frame))


def _grid(source: str, table: pa.Table) -> Grid:
    columns = [_as_text(column) for column in table.columns]
    return Grid(source, columns, lambda row: f"row {row + 1}", names=table.column_names)


def _as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    try:
        if pa.types.is_floating(column.type):  # integer ids that a gap turned into floats must not become 1e+10
            whole = pc.and_(pc.equal(column, pc.floor(column)), pc.less_equal(pc.abs(column), EXACT_FLOATS))
            integers = pc.if_else(whole, column, None).cast(pa.int64()).cast(pa.large_string())
            return pc.if_else(pc.is_nan(column), None, pc.coalesce(integers, column.cast(pa.large_string())))
        if pa.types.is_dictionary(column.type):
            column = column.cast(pa.dictionary(pa.int64(), pa.large_string()))
        return column.cast(pa.large_string())
    except pa.ArrowException:  # lists, structs and raw bytes hold no id, and reading one as an id finds it empty
        return pa.chunked_array([pa.nulls(len(column), pa.large_string())])


def read_workbook(source: str, data: bytes, sheet: str | None) -> Grid:
    import fastexcel

    try:
        if data.startswith(ZIP):
            check_size(source, 0, sum(member.file_size for member in ZipFile(BytesIO(data)).infolist()))
        book = fastexcel.read_excel(data)
        if sheet is not None and sheet not in book.sheet_names:
            raise unknown("sheet", sheet, book.sheet_names)
        sheets = (
            book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
            for name in ([sheet] if sheet else book.sheet_names)
        )
        filled = [loaded for loaded in sheets if loaded.height]
    except (fastexcel.FastExcelError, BadZipFile):
        raise KGError(f"{source} is not a readable workbook. If it is a zip archive, unpack it first.") from None
    if len(filled) > 1:
        names = ", ".join(repr(loaded.name) for loaded in filled)
        raise KGError(f"{source} has several sheets with data: {names}. Choose one with --sheet.")
    columns = pa.table(filled[0].to_arrow()).columns if filled else []
    return Grid(source, [_as_text(column) for column in columns], lambda row: f"row {row + 1}")
