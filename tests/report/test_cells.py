"""A query's values, as text."""

from fpray.report.cells import as_text, tidy, with_intervals


def test_a_rate_below_one_never_reads_as_one():
    _, rows = with_intervals(["x", "x_low", "x_high"], [[0.9996, 0.99956, 0.99966]])
    assert rows == [["0.9996 [0.9996, 0.9997]"]]
    assert as_text(0.999996) == "0.999996"


def test_a_tidy_table_has_no_empty_column_and_its_conclusions_apart():
    columns = ["name", "empty", "size", "size_margin", "conclusion"]
    table = tidy(columns, [["a", None, 2.0, 0.5, "It holds."], ["b", None, 3.0, None, None]])
    assert table.columns == ["name", "size"]
    assert table.rows == [["a", "2 ± 0.5"], ["b", 3.0]]
    assert table.conclusions == ["a: It holds."]
