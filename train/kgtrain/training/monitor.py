"""What the person at the terminal sees of training, and how they stop it."""

import logging
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

log = logging.getLogger("kgcomplete")

SECONDS_BETWEEN_LINES = 30


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Ctrl-C or SIGTERM sets the event, so that the step can end and be saved. A second one stops at once."""
    requested = threading.Event()

    def request(*_: object) -> None:
        if requested.is_set():
            raise KeyboardInterrupt
        requested.set()

    kinds = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    earlier = {kind: signal.signal(kind, request) for kind in kinds}
    try:
        yield requested
    finally:
        for kind, handler in earlier.items():
            signal.signal(kind, handler)


class Monitor:
    """A progress bar on a terminal, and a line now and then in a log file."""

    def __init__(
        self, label: str, first_step: int, last_step: int, triples_per_step: float, quiet: bool, metric: str
    ) -> None:
        self.label, self.metric, self.triples_per_step = label, metric, triples_per_step
        self.first_step, self.last_step, console = first_step, last_step, Console(stderr=True)
        self.quiet, self.live = quiet, console.is_terminal and not quiet and log.isEnabledFor(logging.INFO)
        columns = TextColumn("{task.description}"), BarColumn(), TimeRemainingColumn()
        self.bar = Progress(*columns, console=console, disable=not self.live, transient=True, redirect_stdout=False)
        self.task = self.bar.add_task(label, total=last_step - first_step)
        self.started = self.last_line = time.monotonic()

    def __enter__(self) -> "Monitor":
        if self.live:
            self.bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self.live:
            self.bar.stop()

    def show(self, step: int, epoch: int, loss: float, valid_mrr: float | None = None) -> None:
        if self.quiet:
            return
        now = time.monotonic()
        pace = (step - self.first_step) / max(now - self.started, 1e-9)
        text = f"{self.label} epoch {epoch}: loss {loss:.4f}, {pace * self.triples_per_step:,.0f} triples/s"
        self.bar.update(self.task, completed=step - self.first_step, description=text)
        if valid_mrr is not None:
            text += f", valid {self.metric} {valid_mrr:.4f}"
        elif self.live or now - self.last_line < SECONDS_BETWEEN_LINES:
            return
        self.last_line = now
        if self.live:
            self.bar.console.print(text, highlight=False)
        else:
            log.info("%s, %.0f s left", text, (self.last_step - step) / pace)
