"""The lift of rules, on a model whose causes are known."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from support import records

import fpray

CUBE = pd.DataFrame(product([False, True], repeat=5), columns=list("abcde"))


class ReadsA:
    def predict_proba(self, rows):
        return np.eye(2)[rows["a"].to_numpy(int)]


def traced(explainer=None, **settings):
    return fpray.trace(ReadsA(), CUBE, explainer, kind="rules", controls=[], **settings)


def own_explainer(folder, columns):
    code = f"def explain(row, target):\n    return [(name, '=', row[name]) for name in {columns}]"
    (folder / "mine.py").write_text(code)
    return {"source": f"{folder}/mine.py:explain"}


def test_anchors_find_the_one_cause_which_chance_finds_one_time_in_five():
    found = traced()
    (lift,), (summary,) = records(found, "lift"), records(found, "summary")
    assert (lift["precision"], lift["chance"]) == (1, pytest.approx(1 / 5, abs=0.05))
    assert (lift["gain"], lift["tested"]) == (0, 20)
    assert (summary["verdict"], summary["kept_share"]) == ("informative", pytest.approx(1 / 5))


@pytest.mark.parametrize(
    ("columns", "precision", "chance", "verdict"),
    [("'abcde'", 1, 1, "chance"), ("'bc'", 0, 2 / 5, "chance"), ("'ab'", 1, 2 / 5, "undecided")],
)
def test_a_users_rules_get_a_lift_and_no_test_for_blindness(tmp_path, columns, precision, chance, verdict):
    (lift,) = records(traced(own_explainer(tmp_path, columns)), "lift")
    assert (lift["precision"], lift["chance"]) == (precision, pytest.approx(chance, abs=0.06))
    assert (lift["verdict"], lift["tested"]) == (verdict, 0)


def test_the_first_rule_is_measured_apart_from_the_last(tmp_path):
    # The open columns become False, so a row in which `e` is true loses the cause at the second step.
    found = traced(own_explainer(tmp_path, "('a' if row['e'] else 'b')"))
    rows = found.sql("SELECT DISTINCT first_precision, precision FROM lifts WHERE input_id % 2 = 1").fetchall()
    assert rows == [(1, 0)] and records(found, "lift")[0]["gain_high"] < 0


def test_the_sample_changes_no_id_and_can_be_none():
    without, some = traced(verdict={"sample": 0}), traced(verdict={"sample": 3})
    assert [len(found.sql("FROM lifts").fetchall()) for found in (without, some)] == [0, 3]
    assert without.traces.equals(some.traces)
    assert "no lift yet" in records(without, "summary")[0]["conclusion"]
