"""A graph from the user's own files or frames."""

from dataclasses import replace
from os import PathLike
from pathlib import Path

import polars as pl

from kgcore.errors import KGError
from kgcore.manifest import digest_of
from kgcore.reading.grid import ReadOptions
from kgcore.reading.roles import ENTITIES, GRAPH, RELATIONS, TRIPLES
from kgcore.reading.table import Rows, Source, read_table
from kgcore.schema import Split
from kgprep.sources.raw import RawGraph


def read_files(
    splits: dict[Split, Source], entities: Source | None, relations: Source | None, options: ReadOptions
) -> RawGraph:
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

    for role, given in [*splits.items(), ("entities", entities), ("relations", relations)]:
        if isinstance(given, str | PathLike) and Path(given).is_file():
            raw.inputs[role] = digest_of(Path(given))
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
