"""The commands: parse, call, print. Each imports what it needs, so that `--help` answers at once."""

import os
import signal
import sys

from fpray.core.errors import JobError, RunError
from fpray.core.interrupts import SIGNALS
from fpray.core.printable import printable

EXIT_WORK_FAILED = 1
EXIT_BAD_JOB = 2
EXIT_SIGNALLED = 128
"""As in a shell, the signal's number is added: 130 for Ctrl-C, and 143 for SIGTERM."""


def main() -> None:
    """Run the command line. fpray's own errors become one message and an exit status."""
    for number in SIGNALS:
        is_ignored = signal.getsignal(number) == signal.SIG_IGN  # As Ctrl-C is for a script's background job.
        if not is_ignored:
            signal.signal(number, _end_at_once)
    from fpray.cli.commands import app

    try:
        app(prog_name="fpray")
    except (JobError, RunError) as error:
        lines = [printable(line) for line in str(error).split("\n")]
        print("fpray:", "\n".join(lines), file=sys.stderr)
        sys.exit(EXIT_BAD_JOB if isinstance(error, JobError) else EXIT_WORK_FAILED)


def _end_at_once(number: int, frame: object) -> None:
    """For a signal while there is nothing to tidy. Work that has something puts it off, through `core/interrupts.py`.

    An exception would not do: an import, a query or a user's code may swallow it, or turn it into another.
    """
    os._exit(EXIT_SIGNALLED + number)
