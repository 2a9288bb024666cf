"""The commands: parse, call, print. Each imports what it needs, so that `--help` answers at once."""

import sys

from fpray.core.errors import JobError, RunError
from fpray.core.printable import printable


def main() -> None:
    from fpray.cli.commands import app

    try:
        app(prog_name="fpray")
    except (JobError, RunError) as error:
        print("fpray:", "\n".join(map(printable, str(error).split("\n"))), file=sys.stderr)
        sys.exit(2 if isinstance(error, JobError) else 1)
