"""Finding where a table's data starts, and which column has which role."""

from collections.abc import Mapping
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from kgcore.errors import KGError
from kgcore.reading.grid import Grid
from kgcore.reading.roles import HEADER_SEARCH_ROWS, Layout, fold

ROWS_TO_JUDGE_A_HEADER = 100
MOST_FULL_TITLE_ROWS = 2
NUMBER_NAMES = {"weight", "score", "value", "count", "confidence", "probability"}  # never guessed to be an id


class Header(NamedTuple):
    first_row: int  # of the data
    names: list[str] | None
    notes: list[str]
    columns: Mapping[str, int] = {}  # by role


def find_header(grid: Grid, layout: Layout, stated: bool | None) -> Header:
    if grid.names is not None:
        return _with_columns(grid, layout, Header(0, grid.names, []), grid.source)
    top = {row: cells for row in range(min(grid.size, HEADER_SEARCH_ROWS)) if any(cells := grid.row(row))}
    full = [row for row, cells in top.items() if sum(map(bool, cells)) >= layout.fewest_fields]
    row = None if stated is False else next((row for row, cells in top.items() if layout.is_header(cells)), None)
    if row is None and full and stated is not False:
        by_name = any(not column.isdecimal() for column in layout.chosen.values())
        if stated or by_name or _names_a_role(grid, layout, full[0]):
            row = full[0]
    if row is None:
        notes = _judge_first_row(grid, layout, full[0]) if full and stated is None else []
        return _with_columns(grid, layout, Header(0, None, notes), grid.source)

    if sum(above < row for above in full) > MOST_FULL_TITLE_ROWS and not stated:
        raise grid.error(row, "this looks like a header, but full rows stand above it. Give --header or --no-header.")
    titles = sum(above < row for above in top)
    notes = [f"{titles} title rows above the header skipped"] if titles else []
    names = top[row]
    if _has_row_numbers(grid, row):
        names = ["", *names[:-1]]
    return _with_columns(grid, layout, Header(row + 1, names, notes), f"{grid.source}, {grid.place(row)}")


def _has_row_numbers(grid: Grid, header: int) -> bool:
    """R writes a number before each row, and no name for that column."""
    first, last = grid.columns[0].slice(header + 1), grid.columns[-1].slice(header + 1)
    if grid.columns[-1][header].is_valid or not pc.min(pc.binary_length(last), skip_nulls=False).as_py():
        return False
    return pc.all(pc.utf8_is_decimal(first)).as_py() and pc.count_distinct(first).as_py() == len(first)


def _recurs(grid: Grid, row: int, width: int) -> bool:
    """Whether any of the row's first values occurs again below it."""
    cells = pa.array([cell for cell in grid.row(row)[:width] if cell])
    chunks = (chunk for column in grid.columns[:width] for chunk in column.slice(row + 1).chunks)
    return any(pc.any(pc.is_in(pc.utf8_trim_whitespace(chunk), cells)).as_py() for chunk in chunks)


def _names_a_role(grid: Grid, layout: Layout, row: int) -> bool:
    """A row with only some known names is a header, unless it behaves like data."""
    cells = grid.row(row)
    telling = [cell if len(cell) > 2 or cell.lower() == "id" else "" for cell in cells]
    return bool(layout.named(telling)) and not _recurs(grid, row, len(cells))


def _judge_first_row(grid: Grid, layout: Layout, row: int) -> list[str]:
    if not layout.doubts_first_row or _recurs(grid, row, len(grid.columns) if layout.chosen else 3):
        return []
    shown = ", ".join(map(repr, grid.row(row)[:3]))
    if grid.size >= ROWS_TO_JUDGE_A_HEADER:
        raise grid.error(row, f"{shown} may be a header, as none of them occurs again. Give --header or --no-header.")
    return [f"the first row ({shown}) was read as a triple; give --header if it is a header"]


def _with_columns(grid: Grid, layout: Layout, header: Header, where: str) -> Header:
    """Give each role its column: by name or choice, and then by position where that is safe."""
    names, width = header.names, len(grid.columns)
    found = layout.match(names or [])
    if outside := [role for role, at in found.items() if not 0 <= at < width]:
        raise KGError(f"{where}: --column {outside[0]} must be a name, or a position from 1 to {width}.")
    missing = [role for role in layout.names if role not in found]
    needed = [role for role in missing if role in layout.required or role in layout.chosen]
    if names is not None and not needed and len(found) >= layout.fewest_fields:
        return header._replace(columns=found)

    if names is None:
        free = [at for at in range(_margin(grid), width + len(missing)) if at not in found.values()]
        settled = True
    else:
        named = [at for at, name in enumerate(names) if name and fold(name) not in NUMBER_NAMES]
        free = [at for at in named if at not in found.values()]
        in_order = all(found.get(role, at) == at for role, at in zip(layout.names, named))
        settled = len(free) == len(missing) and (len(missing) == 1 or in_order)
    if not settled or any(role in layout.chosen for role in missing):
        wanted = needed or missing
        raise KGError(
            f"{where}: cannot tell which column is the {' and the '.join(wanted)}. The columns are: "
            f"{', '.join(filter(None, names or [])) or 'unnamed'}. "
            f"Choose with {' '.join(f'--column {role}=NAME' for role in wanted)}, or give --no-header."
        )
    guessed = dict(zip(missing, free))
    notes = [f"column {names[at]!r} taken as the {role}" for role, at in guessed.items()] if names else []
    return header._replace(columns=found | guessed, notes=[*header.notes, *notes])


def _margin(grid: Grid) -> int:
    """The number of empty columns at the left."""
    return next((at for at, cells in enumerate(grid.columns) if pc.max(pc.binary_length(cells)).as_py()), 0)
