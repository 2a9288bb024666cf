"""A run's summary in a terminal: as many columns as fit, and then what they mean in sentences."""

import textwrap
from collections.abc import Sequence

from rich.cells import cell_len, chop_cells

from fpray.api import Run
from fpray.cli.output import table_lines
from fpray.core.printable import printable
from fpray.core.work import Record
from fpray.families import family
from fpray.report import cells

WIDTH = 100
LONGEST_NAME = 40
"""A longer name goes on in the next line."""
WITH_A_LIFT = ("verdict", "lift", "errors", "kept_share", "sufficient", "accuracy", "inputs")
"""The columns that are shown where there is a lift, from the most wanted to the first that is left out."""
WITHOUT_A_LIFT = ("inputs", "certified", "preserved", "noise", "steps", "accuracy", "final_size", "verdict")
SHARES = ("accuracy", "kept_share", "sufficient")
SHARE_DECIMALS = 3


def print_summary(run: Run) -> None:
    """Print the table, the conclusions of the experiments that have no verdict, and the advice on the others."""
    summary = run.sql("summary").to_arrow_table().to_pylist()
    print("\n".join(_fitting_table(summary, family(run.manifest.kind).headline_columns)))

    sentences = [f"{row['name']}: {row['conclusion']}" for row in summary if row["conclusion"] and not row["verdict"]]
    sentences += [sentence for _, sentence in run.sql("advice").fetchall()]
    if sentences:
        print()
    for sentence in sentences:
        print(textwrap.fill(printable(sentence), WIDTH, subsequent_indent="  ", break_on_hyphens=False))


def _fitting_table(summary: Sequence[Record], headline_columns: Sequence[str]) -> list[str]:
    has_lift = any(row["lift"] is not None for row in summary)
    table = cells.tidy(list(summary[0]), [list(row.values()) for row in summary])
    rows = [_with_even_shares(dict(zip(table.columns, row, strict=True))) for row in table.rows]
    preferred = WITH_A_LIFT if has_lift else ("errors", *headline_columns, *WITHOUT_A_LIFT)
    wanted = [column for column in preferred if column in table.columns]
    if not any(row["errors"] for row in rows):
        wanted.remove("errors")

    while True:
        lines = _lines(rows, [column for column in table.columns if column in ("name", *wanted)])
        if max(map(cell_len, lines)) <= WIDTH:
            return lines
        wanted.pop()


def _with_even_shares(row: Record) -> Record:
    """Shares get the decimals that the intervals beside them have."""
    for column in SHARES:
        if row.get(column) is not None:
            row[column] = f"{row[column]:.{cells.digits_for([row[column]], SHARE_DECIMALS)}f}"
    return row


def _lines(rows: Sequence[Record], columns: Sequence[str]) -> list[str]:
    """The first column is the name."""
    values = []
    for row in rows:
        start, *rest = chop_cells(printable(row["name"]), LONGEST_NAME)
        values.append([start, *(row[column] for column in columns[1:])])
        values += [[piece, *(None for _ in columns[1:])] for piece in rest]
    return table_lines(columns, values)
