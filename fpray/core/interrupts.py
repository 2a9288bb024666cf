"""Ctrl-C, put off until the work is at a point where it can stop cleanly.

Python raises KeyboardInterrupt wherever it happens to be. That can be half-way through a commit, or through Ray's
start or its end, and a second press can cut short the tidying that the first one began.
"""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

PATIENCE_SECONDS = 10.0
"""Work that comes to no stopping point for this long after a press is interrupted where it is."""


class Presses:
    """A handler for SIGINT that only takes note of it, until its patience has run out."""

    def __init__(self) -> None:
        self.has_any = False
        self.is_overdue = False
        self.timer: threading.Timer | None = None

    def __call__(self, number: int, frame: object) -> None:
        self.has_any = True
        if self.is_overdue:
            self.is_overdue = False
            self.timer = None
            raise KeyboardInterrupt
        if self.timer is None:
            self.timer = threading.Timer(PATIENCE_SECONDS, self._insist)
            self.timer.start()

    def _insist(self) -> None:
        self.is_overdue = True
        # A real signal, as only that wakes a thread which sleeps.
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)


@contextmanager
def deferred() -> Iterator[None]:
    """Within the block, Ctrl-C takes effect at the next `stop_if_pressed`, or else at the block's end."""
    outer_handler = signal.getsignal(signal.SIGINT)
    is_ours_to_handle = _is_main_thread() and callable(outer_handler)
    if not is_ours_to_handle or isinstance(outer_handler, Presses):
        yield
        return

    presses = Presses()
    signal.signal(signal.SIGINT, presses)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, outer_handler)
        if presses.timer:
            presses.timer.cancel()
        if presses.has_any:
            # Also in the place of any error: Ctrl-C reaches a terminal's other processes too, whose ends can cause one.
            raise KeyboardInterrupt from None


def stop_if_pressed() -> None:
    """A point at which work can stop. It raises the KeyboardInterrupt that has been put off, if there is one."""
    handler = signal.getsignal(signal.SIGINT)
    if _is_main_thread() and isinstance(handler, Presses) and handler.has_any:
        raise KeyboardInterrupt


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
