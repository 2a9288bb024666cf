"""CSV and TSV, by Python's strict parser. The sniffers of DuckDB and pandas can skip or merge rows without a word."""

import csv
import io
import re
from dataclasses import replace
from itertools import islice
from typing import Any

from fpray.inputs.files.grid import HEAD_ROWS, count_expected, find_header, is_blank, pack_grid
from fpray.inputs.files.packed import Packed, TableFile

DELIMITERS = ",;\t|"
Signs = dict[str, str]
"""The delimiter and the quote, as `csv.reader` takes them."""
ESCAPED_SIGN = re.compile(r"""\\[\\"']""")
LONGEST_CELL = 2**31 - 1
HEAD_CHARACTERS = 2**20


def read_delimited(table: TableFile) -> Packed:
    """The header settles the separator. Quotes within a cell are doubled or escaped, or in TSV mean nothing."""
    csv.field_size_limit(LONGEST_CELL)
    head = table.text().read(HEAD_CHARACTERS)
    usual = "\t" if table.suffix == ".tsv" else ","
    quote = "'" if head.startswith("'") else '"'
    delimiter = max(usual + DELIMITERS, key=lambda delimiter: _fit(head, delimiter, quote, table))
    signs = {"delimiter": delimiter, "quotechar": quote}

    if delimiter == "\t":
        return _read_tabs(table, signs)
    return _read_quoted(table, signs)


def _read_quoted(table: TableFile, signs: Signs) -> Packed:
    try:
        return _read(table, **signs)
    except ValueError:
        if not _escapes_only_quotes(table):
            raise
        return _read(table, **signs, escapechar="\\")


def _escapes_only_quotes(table: TableFile) -> bool:
    """If a backslash stands before anything else, taking it for an escape would drop it from the text."""
    return not any("\\" in ESCAPED_SIGN.sub("", line) for line in table.text())


def _read_tabs(table: TableFile, signs: Signs) -> Packed:
    """Many programs write TSV without quoting. Only the whole file shows whether this one did."""
    table = replace(table, most_rows=None)
    try:
        unquoted = _read(table, **signs, quoting=csv.QUOTE_NONE)
    except ValueError:
        return _read_quoted(table, signs)
    try:
        quoted = _read_quoted(table, signs)
    except ValueError:
        return unquoted
    if unquoted.n_rows != quoted.n_rows and unquoted.n_columns > 1:
        raise ValueError(
            f"it has {quoted.n_rows} rows if its quotes enclose cells, and {unquoted.n_rows} if they are part of "
            "the text. Save it as CSV or as JSON Lines."
        )
    return quoted


def _fit(head: str, delimiter: str, quote: str, table: TableFile) -> tuple[int, ...]:
    """The best header has the most expected names; then the most names, the highest, the widest."""
    reader = csv.reader(io.StringIO(head), delimiter=delimiter, quotechar=quote)
    rows = (cells for cells in reader if not is_blank(cells))
    first_rows = list(islice(rows, HEAD_ROWS)) or [[]]
    place = find_header(first_rows, table.expected)
    header = first_rows[place]
    n_names = sum(any(map(str.isalpha, cell)) for cell in header)
    return count_expected(header, table.expected), n_names, -place, len(header)


def _read(table: TableFile, **dialect: Any) -> Packed:
    reader = csv.reader(table.text(), strict=True, **dialect)
    try:
        packed = pack_grid(((reader.line_num, cells) for cells in reader), table)
    except csv.Error:
        line = reader.line_num
        raise ValueError(f"line {line} has a stray or unclosed quote. Quote the cell; double its quotes.") from None
    return replace(packed, semicolons=dialect["delimiter"] == ";")
