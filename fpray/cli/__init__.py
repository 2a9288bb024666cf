"""The commands: parse, call, print. Each imports what it needs, so that `--help` answers at once."""

import sys

from fpray.core.errors import JobError, RunError
from fpray.core.printable import printable

EXIT_WORK_FAILED = 1
EXIT_BAD_JOB = 2


def main() -> None:
    """Run the command line. fpray's own errors become one message and an exit status."""
    from fpray.cli.commands import app

    try:
        app(prog_name="fpray")
    except (JobError, RunError) as error:
        lines = [printable(line) for line in str(error).split("\n")]
        print("fpray:", "\n".join(lines), file=sys.stderr)
        sys.exit(EXIT_BAD_JOB if isinstance(error, JobError) else EXIT_WORK_FAILED)
