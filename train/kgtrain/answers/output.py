"""Writing a table of results."""

import csv
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from kgcore.artifact import Artifact
from kgcore.atomic import publish
from kgcore.errors import KGError
from kgcore.ragged import Array

SUFFIXES = (".csv", ".tsv", ".parquet")
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def fact_columns(artifact: Artifact, given: Array, relations: Array, answers: Array) -> dict[str, pa.ChunkedArray]:
    """Facts the right way round, whichever end was asked for."""
    entities, backwards = artifact.entities.table, relations % 2 == 1
    head, tail = np.where(backwards, answers, given), np.where(backwards, given, answers)
    return {
        "head": entities["id"].take(head),
        "head_name": entities["name"].take(head),
        "relation": artifact.relations.table["id"].take(relations // 2),
        "tail": entities["id"].take(tail),
        "tail_name": entities["name"].take(tail),
    }


def check_output(path: str | Path | None, suffixes: tuple[str, ...] = SUFFIXES) -> None:
    """Called before the work, so that none is wasted."""
    if path is not None and Path(path).suffix.lower() not in suffixes:
        raise KGError(f"{path}: the name must end in {', '.join(suffixes)}.")
    if path is not None and Path(path).exists():
        raise KGError(f"{path} already exists, and was left alone. Remove it, or choose another name.")


def write_table(table: pa.Table, path: str | Path) -> None:
    """Parquet and TSV hold every value as it is. CSV is for spreadsheets, which must not run a name as a formula."""
    suffix = Path(path).suffix.lower()
    with publish(Path(path)) as draft:
        if suffix == ".parquet":
            return pq.write_table(table, draft)
        for_spreadsheets = suffix == ".csv"
        with draft.open("w", encoding="utf-8-sig" if for_spreadsheets else "utf-8", newline="") as file:
            writer = csv.writer(file) if for_spreadsheets else csv.writer(file, delimiter="\t", lineterminator="\n")
            writer.writerow(table.column_names)
            for batch in table.to_batches(100_000):
                columns = [column.to_pylist() for column in batch.columns]
                writer.writerows(
                    zip(*([*map(_as_text, column)] for column in columns) if for_spreadsheets else columns)
                )


def _as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) and not _is_number(cell) else cell


def _is_number(text: str) -> bool:
    return text[0] == "-" and text[1:].replace(".", "", 1).isdecimal()
