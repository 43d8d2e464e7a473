"""A graph from the user's own files or frames."""

from collections.abc import Iterable
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import polars as pl

from kgcore.errors import KGError
from kgcore.manifest import digest_of
from kgcore.reading.grid import ReadOptions
from kgcore.reading.roles import ENTITIES, GRAPH, LABELS, RELATIONS, TRIPLES
from kgcore.reading.table import Rows, Source, read_table
from kgcore.schema import SPLITS
from kgprep.sources.raw import RawGraph


class UserFiles(NamedTuple):
    by_role: dict[str, Source]  # the splits, entities, relations and labels that were given
    options: ReadOptions

    def identity(self, names: Iterable[str]) -> object:
        """All that the graph depends on; None where a frame or a pipe leaves that unknown."""
        digests = self._digests()
        if len(digests) < len(self.by_role):
            return None
        return digests, [Path(str(given)).name for given in self.by_role.values()], self.options  # notes name files

    def read(self) -> RawGraph:
        raw = _read(*self)
        raw.inputs = self._digests()
        return raw

    def _digests(self) -> dict[str, str]:
        paths = {role: Path(given) for role, given in self.by_role.items() if isinstance(given, str | PathLike)}
        return {role: digest_of(path) for role, path in paths.items() if path.is_file()}


def _read(by_role: dict[str, Source], options: ReadOptions) -> RawGraph:
    splits = {split: by_role[split] for split in SPLITS if split in by_role}
    entities, relations, labels = map(by_role.get, ("entities", "relations", "labels"))
    raw = RawGraph({}, report_unused_text=entities is not None)
    texts = []
    for split, source in splits.items():
        rows = read_table(source, GRAPH if split == "train" else TRIPLES, options)
        raw.splits[split] = rows.table
        raw.notes += rows.notes
        if rows.texts is not None:
            texts.append(pl.DataFrame(rows.texts))
    if texts:  # RDF labels relations in the same way as entities
        raw.relations = pl.concat(texts).select("id", "name").drop_nulls().unique("id", keep="first")

    side_options = replace(options, header=None, separator=None, sheet=None)
    if entities is not None:
        texts.insert(0, _one_row_per_id(read_table(entities, ENTITIES, side_options), raw.notes))
    if texts:
        raw.entities = pl.concat(texts, how="diagonal").group_by("id").agg(pl.all().drop_nulls().first())
    if relations is not None:
        named = _one_row_per_id(read_table(relations, RELATIONS, side_options), raw.notes)
        raw.relations = named.rename({"relation-id": "id", "relation-name": "name"})
    if labels is not None:
        raw.labels = read_table(labels, LABELS, side_options)
    return raw


def _one_row_per_id(rows: Rows, notes: list[str]) -> pl.DataFrame:
    table = pl.DataFrame(rows.table)
    key = table.columns[0]
    distinct = table.with_row_index().unique(table.columns, keep="first", maintain_order=True)
    clashes = distinct.filter(~pl.col(key).is_first_distinct())
    if clashes.height:
        id_ = clashes[key][0]
        earlier = distinct.filter(pl.col(key) == id_)["index"][0]
        raise KGError(
            f"{rows.source}, {rows.place(clashes['index'][0])}: {id_!r} was already described, differently, "
            f"on {rows.place(earlier)}. Keep one of the two rows."
        )
    notes += rows.notes
    if repeats := table.height - distinct.height:
        notes.append(f"{Path(rows.source).name}: {repeats:,} repeated rows merged")
    return distinct.drop("index")
