"""Entities or relations, by row number, id and name."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from kgcore.errors import MOST_NAMES_LISTED, KGError, unknown
from kgcore.ragged import Array

MOST_NAMES_COMPARED = 50_000  # keeps the suggestion for a typo to about a second


class Vocabulary:
    def __init__(self, kind: str, table: pa.Table) -> None:
        self.kind = kind
        self.table = table

    def __len__(self) -> int:
        return self.table.num_rows

    @cached_property
    def ids(self) -> list[str]:
        return self.table["id"].to_pylist()

    @cached_property
    def names(self) -> list[str]:
        return self.table["name"].to_pylist()

    @cached_property
    def _row_of_id(self) -> dict[str, int]:
        return {id_: row for row, id_ in enumerate(self.ids)}

    @cached_property
    def _rows_of_name(self) -> dict[str, list[int]]:
        rows: dict[str, list[int]] = {}
        for row, name in enumerate(self.names):
            rows.setdefault(name.casefold(), []).append(row)
        return rows

    def rows_of_ids(self, ids: Sequence[str]) -> Array:
        """The row of each id, or -1."""
        return np.array([self._row_of_id.get(id_, -1) for id_ in ids], np.int64)

    def _matches(self, text: str) -> list[int]:
        """The row with this id, or else those with this name. Letter case always counts in an id."""
        if text in self._row_of_id:
            return [self._row_of_id[text]]
        named = [row for row in self._rows_of_name.get(text.casefold(), []) if self.names[row] != self.ids[row]]
        return [row for row in named if self.names[row] == text] or named

    def rows_of(self, texts: Sequence[str]) -> Array:
        """The row of each id or name, or -1 where there is not exactly one."""
        return np.array([rows[0] if len(rows := self._matches(text)) == 1 else -1 for text in texts], np.int64)

    def find(self, text: str) -> int:
        """The row of one id or name, or an error that says what was meant."""
        named = self._matches(text := text.strip())
        if len(named) > 1:
            ids = ", ".join(self.ids[row] for row in named[:MOST_NAMES_LISTED])
            raise KGError(f"the {self.kind} name {text!r} is shared by {len(named)} ids. Give one of them: {ids}.")
        if not named:
            known = [*self.ids, *self.names]
            if len(known) > MOST_NAMES_COMPARED:
                known = [name for name in known if name[:2].casefold() == text[:2].casefold()] or known
            raise unknown(self.kind, text, known[:MOST_NAMES_COMPARED])
        return named[0]
