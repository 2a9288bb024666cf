"""Rows of cells as a spreadsheet shows them: perhaps a title, then the columns' names, and then the records."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, islice
from statistics import median_high

from fpray.inputs.files.packed import Packed, TableFile, in_chunks

Line = tuple[int, list[str]]
"""A row's number in its file, and its cells."""
HEAD_ROWS = 25
"""The header is looked for among so many first rows."""
TELLING_NAMES = 3
NUMBER = re.compile(r"-?[\d.,]+")
UNNAMED_COLUMNS = ["0", "1"]
"""How the header begins that pandas writes for columns without names."""


def find_header(head: Sequence[list[str]], expected: Collection[str]) -> int:
    """The first of these rows that is as wide as most are. Narrower ones above it are a title.

    An expected name can point to another row. It may as well be a cell of the data, so full rows above it go only
    if they are comments, or if the row has many such names.
    """
    widths = [max((place for place, cell in enumerate(cells, 1) if cell.strip()), default=0) for cells in head]
    usual_width = median_high(widths)
    first_full = next(place for place, width in enumerate(widths) if width >= usual_width)
    for place, cells in enumerate(head):
        n_expected = count_expected(cells, expected)
        skips_no_data = all(skipped[0].startswith("#") for skipped in head[first_full:place])
        if n_expected >= TELLING_NAMES or (n_expected and widths[place] > 1 and skips_no_data):
            return place
    return first_full


def count_expected(cells: Sequence[str], expected: Collection[str]) -> int:
    """How many of these cells are an `expected` name, which is in lower case."""
    return sum(cell.strip().lower() in expected for cell in cells)


def pack_grid(lines: Iterator[Line], table: TableFile, is_sparse: bool = False) -> Packed:
    """The records below the header. In a sparse grid, a row ends wherever its last cell is."""
    lines = (line for line in lines if not is_blank(line[1]))
    head = list(islice(lines, HEAD_ROWS))
    if not head:
        return Packed()
    place = find_header([cells for _, cells in head], table.expected)
    header_number, header = head[place]
    names = [cell.strip() for cell in header]
    if all(NUMBER.fullmatch(name) for name in names) and names[: len(UNNAMED_COLUMNS)] != UNNAMED_COLUMNS:
        raise ValueError("its first line is all numbers. Put a line of column names above it.")

    def rows() -> Iterator[list[str]]:
        for number, cells in chain(head[place + 1 :], lines):
            if is_sparse:
                cells = (cells + [""] * len(names))[: len(names)]
            if len(cells) != len(names):
                raise ValueError(
                    f"line {number} has {len(cells)} cells and the header, line {header_number}, has {len(names)}. "
                    "A cell with a separator in it needs quotes."
                )
            if cells == header and len(names) > 1 and not NUMBER.fullmatch(names[0]):
                raise ValueError(f"line {number} repeats the header. Delete it.")
            yield cells

    packed = Packed()
    for chunk in in_chunks(islice(rows(), table.most_rows)):
        packed.add(names, chunk)
    return packed


def is_blank(cells: list[str]) -> bool:
    """A blank row is no input. But in a file of one column, a quoted "" is an empty prompt."""
    return cells != [""] and not "".join(cells).strip()
