"""The columns of evidence, and the sparse sheet on which one query's evidence is added up."""

from typing import NamedTuple

import numpy as np
from numba import njit

from kgcore.ragged import Array

# A candidate with no evidence of a kind has zeros in that kind's columns.
LINK_PRECISION, LINK_TO, LINK_FROM = range(3)
BEST_PATH, SECOND_PATH, THIRD_PATH, ANY_PATH, BEST_SHORT_PATH, PATH_SHARE, PATH_CHANCE = range(3, 10)
FIRST_VOTES, HIGH_VOTES, FIRST_PAIR_VOTES, HIGH_PAIR_VOTES = range(10, 14)
FIRST_LIKENESS, HIGH_LIKENESS, FIRST_KINSHIP, HIGH_KINSHIP = range(14, 18)
COMMON_NEIGHBORS, FAR_WALKS, HOPS_SAVED = range(18, 21)
NAMED_BY_HEAD, NAMES_HEAD, NAMES_ALIKE, TEXTS_ALIKE = range(21, 25)
COLUMNS = 25
SIGNALS = {
    "link": range(LINK_PRECISION, BEST_PATH),
    "paths": range(BEST_PATH, FIRST_VOTES),
    "peers": range(FIRST_VOTES, FIRST_LIKENESS),
    "anchors": range(FIRST_LIKENESS, COMMON_NEIGHBORS),
    "nearness": range(COMMON_NEIGHBORS, NAMED_BY_HEAD),
    "words": range(NAMED_BY_HEAD, COLUMNS),
}
MOST_ROWS = 2**16  # each source has its own bound, so only a hub's hub could fill this


class Sheet(NamedTuple):
    """Row 0 stays empty, and stands for every entity that has no row."""

    row_of: Array  # uint32 [entities + 1]
    entity_of: Array  # uint32 [rows]
    values: Array  # float32 [rows, COLUMNS]
    size: Array  # int64 [1]

    @classmethod
    def blank(cls, entities: int) -> "Sheet":
        rows = min(entities + 3, MOST_ROWS)
        values = np.zeros((rows, COLUMNS), np.float32)
        return cls(np.zeros(entities + 1, np.uint32), np.zeros(rows, np.uint32), values, np.ones(1, np.int64))


@njit(cache=True, nogil=True, inline="always")
def claim(row_of: Array, entity_of: Array, size: Array, entity: int) -> int:
    """The entity's row, made if need be. Once the sheet is full, newcomers share a last row that is never read."""
    row = row_of[entity]
    if row == 0:
        row = np.uint32(size[0])
        if size[0] + 1 < len(entity_of):
            row_of[entity], entity_of[row] = row, entity
            size[0] += 1
    return row


@njit(cache=True, nogil=True)
def add(sheet: Sheet, entities: Array, column: int, amount: float) -> None:
    row_of, entity_of, values, size = sheet
    for entity in entities:
        values[claim(row_of, entity_of, size, np.uint32(entity)), column] += amount


@njit(cache=True, nogil=True)
def clear(sheet: Sheet) -> None:
    for entity in sheet.entity_of[1 : sheet.size[0]]:
        sheet.row_of[entity] = 0
    sheet.values[: sheet.size[0] + 1] = 0
    sheet.size[0] = 1
