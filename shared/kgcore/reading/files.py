"""A file's bytes, within the stated limits, and its text."""

import gzip
import zlib
from pathlib import Path

from kgcore.errors import KGError

MAX_BYTES = 8 * 2**30
MAX_LINES = 2**26
MAX_LINE_BYTES = 4 * 2**20
PARQUET, ZIP, OLD_EXCEL, GZIP = b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b"


def check_size(source: str, lines: int, unpacked_bytes: int) -> None:
    if lines > MAX_LINES or unpacked_bytes > MAX_BYTES:
        raise KGError(f"{source} passes the limit of {MAX_LINES:,} lines or 8 GiB unpacked. Use a part of it.")


def read_bytes(path: Path) -> bytes:
    """The file's content, unzipped. Limits are checked block by block, so that a refusal costs little memory."""
    if not path.exists():
        raise KGError(f"{path}: there is no such file. Check the path.")
    if path.is_dir():
        raise KGError(f"{path} is a folder. Name the file inside it, such as {path / 'train.tsv'}.")
    blocks: list[bytes] = []
    lines = open_line = 0
    with path.open("rb") as raw:
        file = gzip.open(raw) if raw.peek(2).startswith(GZIP) else raw  # noqa: SIM115
        try:
            while block := file.read(MAX_LINE_BYTES):
                blocks.append(block)
                if not blocks[0].startswith((PARQUET, ZIP, OLD_EXCEL)):
                    end = b"\n" if b"\n" in block else b"\r"
                    first, last = block.find(end), block.rfind(end)
                    if open_line + (len(block) if first < 0 else first) > MAX_LINE_BYTES:
                        raise KGError(f"{path}, line {lines + 1}: the line passes the limit of 4 MiB. Shorten it.")
                    open_line = open_line + len(block) if last < 0 else len(block) - last - 1
                    lines += block.count(end)
                check_size(str(path), lines, len(blocks) * MAX_LINE_BYTES)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise KGError(f"{path}: the gzip data is cut short or damaged ({error}). Copy the file again.") from None
    return b"".join(blocks)


def to_utf8(path: Path, data: bytes, encoding: str | None) -> tuple[bytes, str]:
    """The text as UTF-8 without a byte-order mark, and the encoding it had."""
    from charset_normalizer import from_bytes

    if encoding is None:
        matches = from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=10)
        # Its own ranking can prefer garbled Windows-1252 to valid UTF-8.
        match = min(matches, key=lambda match: match.encoding == "cp1252", default=None)
        if match is None or "\0" in str(match):
            raise KGError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Name its encoding with --encoding.")
        return str(match).removeprefix("\ufeff").encode(), match.encoding
    try:
        return data.decode(encoding).removeprefix("\ufeff").encode(), encoding
    except LookupError:
        raise KGError(f"unknown encoding {encoding!r}. Give --encoding a name such as utf-8 or cp1252.") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise KGError(f"{path}, line {line}: this is not {encoding} text. Change --encoding.") from None
