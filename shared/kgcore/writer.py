"""Writing an artifact."""

from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from kgcore import columns
from kgcore.atomic import exclusive, is_vacant, publish
from kgcore.errors import KGError
from kgcore.manifest import (
    FORMAT_VERSION,
    MANIFEST,
    Contents,
    Manifest,
    Part,
    Table,
    digest_of,
    encode_record,
    fingerprint,
    read_manifest,
)
from kgcore.ragged import Array
from kgcore.schema import NUMERIC_TABLES, TEXT_TABLES


def check_replaceable(folder: Path) -> None:
    """Only an empty folder, or one that holds an artifact and nothing else, may be replaced."""
    if is_vacant(folder):
        return
    try:
        manifest = read_manifest(folder)
    except KGError:
        raise KGError(f"{folder} exists and is not an artifact, so it was left alone. Choose another --out.") from None
    own = {MANIFEST, ".DS_Store", *(part.path for part in manifest.parts())}
    if foreign := sorted(path.name for path in folder.iterdir() if path.name not in own):
        raise KGError(f"{folder} also holds {foreign[0]}, which a rebuild would delete. Move it, or change --out.")


def write_artifact(
    folder: Path, contents: Contents, text: Mapping[str, pa.Table], numeric: Mapping[str, Mapping[str, Array]]
) -> None:
    """A numeric column may be [subjects, slots]: it is flattened, and no subject is cut across parts."""
    with exclusive(folder.resolve()), publish(folder) as draft:
        check_replaceable(folder)
        draft.mkdir()
        tables = {name: _write_text(draft, name, text[name]) for name in TEXT_TABLES}
        tables |= {name: _write_numeric(draft, name, numeric[name]) for name in NUMERIC_TABLES}
        manifest = Manifest(
            version=FORMAT_VERSION,
            fingerprint=fingerprint(contents.settings, tables),
            tables=tables,
            **msgspec.structs.asdict(contents),
        )
        (draft / MANIFEST).write_bytes(encode_record(manifest))


def _write_text(folder: Path, name: str, table: pa.Table) -> Table:
    schema = pa.schema([(column, pa.large_string()) for column in TEXT_TABLES[name]])
    table = table.select(schema.names).cast(schema).combine_chunks()
    path = folder / f"{name}.parquet"
    pq.write_table(table, path, compression="zstd")
    values = sha256()
    for column in table.columns:
        values.update(msgspec.json.encode(column.to_pylist()))
    return Table(values.hexdigest(), [Part(path.name, table.num_rows, digest_of(path))])


def _write_numeric(folder: Path, name: str, table: Mapping[str, Array]) -> Table:
    arrays = {column: np.ascontiguousarray(table[column], dtype) for column, dtype in NUMERIC_TABLES[name].items()}
    values = sha256()
    for array in arrays.values():
        values.update(array.ravel().data)
    subjects, *slots = next(iter(arrays.values())).shape
    step = columns.MAX_ROWS // int(np.prod(slots))
    parts = []
    for index, start in enumerate(range(0, max(subjects, 1), step)):
        path = folder / (f"{name}.parquet" if subjects <= step else f"{name}-{index:05}.parquet")
        piece = {column: array[start : start + step].ravel() for column, array in arrays.items()}
        columns.write_columns(path, piece)
        parts.append(Part(path.name, len(next(iter(piece.values()))), digest_of(path)))
    return Table(values.hexdigest(), parts)
