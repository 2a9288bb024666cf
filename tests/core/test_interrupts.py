"""Ctrl-C waits for a stopping point, but not for ever."""

import signal
import threading

import pytest

from fpray.core import interrupts


def test_presses_wait_for_a_stopping_point_and_spare_the_tidying():
    reached = []
    before = signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt), interrupts.deferred():
        try:
            interrupts.stop_if_pressed()
            signal.raise_signal(signal.SIGINT)
            reached.append("stopping point")
            interrupts.stop_if_pressed()
            reached.append("more work")
        finally:
            signal.raise_signal(signal.SIGINT)
            reached.append("tidied")
    assert reached == ["stopping point", "tidied"]
    assert signal.getsignal(signal.SIGINT) is before


def test_work_without_a_stopping_point_is_interrupted_in_the_end(monkeypatch):
    monkeypatch.setattr(interrupts, "PATIENCE_SECONDS", 0.01)
    reached = []
    with pytest.raises(KeyboardInterrupt), interrupts.deferred():
        signal.raise_signal(signal.SIGINT)
        threading.Event().wait(60)
        reached.append("the end")
    assert not reached
