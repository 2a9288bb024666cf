"""JSON, plain lines and Excel workbooks. Every cell stays as it was written: 1.50 is not 1.5."""

import json
import re
from collections.abc import Iterator
from itertools import islice, zip_longest
from typing import IO, Any

from fpray.inputs.cells import HALF_OF_A_SURROGATE_PAIR, STRUCTURES, as_text
from fpray.inputs.files.delimited import DELIMITERS, HEAD_CHARACTERS
from fpray.inputs.files.grid import HEAD_ROWS, count_expected, pack_grid
from fpray.inputs.files.packed import Packed, Spellings, TableFile, in_chunks

AS_WRITTEN = json.JSONDecoder(parse_int=str, parse_float=str)
WHITE_SPACE = re.compile(r"\s*")
BETWEEN_ITEMS = re.compile(r"\s*,?\s*")


def read_json(table: TableFile) -> Packed:
    """An array of objects, or an object on each line."""
    packed = Packed()
    spellings = Spellings()

    def texts(number: int, record: Any) -> dict[str, str | None]:
        if not isinstance(record, dict):
            raise ValueError(f"record {number} is not a JSON object.")
        cells = dict(zip(spellings.of(list(record)).values(), record.values(), strict=True))
        packed.orders.add(tuple(cells))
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
        yield from _array_items(table.text())
        return
    for number, line in enumerate(table.text(), 1):
        if line.isspace():
            continue
        try:
            yield AS_WRITTEN.decode(line)
        except json.JSONDecodeError:
            raise ValueError(f"line {number} is not one JSON object. Give one on each line, or an array.") from None


def _array_items(stream: IO[str]) -> Iterator[Any]:
    """One at a time, as the whole array would take many times its file's size."""
    text = stream.read(HEAD_CHARACTERS).lstrip().removeprefix("[").lstrip()
    start = 0
    while not text.startswith("]", start):
        try:
            item, end = AS_WRITTEN.raw_decode(text, _after(BETWEEN_ITEMS, text, start))
        except json.JSONDecodeError as error:
            more = stream.read(max(HEAD_CHARACTERS, len(text) - start))
            if not more:
                raise ValueError(f"its JSON is broken: {error.msg}, near `{text[error.pos :][:30]}`.") from None
            text, start = (text[start:] + more).lstrip(), 0
            continue
        yield item
        start = _after(WHITE_SPACE, text, end)
    if (text[start + 1 :] + stream.read()).strip():
        raise ValueError("there is more after its JSON array.")


def _after(skipped: re.Pattern[str], text: str, start: int) -> int:
    match = skipped.match(text, start)
    return match.end() if match else start


def read_lines(table: TableFile) -> Packed:
    """Each line is an input, but for blank ones at the end."""
    packed = Packed()
    rows = ([line] for line in _lines(table))
    for chunk in in_chunks(islice(rows, table.most_rows)):
        packed.add(table.expected[:1], chunk)
    return packed


def _lines(table: TableFile) -> Iterator[str]:
    head = [line for line in islice(table.text(), HEAD_ROWS) if not line.isspace()] or [""]
    first_cells = [cell.strip() for cell in re.split(f"[{DELIMITERS}]", head[0])]
    are_names = count_expected(first_cells, table.expected) and not re.search(r"\s", head[0].strip().replace("\t", ""))
    has_tabs = sum("\t" in line.lstrip() for line in head) > len(head) / 2
    if are_names or has_tabs:
        raise ValueError(
            "it looks like a table. If it is, give it a header if it has none, and the suffix .csv or .tsv. "
            "If each line is one input all the same, save them as JSON Lines."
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
    packed = pack_grid(lines, table, is_sparse=True)

    as_typed = load_workbook(table.stream(), read_only=True)[titles[0]]
    as_typed.reset_dimensions()
    typed_rows, shown_rows = (list(islice(sheet.values, HEAD_ROWS)) for sheet in (as_typed, sheets[titles[0]]))
    for typed, shown in zip(zip_longest(*typed_rows), zip_longest(*shown_rows), strict=True):
        if shown_cells := [cell for cell in shown if cell is not None]:
            has_only_its_name = len(shown_cells) == 1 and typed != shown
            if has_only_its_name:
                name = str(shown_cells[0]).strip()
                packed.faults[name] = f"the formulas of `{name}` have no values. Open it in Excel, and save it."
    return packed
