"""Progress bars and notes, on standard error so that standard output stays parseable."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

console = Console(stderr=True, markup=False, highlight=False, emoji=False)
_SECONDS_BETWEEN_LOG_LINES = 30


def note(message: str) -> None:
    console.print(message, soft_wrap=True)


@contextmanager
def silenced() -> Iterator[None]:
    console.quiet = True
    try:
        yield
    finally:
        console.quiet = False


class Bar:
    """One task's progress. In a log file, where nothing can be redrawn, it prints lines."""

    def __init__(self, progress: Progress, title: str, total: float, done: float) -> None:
        self._progress = progress
        self._id = progress.add_task(title, total=total, completed=int(done), status="")
        self._logged_at = time.monotonic()

    def update(self, done: float, status: str = "") -> None:
        self._progress.update(self._id, completed=done, status=status)
        now = time.monotonic()
        if not console.is_terminal and now - self._logged_at > _SECONDS_BETWEEN_LOG_LINES:
            self._logged_at = now
            task = self._progress.tasks[0]
            left = timedelta(seconds=task.time_remaining or 0)
            note(f"{task.description} {task.percentage:3.0f}%, {left} left {status}".rstrip())


@contextmanager
def progress_bar(title: str, total: float, done: float = 0, quiet: bool = False) -> Iterator[Bar]:
    """A `quiet` bar leaves no line behind, so that an error is the only one."""
    with Progress(
        TextColumn("{task.description:<20}", markup=False),
        BarColumn(bar_width=16),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        TimeRemainingColumn(),
        TextColumn("left {task.fields[status]}", markup=False),
        console=console,
        refresh_per_second=2,
        redirect_stdout=False,
        transient=quiet,
        disable=quiet and not console.is_terminal,
    ) as progress:
        yield Bar(progress, title, total, done)
