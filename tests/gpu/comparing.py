"""A GPU's tables against the CPU's."""

import numpy as np


def assert_same_results(found, expected, names):
    """Discrete cells exactly, and floats up to rounding."""
    for name in names:
        query = f"SELECT * EXCLUDE (experiment) FROM {name}"
        tables = [results.sql(query).to_arrow_table() for results in (found, expected)]
        assert tables[0].schema == tables[1].schema and len(tables[0]) == len(tables[1]), name
        ours, theirs = (sorted(table.to_pylist(), key=_discrete_cells) for table in tables)
        for row, twin in zip(ours, theirs, strict=True):
            for column, cell in row.items():
                assert _agree(cell, twin[column]), (
                    f"{name}.{column}, input {row.get('input_id')}: {cell} {twin[column]}"
                )


def _is_float(cell):
    return isinstance(cell, float) or (isinstance(cell, list) and len(cell) > 0 and all(map(_is_float, cell)))


def _discrete_cells(row):
    discrete = [repr(cell) for cell in row.values() if not _is_float(cell)]
    return discrete, [f"{cell:.2e}" for cell in row.values() if isinstance(cell, float)]


def _agree(cell, expected):
    if not _is_float(cell) or not _is_float(expected):
        return cell == expected
    scale = np.nan_to_num(np.abs(expected), posinf=0).max()
    return np.shape(cell) == np.shape(expected) and np.allclose(cell, expected, 0, 1e-4 + 2e-3 * scale, equal_nan=True)
