"""Ctrl-C, and a batch system's SIGTERM, put off until the work is at a point where it can stop cleanly.

Python raises KeyboardInterrupt wherever it happens to be. That can be half-way through a commit, or through Ray's
start or its end, and a second press can cut short the tidying that the first one began.
"""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

SIGNALS = (signal.SIGINT, signal.SIGTERM)
PATIENCE_SECONDS = 10.0
"""Work that comes to no stopping point for this long after a press is interrupted where it is."""


class Presses:
    """A handler that only takes note of its signals, until its patience has run out."""

    def __init__(self) -> None:
        self.numbers: set[int] = set()
        self.is_overdue = False
        self.timer: threading.Timer | None = None

    def __call__(self, number: int, frame: object) -> None:
        self.numbers.add(number)
        if self.is_overdue:
            self.is_overdue = False
            self.timer = None
            raise KeyboardInterrupt
        if self.timer is None:
            self.timer = threading.Timer(PATIENCE_SECONDS, self._insist, [number])
            self.timer.start()

    def _insist(self, number: int) -> None:
        self.is_overdue = True
        # A real signal, as only that wakes a thread which sleeps.
        signal.pthread_kill(threading.main_thread().ident or 0, number)


@contextmanager
def deferred() -> Iterator[None]:
    """Within the block, Ctrl-C takes effect at the next `stop_if_pressed`, or else at the block's end.

    So does a SIGTERM for which the program has a handler, which is called after the block.
    """
    outer_handlers = {number: signal.getsignal(number) for number in SIGNALS if callable(signal.getsignal(number))}
    if not _is_main_thread() or _presses():
        yield
        return

    presses = Presses()
    for number in outer_handlers:
        signal.signal(number, presses)
    try:
        yield
    finally:
        for number, handler in outer_handlers.items():
            signal.signal(number, handler)
        if presses.timer:
            presses.timer.cancel()
        if signal.SIGTERM in presses.numbers:
            signal.raise_signal(signal.SIGTERM)
        if presses.numbers:
            # Also in the place of any error: Ctrl-C reaches a terminal's other processes too, whose ends can cause one.
            raise KeyboardInterrupt from None


def stop_if_pressed() -> None:
    """A point at which work can stop. It raises the KeyboardInterrupt that has been put off, if there is one."""
    presses = _presses()
    if _is_main_thread() and presses and presses.numbers:
        raise KeyboardInterrupt


def _presses() -> Presses | None:
    handlers = [signal.getsignal(number) for number in SIGNALS]
    return next((handler for handler in handlers if isinstance(handler, Presses)), None)


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
