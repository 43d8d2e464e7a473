"""Writing an artifact."""

from collections.abc import Callable, Mapping
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from kgcore import columns
from kgcore.artifact import Artifact
from kgcore.atomic import is_vacant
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
    numeric_digest,
    read_manifest,
    text_digest,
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


class Writer:
    """Fills a draft folder one table at a time, so that no more than one need be in memory."""

    def __init__(self, draft: Path) -> None:
        draft.mkdir()
        self.folder = draft
        self.tables: dict[str, Table] = {}

    def text(self, name: str, table: pa.Table) -> None:
        schema = pa.schema([(column, pa.large_string()) for column in TEXT_TABLES[name]])
        table = table.select(schema.names).cast(schema).combine_chunks()
        path = self.folder / f"{name}.parquet"
        pq.write_table(table, path, compression="zstd")
        self.tables[name] = Table(text_digest(table), [Part(path.name, table.num_rows, digest_of(path))])

    def numeric(self, name: str, table: Mapping[str, Array]) -> None:
        self.in_parts(name, len(next(iter(table.values()))), 1, lambda rows: {k: v[rows] for k, v in table.items()})

    def in_parts(self, name: str, subjects: int, slots: int, piece: Callable[[slice], Mapping[str, Array]]) -> None:
        """`piece` gives the columns, each [subjects, slots], of a run of subjects. No subject is cut across parts."""
        step, parts, mapped = columns.MAX_ROWS // slots, [], []
        for index, start in enumerate(range(0, max(subjects, 1), step)):
            path = self.folder / (f"{name}.parquet" if subjects <= step else f"{name}-{index:05}.parquet")
            end = min(start + step, subjects)
            found = piece(slice(start, end))
            flat = {key: np.ascontiguousarray(found[key], dtype).ravel() for key, dtype in NUMERIC_TABLES[name].items()}
            mapped.append(columns.write_columns(path, flat))
            parts.append(Part(path.name, (end - start) * slots, digest_of(path)))
            del found, flat
        self.tables[name] = Table(numeric_digest(mapped), parts)

    def copy(self, name: str, source: Artifact) -> None:
        self.tables[name] = source.manifest.tables[name]
        for part in self.tables[name].parts:
            (self.folder / part.path).write_bytes(source.files[part.path])

    def finish(self, contents: Contents) -> None:
        manifest = Manifest(
            version=FORMAT_VERSION,
            fingerprint=fingerprint(contents.settings, self.tables),
            tables=self.tables,
            **msgspec.structs.asdict(contents),
        )
        (self.folder / MANIFEST).write_bytes(encode_record(manifest))
