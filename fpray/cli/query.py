"""Printing a query's result, or else why there is none."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from fpray.analysis.queries import named_queries
from fpray.api import Run
from fpray.cli.output import Format, write
from fpray.cli.summary import print_summary
from fpray.core.errors import JobError, RunError
from fpray.store.parts import HOW_TO_MEND
from fpray.store.views import QUERY_ERRORS, Relation

ROWS_AT_A_TIME = 10_000


def print_query(run: Run, query: str, form: Format) -> None:
    """Stream the rows to standard output. A statement that has none, such as COPY, prints nothing."""
    try:
        if query == "summary" and form == Format.TABLE:
            print_summary(run)
            return
        relation = run.sql(query)
        if relation is None:
            return
        rows = _rows(relation)
        # The first rows are fetched before anything is printed, so that a query that fails prints nothing.
        first_row = list(islice(rows, 1))
        write(relation.columns, chain(first_row, rows), form, tidy=query in named_queries())
    except BrokenPipeError:
        raise  # The reader has had enough, and the query is not to blame.
    except QUERY_ERRORS as error:
        if damaged := run.damaged():
            raise RunError(f"{damaged[0]} is damaged. {HOW_TO_MEND}") from error
        raise JobError(f"the query failed: {error}") from error


def _rows(relation: Relation) -> Iterator[tuple[Any, ...]]:
    for batch in relation.to_arrow_reader(ROWS_AT_A_TIME):
        columns = [column.to_pylist() for column in batch.columns]
        yield from zip(*columns, strict=True)
