"""Plain text with one input on each line."""

import re
from collections.abc import Iterator
from itertools import islice

from fpray.inputs.files.delimited import DELIMITERS
from fpray.inputs.files.grid import HEAD_ROWS, count_expected
from fpray.inputs.files.packed import Packed, TableFile, in_chunks


def read_lines(table: TableFile) -> Packed:
    """Each line is an input, but for blank ones at the end."""
    if _looks_like_a_table(table):
        raise ValueError(
            "it looks like a table. If it is, give it a header if it has none, and the suffix .csv or .tsv. "
            "If each line is one input all the same, save them as JSON Lines."
        )
    packed = Packed()
    rows = ([line] for line in _lines(table))
    for chunk in in_chunks(islice(rows, table.most_rows)):
        packed.add(table.expected[:1], chunk)
    return packed


def _looks_like_a_table(table: TableFile) -> bool:
    head = [line.strip(" \n") for line in islice(table.text(), HEAD_ROWS) if not line.isspace()] or [""]
    first_cells = re.split(f"[{DELIMITERS}]", head[0])
    has_header = " " not in head[0] and count_expected(first_cells, table.expected) > 0
    n_with_tabs = sum("\t" in line.lstrip() for line in head)
    return has_header or n_with_tabs > len(head) / 2


def _lines(table: TableFile) -> Iterator[str]:
    n_blank = 0
    for line in table.text():
        if line == "\n":
            n_blank += 1
        else:
            yield from [*[""] * n_blank, line.removesuffix("\n")]
            n_blank = 0
