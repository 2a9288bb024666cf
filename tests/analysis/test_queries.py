"""The named queries against scipy."""

import numpy as np
import pytest
from scipy import stats
from support import job, records

import fpray


@pytest.fixture(scope="module")
def run(ray_cluster, tmp_path_factory):
    return fpray.run(job(60, sweep={"explainer.name": ["lrp", "random"]}), tmp_path_factory.mktemp("run"))


def column(run, name):
    query = f"SELECT traces.{name} FROM traces JOIN experiments USING (experiment) WHERE name = 'lrp' ORDER BY input_id"
    return run.sql(query).to_arrow_table()[0].to_pylist()


def test_summary_and_table1(run):
    summary, table1, steps = records(run, "summary")[0], records(run, "table1")[0], column(run, "n_steps")
    for name in ("preserved", "certified"):
        test = stats.binomtest(sum(column(run, name)), 60)
        found = [summary[name], summary[f"{name}_low"], summary[f"{name}_high"]]
        assert found == pytest.approx([test.statistic, *test.proportion_ci(method="wilson")])
    assert (summary["steps"], summary["steps_margin"]) == pytest.approx(
        (np.mean(steps), stats.t.ppf(0.975, 59) * stats.sem(steps))
    )
    assert (table1["features"], table1["self_consistency"]) == (784, summary["preserved"])
    assert table1["final_size_sd"] == pytest.approx(np.std(column(run, "final_size"), ddof=1))


@pytest.mark.parametrize(("k", "n"), [(0, 1), (0, 7), (7, 7), (1, 2), (1, 3), (2, 4), (3, 1000)])
def test_intervals_at_the_edges(run, k, n):
    query = f"SELECT rate_low(i < {k}), rate_high(i < {k}), margin(i) FROM range({n}) AS r(i)"
    ((low, high, margin),) = run.sql(query).fetchall()
    assert (low, high) == pytest.approx(stats.binomtest(k, n).proportion_ci(method="wilson"), abs=1e-6)
    assert margin == (pytest.approx(stats.t.ppf(0.975, n - 1) * stats.sem(range(n)), rel=2e-3) if n > 1 else None)


def test_no_percentage_is_rounded_to_an_absolute(run):
    shares = "[0, 1 / 250, 1 / 30000, 0.01, 0.125, 0.99, 199 / 200, 0.9999, 1, NULL]"
    written = [text for (text,) in run.sql(f"SELECT percent(unnest) FROM unnest({shares})").fetchall()]
    assert written == ["0%", "0.4%", "0.003%", "1%", "13%", "99%", "99.5%", "99.99%", "100%", None]


def test_breakdowns(run):
    def lrp(query):
        return [row for row in records(run, query) if row["name"] == "lrp"]

    assert {row["outcome"]: row["share"] for row in lrp("outcomes")} == {"fixed_point": 1}
    violations = column(run, "first_violation")
    assert {row["step"]: row["inputs"] for row in lrp("first-violation")} == {
        k: violations.count(k) for k in violations
    }
    labels, certified = np.array(column(run, "label")), np.array(column(run, "certified"))
    assert [row["certified"] for row in lrp("by-class")] == pytest.approx(
        [certified[labels == c].mean() for c in range(10)]
    )
    assert lrp("by-class")[9]["class_name"] == "Ankle boot"
