"""Tab-, comma- and semicolon-separated text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, zip_longest

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from kgcore.errors import KGError
from kgcore.reading.files import MAX_LINE_BYTES
from kgcore.reading.grid import Grid
from kgcore.reading.roles import HEADER_SEARCH_ROWS, Layout

MAX_COLUMNS = 2_000
SEPARATORS = {"\t": "tab", ",": "comma", ";": "semicolon", "|": "pipe", " ": "space"}
WHOLLY_QUOTED = r'^\s*"(?:[^"]|"")*"\s*$'


def read_delimited(source: str, text: bytes, layout: Layout, separator: str | None) -> Grid:
    notes = []
    if hint := re.match(rb'"?sep=(.)"?[,;\t]*(?=[\r\n])', text):  # Excel's marker; its line end keeps lines numbered
        separator, text = separator or hint[1].decode(errors="replace"), text[hint.end() :]
    if separator is None:
        separator = _choose_separator(source, text, layout)
        if separator not in "\t,":
            notes.append(f"read as {SEPARATORS[separator]}-separated")
    separator = {"\\t": "\t", **{name: char for char, name in SEPARATORS.items()}}.get(separator, separator)
    if len(separator.encode()) != 1 or separator in '"\r\n':
        raise KGError(f"--separator {separator!r} must be one character, or one of {', '.join(SEPARATORS.values())}.")

    quoting = separator != "\t"
    columns = parse_regular(source, text, separator, quoting)
    # In a tab file a quote is text, unless only quoting makes its rows equal, as when a description spans lines.
    if not (columns or quoting) and (columns := parse_regular(source, text, separator, quoting=True)):
        quoting = True
    columns = columns or parse_any(source, text, separator, quoting)
    if not quoting and b'"' in text:
        columns = [_unquote(column) for column in columns]

    def place(row: int) -> str:
        return f"line {next(islice(_records(source, text, separator, quoting), row, None))[0]}"

    return Grid(source, columns, place, quoted=quoting, notes=notes)


def _records(
    source: str, text: bytes, separator: str, quoting: bool, strict: bool = True
) -> Iterator[tuple[int, list[str]]]:
    """Each record that is not an empty line, with the line that it starts on."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    lines = io.TextIOWrapper(io.BytesIO(text), "utf-8")  # every kind of line end arrives as \n
    mode = csv.QUOTE_MINIMAL if quoting else csv.QUOTE_NONE
    reader = csv.reader(lines, delimiter=separator, quoting=mode, skipinitialspace=True, strict=strict)  # type: ignore[arg-type]
    line = 1
    try:
        for fields in reader:
            if len(fields) > MAX_COLUMNS:
                raise KGError(f"{source}, line {line}: the row passes the limit of {MAX_COLUMNS:,} fields. Drop some.")
            if fields:
                yield line, fields
            line = reader.line_num + 1
    except csv.Error as error:
        cause = "is never closed" if "expected after" not in str(error) else "is never closed, or text follows it"
        raise KGError(
            f'{source}, line {line}: a quote {cause}. Wrap the whole field in quotes, and write "" for one inside it.'
        ) from None


def parse_any(source: str, text: bytes, separator: str, quoting: bool) -> list[pa.ChunkedArray]:
    """Rows of any lengths, and quoting faults with their lines."""
    records = (fields for _, fields in _records(source, text, separator, quoting))
    tables = []
    while rows := list(islice(records, 100_000)):
        tables.append(pa.table({str(at): pa.array(cells, pa.string()) for at, cells in enumerate(zip_longest(*rows))}))
    return pa.concat_tables(tables, promote_options="default").columns if tables else []


def parse_regular(source: str, text: bytes, separator: str, quoting: bool) -> list[pa.ChunkedArray] | None:
    """The fast path, for rows of one length with plain quoting. None for any other file."""
    quoted = quoting and b'"' in text
    if quoted:
        code = f"\\x{ord(separator):02x}"
        field = f'(?:"(?:[^"]|"")*"|[^"{code}\\r\\n]*)'
        whole = f"^{field}(?:[{code}\\r\\n]{field})*$"
        if not pc.match_substring_regex(pa.scalar(text, pa.large_binary()), whole).as_py():
            return None
    first = next(_records(source, text, separator, quoting), None)
    if first is None or separator == " ":
        return None
    names = [str(position) for position in range(len(first[1]))]
    try:
        return pyarrow.csv.read_csv(
            pa.BufferReader(text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if quoted else text),
            pyarrow.csv.ReadOptions(column_names=names, block_size=2 * MAX_LINE_BYTES),
            pyarrow.csv.ParseOptions(delimiter=separator, quote_char=quoted and '"', newlines_in_values=quoted),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        ).columns
    except pa.ArrowInvalid:
        return None


def _unquote(column: pa.ChunkedArray) -> pa.ChunkedArray:
    inner = pc.replace_substring(pc.utf8_slice_codeunits(pc.utf8_trim_whitespace(column), 1, -1), '""', '"')
    return pc.if_else(pc.match_substring_regex(column, WHOLLY_QUOTED), inner, column)


def _choose_separator(source: str, text: bytes, layout: Layout) -> str:
    """The one that shows a header, or else that gives the first rows enough fields, and the same number."""
    first_rows = {}
    for separator in SEPARATORS:
        with suppress(KGError):  # a separator that is not the file's can break a limit
            records = islice(_records(source, text, separator, separator != "\t", strict=False), HEADER_SEARCH_ROWS)
            first_rows[separator] = rows = [fields for _, fields in records if any(map(str.strip, fields))]
            if separator != " " and any(len(fields) > 1 and layout.is_header(fields) for fields in rows):
                return separator
    fits: dict[str, int] = {}
    for separator, rows in first_rows.items():
        widths = Counter(len(fields) for fields in rows if len(fields) >= layout.fewest_fields)
        if separator == "\t" and 2 * widths.total() >= len(rows):
            return separator
        if separator == " ":  # ordinary words must not pass for columns
            if not fits and widths[layout.fewest_fields] == len(rows) and b"\t" not in text[:4096]:
                return separator
        elif widths:
            fits[separator] = max(widths.values())
    best = [separator for separator, fit in fits.items() if fit == max(fits.values())]
    if len(best) > 1:
        options = " or ".join(SEPARATORS[separator] for separator in best)
        raise KGError(f"{source}, line 1: the fields could be separated by {options}. Choose with --separator.")
    return best[0] if best else max("\t,;", key=lambda separator: text[:4096].count(separator.encode()))
