"""Progress on standard error: bars in a terminal or a notebook, plain lines in a log."""

import time
from datetime import timedelta
from types import TracebackType
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from fpray.core.printable import printable

LOG_SECONDS = 10


class Meter:
    def __init__(self, quiet: bool) -> None:
        self.console = Console(stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self.live = self.console.is_terminal or self.console.is_jupyter
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(elapsed_when_finished=True),
        )
        self.bars = Progress(*columns, console=self.console, disable=not self.live, refresh_per_second=4)
        self.tasks: dict[str, int] = {}
        self.logged: dict[str, float] = {}
        self.began = time.monotonic()

    def __enter__(self) -> Self:
        if self.live:
            self.bars.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, at: TracebackType | None) -> None:
        if self.live:
            self.bars.stop()

    def say(self, message: str) -> None:
        self.console.print(printable(message))

    def add(self, key: str, name: str, done: int, total: int) -> None:
        self.tasks[key] = self.bars.add_task(printable(name), start=False, total=total, completed=done)

    def advance(self, key: str, by: float) -> None:
        task, now = self.bars.tasks[self.tasks[key]], time.monotonic()
        self.bars.start_task(task.id)
        self.bars.advance(task.id, by)
        if not self.live and (task.finished or now - self.logged.setdefault(key, now) >= LOG_SECONDS):
            self.logged[key] = now
            left = f", {timedelta(seconds=task.time_remaining)} left" if task.time_remaining else ""
            clock = timedelta(seconds=round(now - self.began))
            self.say(f"[{clock}] {task.description}: {task.completed:,.0f} of {task.total:,}{left}")
