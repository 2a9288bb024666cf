"""JSON, plain lines and Excel workbooks. Every cell stays as it was written: 1.50 is not 1.5."""

import json
import re
from codecs import EncodedFile
from collections.abc import Iterator
from itertools import islice
from typing import Any

import ijson

from fpray.inputs.cells import HALF_OF_A_SURROGATE_PAIR, STRUCTURES, as_text
from fpray.inputs.files.delimited import DELIMITERS, HEAD_CHARACTERS
from fpray.inputs.files.grid import HEAD_ROWS, count_expected, pack_grid
from fpray.inputs.files.packed import Packed, Spellings, TableFile, in_chunks


def read_json(table: TableFile) -> Packed:
    """An array of objects, or an object on each line."""
    packed = Packed()
    spellings = Spellings()

    def texts(number: int, record: Any) -> dict[str, str | None]:
        if not isinstance(record, dict):
            raise ValueError(f"record {number} is not a JSON object.")
        cells = dict(zip(spellings.of(list(record)).values(), record.values(), strict=True))
        for name, cell in cells.items():
            if isinstance(cell, STRUCTURES):
                packed.faults.setdefault(name, f"`{name}` must be text or a number, and is not in record {number}.")
        return {name: _whole_characters(as_text(cell)) for name, cell in cells.items()}

    records = (texts(number, record) for number, record in enumerate(_json_values(table), 1))
    for chunk in in_chunks(islice(records, table.most_rows)):
        names = list(dict.fromkeys(name for record in chunk for name in record))
        packed.add(names, [[record.get(name) for name in names] for record in chunk])
    return packed


def _whole_characters(text: str | None) -> str | None:
    """JSON can spell half of a surrogate pair. A viewer shows that as the replacement character."""
    return text and HALF_OF_A_SURROGATE_PAIR.sub("\N{REPLACEMENT CHARACTER}", text)


def _json_values(table: TableFile) -> Iterator[Any]:
    if table.text().read(HEAD_CHARACTERS).lstrip().startswith("["):
        yield from ijson.items(EncodedFile(table.stream(), "utf-8", table.encoding), "item")
        return
    for number, line in enumerate(table.text(), 1):
        if line.isspace():
            continue
        try:
            yield json.loads(line, parse_int=str, parse_float=str)
        except json.JSONDecodeError:
            raise ValueError(f"line {number} is not one JSON object. Give one on each line, or an array.") from None


def read_lines(table: TableFile) -> Packed:
    """Each line is an input, but for blank ones at the end."""
    packed = Packed()
    rows = ([line] for line in _lines(table))
    for chunk in in_chunks(islice(rows, table.most_rows)):
        packed.add(table.expected[:1], chunk)
    return packed


def _lines(table: TableFile) -> Iterator[str]:
    head = [line.strip() for line in islice(table.text(), HEAD_ROWS) if line.strip()] or [""]
    first_cells = re.split(f"[{DELIMITERS}]", head[0])
    has_header = count_expected(first_cells, table.expected) == len(first_cells)
    if has_header or all("\t" in line for line in head):
        raise ValueError(
            "it looks like a table, and a .txt file has one whole input on each line. "
            "Give it a header if it has none, and the suffix .csv or .tsv."
        )
    n_blank = 0
    for line in table.text():
        if line == "\n":
            n_blank += 1
        else:
            yield from [*[""] * n_blank, line.removesuffix("\n")]
            n_blank = 0


def read_workbook(table: TableFile) -> Packed:
    """The values that one sheet shows."""
    from openpyxl import load_workbook

    workbook = load_workbook(table.stream(), read_only=True, data_only=True)
    sheets = {sheet.title: sheet for sheet in workbook.worksheets}
    for sheet in sheets.values():
        sheet.reset_dimensions()  # Some programs state them wrongly, and rows would go missing.
    filled = [title for title, sheet in sheets.items() if any(map(any, sheet.values))]
    titles = [title for title in filled if table.sheet in (None, title)]
    if len(titles) != 1:
        raise ValueError(f"say in `data.sheet` which of its sheets has the table: {', '.join(filled)}.")

    rows = ([as_text(cell) or "" for cell in row] for row in sheets[titles[0]].values)
    lines = ((number, cells) for number, cells in enumerate(rows, 1) if any(cells))
    return pack_grid(lines, table, is_sparse=True)
