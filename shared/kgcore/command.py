"""What the two command lines share: dispatch, errors without tracebacks, and output."""

import atexit
import errno
import gc
import io
import logging
import os
import re
import sys
from argparse import SUPPRESS, Action, ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Callable, Iterable, Sequence
from importlib import import_module
from typing import Any

from kgcore.errors import KGError

EXTRA_OF_MODULE = {
    **dict.fromkeys(["torch", "transformers", "safetensors", "optuna"], "train"),
    **dict.fromkeys(["matplotlib", "sklearn", "scipy", "jinja2"], "report"),
    "distributed": "cluster",
    "tensorboard": "tensorboard",
}


def subcommands(parser: ArgumentParser) -> Callable[[str, Callable[..., None], str], ArgumentParser]:
    """A function that adds one subcommand from its name, handler and summary."""
    group = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, handler: Callable[..., None], summary: str) -> ArgumentParser:
        command = group.add_parser(
            name, help=summary, description=summary, argument_default=SUPPRESS, allow_abbrev=False
        )
        command.set_defaults(handler=handler)
        return command

    return add


class Assignments(Action):
    """Collects a repeated KEY=VALUE option into one dict."""

    def __call__(self, parser: ArgumentParser, namespace: Namespace, text: Any, option: str | None = None) -> None:
        key, equals, value = text.partition("=")
        if not equals:
            parser.error(f"{option} takes {self.metavar}, not {text!r}")
        vars(namespace).setdefault(self.dest, {})[key.strip()] = value.strip()


def add_reading_options(command: ArgumentParser) -> None:
    group = command.add_argument_group("reading a table (each is worked out from the file when left out)")
    group.add_argument("--column", dest="columns", action=Assignments, metavar="ROLE=NAME", help="such as head=x_id")
    group.add_argument("--header", action=BooleanOptionalAction, help="whether the first row names the columns")
    group.add_argument("--separator", metavar="CHAR", help="one character, or tab, comma, semicolon, pipe or space")
    group.add_argument("--encoding", metavar="NAME", help="such as utf-8 or cp1252")
    group.add_argument("--sheet", metavar="NAME", help="of a workbook")


def dispatch(parser: ArgumentParser, argv: Sequence[str] | None) -> int:
    """Call the chosen subcommand's `handler` with the options that were given, and return the exit status."""
    options = vars(parser.parse_args(argv))
    handler = options.pop("handler")
    # Searching the libraries' objects for garbage, as they load and again at exit, would slow a short command.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # a narrow locale must not lose a name
    logger = logging.getLogger("kgcomplete")
    to_stderr = logging.StreamHandler()
    logger.addHandler(to_stderr)
    logger.setLevel(logging.INFO)
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and os.environ.get("RANK", "0") != "0":  # torchrun: one rank speaks
        logger.setLevel(logging.ERROR)
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    try:
        handler(**options)
        sys.stdout.flush()
        return 0
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        print(f"{parser.prog}: interrupted", file=sys.stderr)
        return 130
    except ModuleNotFoundError as error:
        if (extra := EXTRA_OF_MODULE.get(str(error.name).partition(".")[0])) is None:
            raise
        message = f'this command needs {error.name}. In the kgcomplete checkout, run: pip install ".[{extra}]"'
    except MemoryError:
        message = "out of memory. Use a smaller input, or a machine with more."
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            message += ". Earlier results are whole. Free some disk space, then run the command again."
    except KGError as error:
        message = str(error)
    finally:
        logger.removeHandler(to_stderr)
    print(f"{parser.prog}: error: {message}", file=sys.stderr)
    return 1


def lazy_exports(package: str, modules: dict[str, str]) -> Callable[[str], Any]:
    """A module `__getattr__` that imports each public name on first use, so that `--help` answers at once."""

    def export(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(f"{package}.{modules[name]}"), name)

    return export


def print_json(value: object) -> None:
    import msgspec

    print(msgspec.json.format(msgspec.json.encode(value), indent=2).decode())


def printable(text: str) -> str:
    """Users' text with line breaks and terminal control characters written as escapes."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", lambda match: ascii(match[0])[1:-1], text)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [[f"{cell:.4f}" if isinstance(cell, float) else printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(header, *cells)]
    for row in (header, *cells):
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip())
