"""Errors that a user can act on. The commands print them without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches

MOST_NAMES_LISTED = 15


class KGError(Exception):
    """A problem with the user's input, settings or folders. The message gives the place, the cause and the way out."""


class Diverged(KGError):
    """Training has left the finite numbers."""


def unknown(kind: str, name: str, known: Iterable[str]) -> KGError:
    """The error for a name that is not among `known`, with the nearest names that are."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    nearest = [by_folded[match] for match in get_close_matches(name.casefold(), by_folded, n=3, cutoff=0.5)]
    message = f"unknown {kind} {name!r}."
    if nearest:
        message += f" Did you mean {' or '.join(map(repr, nearest))}?"
    if len(by_folded) <= MOST_NAMES_LISTED:
        message += f" Choose from: {', '.join(by_folded.values())}."
    elif not nearest:
        message += f" No known name is close; they look like {next(iter(by_folded.values()))!r}."
    return KGError(message)


def check_count(k: int | None) -> None:
    if k is not None and k < 1:
        raise KGError(f"-k {k} must be at least 1.")
