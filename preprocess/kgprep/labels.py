"""The labels for entity classification: numbered, split, and checked against the graph for giveaways."""

import logging

import numpy as np
import polars as pl

from kgcore.artifact import Triples
from kgcore.errors import KGError
from kgcore.hashing import hash_ids
from kgcore.ragged import Array
from kgcore.reading.table import Rows
from kgcore.schema import SPLITS

log = logging.getLogger("kgcomplete")

SPLIT_NAMES = {"train": 0, "training": 0, "valid": 1, "validation": 1, "val": 1, "dev": 1, "test": 2, "testing": 2}
TEST_SHARE, MOST_CLASSES = 0.2, 1000
GIVEAWAY_PURITY, GIVEAWAY_COVERAGE, FEWEST_HOLDERS = 0.9, 0.33, 3


def number_labels(
    rows: Rows, entities: pl.Series, seed: int, notes: list[str]
) -> tuple[pl.DataFrame, dict[str, Array]]:
    """The classes table, and the columns of the labels table."""
    table = pl.DataFrame(rows.table).with_row_index("row").unique(rows.table.column_names, keep="first").sort("row")
    table = table.join(
        entities.to_frame("labelled").with_row_index("entity"), "labelled", "left", maintain_order="left"
    )
    table = table.with_columns(part=pl.col("split").str.to_lowercase().replace_strict(SPLIT_NAMES, default=None))
    given = table["split"].count() > 0
    for bad, cause in [
        (pl.col("entity").is_null(), "{labelled!r} is in no triple. Correct the id, or remove the row."),
        (~pl.col("labelled").is_first_distinct(), "{labelled!r} already has another class or split. Keep one row."),
        (pl.col("part").is_null() & given, "the split is {split!r}. Write train, valid or test in every row, or none."),
    ]:
        if (found := table.filter(bad)).height:
            first = found.row(0, named=True)
            raise KGError(f"{rows.source}, {rows.place(first['row'])}: {cause.format_map(first)}")
    classes = table["class"].unique().sort().alias("id")
    if not 2 <= len(classes) <= MOST_CLASSES:
        raise KGError(
            f"{rows.source} has {len(classes):,} distinct classes, and 2 to {MOST_CLASSES:,} are needed. "
            "Name the right column with --column class=NAME."
        )

    table = table.with_columns(label=pl.col("class").cast(pl.Enum(classes)).to_physical()).sort("entity")
    if not given:  # a fifth of each class, so that a rare one stays in training
        table = table.with_columns(lot=hash_ids(table["entity"].to_numpy(), seed))
        held = pl.col("lot").rank().over("label") <= (TEST_SHARE * pl.len().over("label")).floor()
        table = table.with_columns(part=held * SPLITS.index("test"))
    counts = np.bincount(table["part"].to_numpy(), minlength=len(SPLITS))
    if not counts[0]:
        raise KGError(f"{rows.source} has no label in the train split. Add some.")
    sizes = ", ".join(f"{count:,} {split}" for count, split in zip(counts, SPLITS))
    notes += [*rows.notes, f"labels: {len(classes):,} classes; {sizes}" + f", split with seed {seed}" * (not given)]
    columns = {"entity": "entity", "label": "label", "split": "part"}
    return classes.to_frame(), {name: table[column].to_numpy().astype(np.int32) for name, column in columns.items()}


def giveaways(labels: dict[str, Array], train: Triples, relations: pl.Series) -> list[str]:
    """Relations with a value for each class that all but names it, judged on training labels."""
    known = pl.DataFrame(labels).filter(split=0).select("label", head="entity")
    edges = pl.DataFrame(train.with_inverses()._asdict()).join(known, "head")
    holders = edges.group_by("relation", "tail", "label").len()
    telling = holders.filter(pl.col("len") >= GIVEAWAY_PURITY * pl.col("len").sum().over("relation", "tail"))
    best = telling.filter(pl.col("len") >= FEWEST_HOLDERS).group_by("relation", "label").agg(pl.col("len").max())
    found = best.group_by("relation").agg(covered=pl.col("len").sum(), classes=pl.len())
    found = found.filter(pl.col("covered") >= GIVEAWAY_COVERAGE * known.height, pl.col("classes") > 1)
    notes = [
        f"leak: {relations[relation // 2]} gives the label away: one value for each class tells the class of "
        f"{covered:,} of the {known.height:,} labelled training entities"
        for relation, covered, _ in found.sort("relation").iter_rows()
    ]
    for note in notes:
        log.warning("%s. Accuracy will flatter the model, unless unlabelled entities have it too.", note)
    return notes
