"""An open artifact. Its numeric tables are views of the mapped files."""

from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from hashlib import sha256
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from kgcore import checks
from kgcore.columns import damaged, map_columns, map_file, open_parquet
from kgcore.manifest import ARTIFACT, MANIFEST, Part
from kgcore.ragged import Array, Ragged, find_sorted
from kgcore.schema import NUMERIC_TABLES, OPTIONAL_TABLES, TEXT_TABLES, Split, View
from kgcore.vocabulary import Vocabulary


class Triples(NamedTuple):
    """Row numbers, each [triples]. Relation 2i is row i of the relations table, and 2i + 1 is its inverse."""

    head: Array
    relation: Array
    tail: Array

    @property
    def size(self) -> int:
        return len(self.head)

    def take(self, rows: Array | slice) -> "Triples":
        return Triples(self.head[rows], self.relation[rows], self.tail[rows])

    def with_tails(self, tails: Array) -> "Triples":
        """Each query with each of its row of `tails`, which is [triples, n]."""
        return Triples(self.head.repeat(tails.shape[1]), self.relation.repeat(tails.shape[1]), tails.ravel())

    def with_inverses(self) -> "Triples":
        return concatenate(self, Triples(self.tail, self.relation ^ 1, self.head))


def concatenate(*parts: Triples) -> Triples:
    return Triples(*(np.concatenate(columns) for columns in zip(*parts)))


def pair_key(entity: Array, relation: Array) -> Array:
    """One integer that sorts like (entity, relation)."""
    return (entity.astype(np.int64) << 32) | relation


class Artifact:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        text = ARTIFACT.read_bytes(self.path)
        self.manifest = ARTIFACT.decode(text, str(self.path))
        tables, known = self.manifest.tables, {*TEXT_TABLES, *NUMERIC_TABLES}
        if odd := sorted((known ^ {*tables}) - OPTIONAL_TABLES):
            raise damaged(self.path / MANIFEST, f"it lists {'no' if odd[0] in known else 'a strange'} table {odd[0]!r}")
        # Every file is mapped now and never opened again, so a later rebuild of the folder changes nothing here.
        self.files = {part.path: map_file(self.path / part.path) for part in self.manifest.parts()}
        self.files[MANIFEST] = memoryview(text)
        self.parts = {
            name: [map_columns(self.path / p.path, self.files[p.path], dtypes, p.rows) for p in tables[name].parts]
            for name, dtypes in NUMERIC_TABLES.items()
            if name in tables
        }
        self._verified = False

    def copy_to(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        for name, content in self.files.items():
            (folder / name).write_bytes(content)

    def verify(self, deep: bool = False) -> None:
        """Check digests, sizes, ranges and order, once. `deep` also hashes the values and redoes the anchors."""
        if self._verified and not deep:
            return
        if not checks.fingerprint_holds(self):
            raise damaged(self.path / MANIFEST, "its fingerprint is not that of its settings and tables")
        with ThreadPoolExecutor() as pool:
            for part, whole in zip(self.manifest.parts(), pool.map(self.is_whole, self.manifest.parts())):
                if not whole:
                    raise damaged(self.path / part.path, "its SHA-256 differs from the manifest's")
        for name in TEXT_TABLES.keys() & self.manifest.tables.keys():
            file = self._text_file(name)
            if (tuple(file.schema.names), file.metadata.num_rows) != (TEXT_TABLES[name], self.rows(name)):
                raise damaged(self._path_of(name), f"expected {self.rows(name):,} rows of {TEXT_TABLES[name]}")
        for name, cause in chain(checks.faults(self), checks.deep_faults(self) if deep else ()):
            raise damaged(self._path_of(name), cause)
        self._verified = True

    def is_whole(self, part: Part) -> bool:
        return sha256(self.files[part.path]).hexdigest() == part.sha256

    def rows(self, table: str) -> int:
        return sum(part.rows for part in self.manifest.tables[table].parts) if table in self.manifest.tables else 0

    def _path_of(self, table: str) -> Path:
        return self.path / self.manifest.tables[table].parts[0].path

    def _text_file(self, table: str) -> pq.ParquetFile:
        return open_parquet(self._path_of(table), self.files[self._path_of(table).name])

    def text(self, table: str) -> pa.Table:
        if not self._verified and not self.is_whole(self.manifest.tables[table].parts[0]):
            raise damaged(self._path_of(table), "its SHA-256 differs from the manifest's")
        return self._text_file(table).read()

    @cached_property
    def entities(self) -> Vocabulary:
        return Vocabulary("entity", self.text("entities"))

    @cached_property
    def relations(self) -> Vocabulary:
        return Vocabulary("relation", self.text("relations"))

    def relation_numbers_in(self, other: "Artifact") -> Array:
        """The number that each relation and inverse has in another graph, or a negative one."""
        return (2 * other.relations.rows_of_ids(self.relations.ids)[:, None] + [0, 1]).ravel()

    def column(self, table: str, name: str) -> Array:
        if table not in self.parts:
            return np.empty(0, NUMERIC_TABLES[table][name])
        (only,) = self.parts[table]  # within the limit on triples, only peers come in several parts
        return only[name]

    def triples(self, split: Split) -> Triples:
        return Triples(*(self.column(split, name) for name in Triples._fields))

    @property
    def anchors(self) -> Ragged:
        """Each pair's tails in the training graph with inverses, in ascending order."""
        return Ragged(self.column("anchor_offsets", "offset"), self.column("anchors", "tail"))

    @cached_property
    def pair_keys(self) -> Array:
        return pair_key(self.column("pairs", "entity"), self.column("pairs", "relation"))

    def find_pairs(self, entity: Array, relation: Array) -> Array:
        """The row of each (entity, relation) in the pairs table, or -1 where it has no training tail."""
        return find_sorted(self.pair_keys, pair_key(entity, relation))

    def peer_slots(self, view: View) -> int:
        return self.manifest.settings.peer_slots(view)

    def peers(self, view: View, subjects: Array, k: int) -> tuple[Array, Array]:
        """The best peers and their similarities, each [subjects, at most k]. An unused slot holds -1 and 0."""
        slots = self.peer_slots(view)
        k, parts = min(k, slots), self.parts[f"peers_{view}"]
        if len(parts) == 1:
            peer, similarity = (column.reshape(-1, slots)[subjects, :k] for column in parts[0].values())
            return peer, similarity
        peer, similarity = np.full((len(subjects), k), -1, np.int32), np.zeros((len(subjects), k), np.float32)
        first = 0
        for part in parts:
            count = len(part["peer"]) // slots
            here = (subjects >= first) & (subjects < first + count)
            peer[here] = part["peer"].reshape(count, slots)[subjects[here] - first, :k]
            similarity[here] = part["similarity"].reshape(count, slots)[subjects[here] - first, :k]
            first += count
        return peer, similarity
