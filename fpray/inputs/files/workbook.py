"""One sheet of an Excel workbook."""

from collections.abc import Iterator
from itertools import islice, zip_longest
from typing import Any

from fpray.inputs.cells import as_text
from fpray.inputs.files.grid import HEAD_ROWS, pack_grid
from fpray.inputs.files.packed import Packed, TableFile


def read_workbook(table: TableFile) -> Packed:
    """The values that the sheet shows."""
    sheets = _sheets(table, with_formulas=False)
    filled = [title for title, sheet in sheets.items() if any(map(any, sheet.values))]
    titles = [title for title in filled if table.sheet in (None, title)]
    if len(titles) != 1:
        raise ValueError(f"say in `data.sheet` which of its sheets has the table: {', '.join(filled)}.")
    (title,) = titles

    rows = ([as_text(cell) or "" for cell in row] for row in sheets[title].values)
    lines = ((number, cells) for number, cells in enumerate(rows, 1) if any(cells))
    packed = pack_grid(lines, table, is_sparse=True)
    for name in _never_computed(sheets[title], _sheets(table, with_formulas=True)[title]):
        packed.faults[name] = f"the formulas of `{name}` have no values. Open it in Excel, and save it."
    return packed


def _sheets(table: TableFile, with_formulas: bool) -> dict[str, Any]:
    from openpyxl import load_workbook

    workbook = load_workbook(table.stream(), read_only=True, data_only=not with_formulas)
    for sheet in workbook.worksheets:
        sheet.reset_dimensions()  # Some programs state them wrongly, and rows would go missing.
    return {sheet.title: sheet for sheet in workbook.worksheets}


def _never_computed(with_values: Any, with_formulas: Any) -> Iterator[str]:
    """The columns that begin with formulas, and that show nothing but their names."""
    shown_columns = zip_longest(*islice(with_values.values, HEAD_ROWS))
    typed_columns = zip_longest(*islice(with_formulas.values, HEAD_ROWS))
    for shown, typed in zip(shown_columns, typed_columns, strict=True):
        filled = [cell for cell in shown if cell is not None]
        if len(filled) == 1 and typed != shown:
            yield str(filled[0]).strip()
