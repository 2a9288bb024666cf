"""CSV and TSV as people save them: with any usual delimiter, and perhaps with a title above the header."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fpray.core.work import Record

DELIMITERS = ",;\t"
MOST_TITLE_LINES = 10
"""The most lines that may stand above a header."""
MOST_CHARACTERS_SNIFFED = 10_000
NUMBER = re.compile(r"-?[\d.,]+")
UNNAMED_COLUMNS = ["0", "1"]
"""How the header begins that pandas writes for columns without names."""


class Header(NamedTuple):
    """Where a file's column names are, and what separates its cells."""

    lines_above: int
    delimiter: str


def find_header(text: str, expected_columns: Iterable[str], usual_delimiter: str) -> Header:
    """Finds the line that names the most `expected_columns`. Among equals, it is the first that has any text."""
    csv.field_size_limit(max(len(text), csv.field_size_limit()))  # A cell may be as long as the file.
    expected_names = {name.lower() for name in expected_columns}
    body = text.lstrip("\n")
    n_blank_lines = len(text) - len(body)
    n_candidates = MOST_TITLE_LINES + 1
    first_lines = body.split("\n", maxsplit=n_candidates)[:n_candidates]

    merits = {}
    for lines_above, line in enumerate(first_lines, n_blank_lines):
        delimiter = _delimiter(line, usual_delimiter)
        cells = next(csv.reader([line], delimiter=delimiter), [])
        names = {cell.strip().lower() for cell in cells}
        merits[Header(lines_above, delimiter)] = (len(names & expected_names), any(names))
    return max(merits, key=lambda header: merits[header])


def _delimiter(line: str, usual_delimiter: str) -> str:
    try:
        return csv.Sniffer().sniff(line[:MOST_CHARACTERS_SNIFFED], DELIMITERS).delimiter
    except csv.Error:  # The line has a single column.
        return usual_delimiter


def delimited_records(text: str, header: Header) -> Iterator[Record]:
    """Gives the rows below the header, without the columns that have no name. A fault is a `ValueError`."""
    from_header_on = text.split("\n", maxsplit=header.lines_above)[-1]
    reader = csv.reader(io.StringIO(from_header_on), delimiter=header.delimiter, strict=True)
    try:
        names = [cell.strip() for cell in next(reader, [])]
        _check_names(names)
        for cells in reader:
            if _is_blank(cells, len(names)):
                continue
            if len(cells) != len(names):
                raise ValueError(
                    f"line {header.lines_above + reader.line_num} has {len(cells)} cells and the header, "
                    f"line {header.lines_above + 1}, has {len(names)}. A cell with a separator in it needs quotes."
                )
            if header.delimiter == "\t" and any(_looks_like_rows(cell) for cell in cells):
                raise csv.Error("a quoted cell seems to swallow the rows after it")
            yield {name: cell for name, cell in zip(names, cells, strict=True) if name}
    except csv.Error as error:
        raise ValueError(
            f"line {header.lines_above + reader.line_num} has a stray or unclosed quote ({error}). "
            "Quote the cell; double its quotes."
        ) from None


def _check_names(names: list[str]) -> None:
    for name, uses in Counter(names).items():
        if name and uses > 1:
            raise ValueError(f"two columns are called `{name}`.")
    are_all_numbers = len(names) > 0 and all(NUMBER.fullmatch(name) for name in names)
    if are_all_numbers and names[: len(UNNAMED_COLUMNS)] != UNNAMED_COLUMNS:
        raise ValueError("its first line is all numbers. Put a line of column names above it.")


def _is_blank(cells: list[str], n_columns: int) -> bool:
    """A blank row is no input. But in a file of one column, a quoted "" is an empty prompt."""
    if n_columns == 1 and cells == [""]:
        return False
    return not "".join(cells).strip()


def _looks_like_rows(cell: str) -> bool:
    """Does this cell of a TSV file have a tab, and then another line?"""
    first_line, line_break, _ = cell.partition("\n")
    return "\t" in first_line and line_break != ""
