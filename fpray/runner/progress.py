"""Progress on standard error: bars in a terminal or a notebook, plain lines in a log."""

import time
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, Task, TextColumn, TimeRemainingColumn

from fpray.core.printable import printable

SECONDS_BETWEEN_LOG_LINES = 10
REDRAWS_PER_SECOND = 4


class Meter:
    """A bar for each piece of work, by its key. The bars are drawn within a `with` block."""

    def __init__(self, quiet: bool) -> None:
        self.console = Console(stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self.draws_bars = self.console.is_terminal or self.console.is_jupyter
        self.bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(elapsed_when_finished=True),
            console=self.console,
            disable=not self.draws_bars,
            refresh_per_second=REDRAWS_PER_SECOND,
        )
        self.tasks: dict[str, Task] = {}
        self.last_logged: dict[str, float] = {}
        self.began = time.monotonic()

    def __enter__(self) -> Self:
        if self.draws_bars:
            self.bars.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self.draws_bars:
            self.bars.stop()

    def say(self, message: str) -> None:
        """Print a line above the bars."""
        self.console.print(printable(message))

    def add(self, key: str, name: str, done: int, total: int) -> None:
        """Add a bar. Its clock starts when it first advances."""
        task_id = self.bars.add_task(printable(name), start=False, total=total, completed=done)
        self.tasks[key] = self.bars.tasks[task_id]

    def advance(self, key: str, by: float) -> None:
        """Move a bar on by so much."""
        task = self.tasks[key]
        self.bars.start_task(task.id)
        self.bars.advance(task.id, by)
        if not self.draws_bars:
            self._log_now_and_then(key, task)

    def reach(self, key: str, done: float) -> None:
        """Move a bar on to there. It never moves back."""
        ahead = done - self.tasks[key].completed
        if ahead > 0:
            self.advance(key, ahead)

    def _log_now_and_then(self, key: str, task: Task) -> None:
        now = time.monotonic()
        last_logged = self.last_logged.setdefault(key, now)
        if not task.finished and now - last_logged < SECONDS_BETWEEN_LOG_LINES:
            return
        self.last_logged[key] = now
        clock = timedelta(seconds=round(now - self.began))
        line = f"[{clock}] {task.description}: {task.completed:,.0f} of {task.total:,}"
        if task.time_remaining:
            line += f", {timedelta(seconds=task.time_remaining)} left"
        self.say(line)
