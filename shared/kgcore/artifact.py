"""An open artifact. Its numeric tables are views of the mapped files."""

import shutil
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from kgcore.columns import damaged, map_columns
from kgcore.manifest import MANIFEST, digest_of, read_manifest
from kgcore.ragged import Array, Ragged, find_sorted
from kgcore.schema import ENTITY_VIEW, NUMERIC_TABLES, OPTIONAL_TABLES, TEXT_TABLES, Split, View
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
        self.manifest = read_manifest(self.path)
        if missing := sorted({*TEXT_TABLES, *NUMERIC_TABLES} - OPTIONAL_TABLES - {*self.manifest.tables}):
            raise damaged(self.path / MANIFEST, f"it lists no table {missing[0]!r}")
        # Everything is mapped now, so that a later rebuild of the folder cannot mix two versions.
        self.parts = {
            name: [map_columns(self.path / part.path, dtypes, part.rows) for part in self.manifest.tables[name].parts]
            for name, dtypes in NUMERIC_TABLES.items()
            if name in self.manifest.tables
        }
        self._text_files = {name: self._map_text(name) for name in TEXT_TABLES}

    def _map_text(self, name: str) -> pq.ParquetFile:
        path = self.path / self.manifest.tables[name].parts[0].path
        try:
            return pq.ParquetFile(path, memory_map=True)
        except (OSError, pa.ArrowException) as error:
            raise damaged(path, str(error)) from None

    def copy_to(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        for name in [MANIFEST, *(part.path for part in self.manifest.parts())]:
            shutil.copyfile(self.path / name, folder / name)

    def verify(self) -> None:
        for part in self.manifest.parts():
            if digest_of(self.path / part.path) != part.sha256:
                raise damaged(self.path / part.path, "its SHA-256 differs from the manifest's")

    @cached_property
    def entities(self) -> Vocabulary:
        return Vocabulary("entity", self._text_files["entities"].read())

    @cached_property
    def relations(self) -> Vocabulary:
        return Vocabulary("relation", self._text_files["relations"].read())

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
    def _pair_keys(self) -> Array:
        return pair_key(self.column("pairs", "entity"), self.column("pairs", "relation"))

    def find_pairs(self, entity: Array, relation: Array) -> Array:
        """The row of each (entity, relation) in the pairs table, or -1 where it has no training tail."""
        return find_sorted(self._pair_keys, pair_key(entity, relation))

    def peer_slots(self, view: View) -> int:
        settings = self.manifest.settings
        return settings.entity_peers if view in ENTITY_VIEW.values() else settings.pair_peers

    def peers(self, view: View, subjects: Array, k: int) -> tuple[Array, Array]:
        """The best peers and their similarities, each [subjects, at most k]. An unused slot holds -1 and 0."""
        slots = self.peer_slots(view)
        k = min(k, slots)
        peer, similarity = np.full((len(subjects), k), -1, np.int32), np.zeros((len(subjects), k), np.float32)
        first = 0
        for part in self.parts[f"peers_{view}"]:
            count = len(part["peer"]) // slots
            here = (subjects >= first) & (subjects < first + count)
            peer[here] = part["peer"].reshape(count, slots)[subjects[here] - first, :k]
            similarity[here] = part["similarity"].reshape(count, slots)[subjects[here] - first, :k]
            first += count
        return peer, similarity
