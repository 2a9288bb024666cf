"""Anchors against exact enumeration, and the recursion on rules that are built to behave in a known way."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from support import ROOT, records

import fpray

CUBE = pd.DataFrame(product([False, True], repeat=5), columns=list("abcde"))


class Formula:
    def __init__(self, formula):
        self.formula = formula

    def predict_proba(self, rows):
        return np.eye(2)[rows.astype(bool).eval(self.formula).to_numpy(int)]


@pytest.mark.parametrize(("formula", "precision"), [("(a & b) | (c & d & e)", 0.95), ("a | (b & c)", 0.6)])
def test_precision_coverage_and_length_against_enumeration(formula, precision):
    explainer = {"precision": precision, "beam": 10}
    traced = fpray.trace(Formula(formula), CUBE, explainer, kind="rules", max_steps=1, verdict={"sample": 0})
    cube, classes = CUBE.to_numpy(), CUBE.eval(formula).to_numpy()

    def exact(i, mask):
        obeying = (cube[:, mask] == cube[i, mask]).all(1)
        return (classes[obeying] == classes[i]).mean(), obeying.mean()

    for step in (steps := records(traced, "FROM steps WHERE step = 1")):
        share, coverage = exact(step["input_id"], np.array(step["mask"]))
        assert (
            share >= precision
            and step["rule_precision"] == pytest.approx(share, abs=0.05)
            and step["coverage"] == coverage
        )
        assert step["table_precision"] == share
        # No shorter rule would have been clearly precise enough.
        assert not any(
            exact(step["input_id"], mask)[0] > precision + 0.04 for mask in cube if mask.sum() < step["size"]
        )
    assert len(steps) == 32 and len({step["size"] for step in steps}) > 1


def test_a_rule_on_numbers_reads_as_the_models_own_threshold():
    class Threshold:
        def predict_proba(self, rows):
            return np.eye(2)[(rows["x"] > 49).to_numpy(int)]

    rows = pd.DataFrame({"x": range(100), "colour": ["red", "blue"] * 50})
    traced = fpray.trace(Threshold(), rows, kind="rules", set={"data.limit": 52})
    found = traced.sql(
        "SELECT DISTINCT final_rule, final_rule_precision, final_coverage, certified FROM traces ORDER BY 1"
    )
    assert found.fetchall() == [("x <= 49", 1, 0.5, True), ("x > 49", 1, 0.5, True)]
    assert records(traced, "summary")[0]["reseed"] == 1
    assert traced.sql("SELECT text FROM steps WHERE input_id = 0 AND step = 1").fetchall()[0] == (
        "x = 0, colour = blue",
    )


@pytest.mark.parametrize("period", [2, 3])
def test_an_explainer_built_to_loop_is_a_cycle_of_its_period(tmp_path, period):
    # The open columns become False, the mode's tie-break, so the row shows which rule came last.
    (tmp_path / "loop.py").write_text(
        f"def explain(row, target):\n    ring = 'abc'[:{period}]\n"
        f"    last = next((i for i, name in enumerate(ring) if row[name]), -1)\n"
        f"    return [(ring[(last + 1) % {period}], '=', True)]"
    )
    traced = fpray.trace(Formula("a"), CUBE, {"source": f"{tmp_path}/loop.py:explain"}, kind="rules")
    ends = traced.sql("SELECT DISTINCT outcome, period, n_steps, certified, grew FROM traces").fetchall()
    assert ends == [("cycle", period, period, False, True)] and records(traced, "rules")[0]["cycles"] == 1


def test_a_cycle_between_two_bounds_on_one_column_has_not_grown(tmp_path):
    (tmp_path / "loop.py").write_text("def explain(row, target):\n    return [('a', '<=' if row['a'] else '>', 0)]")
    traced = fpray.trace(Formula("a"), CUBE, {"source": f"{tmp_path}/loop.py:explain"}, kind="rules")
    assert traced.sql("SELECT DISTINCT outcome, grew FROM traces").fetchall() == [("cycle", False)]


def test_a_drawn_fill_follows_the_seed():
    def texts(seed):
        options = {"kind": "rules", "seed": seed, "set": {"data.limit": 6}}
        return fpray.trace(Formula("a"), CUBE, {"fill": "draw"}, **options).steps["text"].to_pylist()

    assert texts(0) == texts(0) != texts(1)


@pytest.mark.slow
def test_the_example_runs_resumes_and_verifies(ray_cluster, tmp_path):
    example, changes = ROOT / "jobs" / "rules.yaml", {"data.limit": 3, "explainer.samples": 200}
    fpray.run(example, tmp_path, set=changes | {"sweep.explainer.fill": ["typical"]})
    first = set(tmp_path.glob("traces/*"))
    run = fpray.run(example, tmp_path, set=changes)
    assert first < set(tmp_path.glob("traces/*")) and [row["inputs"] for row in records(run, "rules")] == [3] * 4
    assert fpray.verify(tmp_path, sample=1).passed


def test_one_step_allows_no_certificate_and_the_summary_says_so():
    options = {"kind": "rules", "verdict": {"sample": 0}, "set": {"data.limit": 2}}
    one, two = (records(fpray.trace(Formula("a"), CUBE, max_steps=n, **options), "summary")[0] for n in (1, 2))
    assert (one["preserved"], one["certified"], one["certified_high"], two["certified"]) == (1, None, None, 1)
    assert "cannot be certified with `max_steps: 1`" in one["conclusion"]
