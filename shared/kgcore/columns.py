"""Numeric Parquet columns that are mapped in place.

A required 32- or 64-bit column written as one plain page is a raw array at the end of its column chunk.
"""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from kgcore.errors import KGError
from kgcore.ragged import Array

MAX_ROWS = 2**26  # pyarrow starts another row group past this
PHYSICAL_TYPES = {"int32": "INT32", "int64": "INT64", "float32": "FLOAT"}
PAGE_HEADER_BYTES = range(17, 34)  # one data page's header with no statistics; two would not fit


def write_columns(path: Path, columns: Mapping[str, Array]) -> dict[str, Array]:
    """Return the columns as mapped from the new file."""
    fields = [pa.field(name, pa.from_numpy_dtype(values.dtype), nullable=False) for name, values in columns.items()]
    table = pa.table(dict(columns), schema=pa.schema(fields))
    rows = max(table.num_rows, 1)
    pq.write_table(
        table,
        path,
        compression="none",
        use_dictionary=False,
        write_statistics=False,
        store_schema=False,
        version="2.6",
        data_page_version="1.0",
        data_page_size=2**31 - 1,
        max_rows_per_page=rows,
        row_group_size=rows,
    )
    # A wrong layout would read as wrong numbers, silently.
    mapped = map_columns(
        path, map_file(path), {name: values.dtype.name for name, values in columns.items()}, table.num_rows
    )
    if not all(np.array_equal(mapped[name], values) for name, values in columns.items()):
        raise KGError(f"{path}: pyarrow {pa.__version__} wrote a layout that cannot be mapped. Use another version.")
    return mapped


def map_file(path: Path) -> memoryview:
    try:
        return np.memmap(path, mode="r").data
    except FileNotFoundError:
        raise damaged(path, "there is no such file") from None
    except ValueError:
        raise damaged(path, "it is empty") from None


def open_parquet(path: Path, file: memoryview) -> pq.ParquetFile:
    try:
        return pq.ParquetFile(pa.BufferReader(file))
    except (OSError, ValueError, pa.ArrowException) as error:
        raise damaged(path, str(error)) from None


def map_columns(path: Path, file: memoryview, dtypes: Mapping[str, str], rows: int) -> dict[str, Array]:
    """Read-only, possibly unaligned views of the columns in `file`, which holds the bytes at `path`."""
    metadata = open_parquet(path, file).metadata
    found = [(column.name, column.physical_type, column.max_definition_level) for column in metadata.schema]
    if found != [(name, PHYSICAL_TYPES[dtype], 0) for name, dtype in dtypes.items()] or metadata.num_rows != rows:
        raise damaged(path, f"expected {rows} rows of the required columns {dict(dtypes)}")
    if rows == 0:
        return {name: np.empty(0, dtype) for name, dtype in dtypes.items()}

    views = {}
    for index, (name, dtype) in enumerate(dtypes.items()):
        chunk = metadata.row_group(0).column(index)
        size = rows * np.dtype(dtype).itemsize
        end = chunk.data_page_offset + chunk.total_compressed_size
        plain = chunk.compression == "UNCOMPRESSED" and set(chunk.encodings) <= {"PLAIN", "RLE"}
        one_page = metadata.num_row_groups == 1 and chunk.total_compressed_size - size in PAGE_HEADER_BYTES
        if not (plain and one_page and size <= end <= len(file)):
            raise damaged(path, f"column {name!r} is not one plain page, so another program has rewritten it")
        views[name] = np.frombuffer(file, dtype, rows, end - size)
    return views


def damaged(path: Path, cause: str) -> KGError:
    return KGError(f"{path} is damaged: {cause.rstrip('.')}. Build or copy the artifact again.")
