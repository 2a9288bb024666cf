"""The queries that set experiments side by side."""

import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import norm
from support import ROOT, demo_net, images, job, records

import fpray
from fpray.results import Traced
from fpray.store.manifest import Manifest

pytestmark = pytest.mark.slow
RELEASED = ROOT / "tests" / "released" / "0.2.0" / "runs"
SWEEP = job(12, controls=None, sweep={"explainer": [{"name": "lrp"}, {"name": "lime", "samples": 40}]})


@pytest.fixture(scope="module")
def run(ray_cluster, tmp_path_factory):
    return fpray.run(SWEEP, tmp_path_factory.mktemp("run"))


def test_compare_pairs_the_inputs_and_overlaps_patches_with_pixels(run):
    query = (
        "FROM traces JOIN steps USING (experiment, input_id) JOIN experiments USING (experiment) WHERE step = n_steps"
    )
    ends = records(run, f"SELECT certified, mask, outcome {query} ORDER BY position, input_id")
    a, b = (np.array([row["certified"] for row in part]) for part in (ends[:12], ends[12:]))
    overlaps = []
    for fine, coarse in zip(ends[:12], ends[12:], strict=True):
        left, right = (
            np.reshape(fine["mask"], (28, 28)),
            np.kron(np.reshape(coarse["mask"], (7, 7)), np.ones((4, 4), bool)),
        )
        overlaps += [(left & right).sum() / (left | right).sum()] * (
            fine["outcome"] == coarse["outcome"] == "fixed_point"
        )
    p, q = ((a & ~b).sum() + 1) / 14, ((b & ~a).sum() + 1) / 14
    half = norm.ppf(0.975) * np.sqrt((p + q - (p - q) ** 2) / 14)
    (row,) = records(run, "compare")
    found = [row[name] for name in ("difference", "difference_low", "difference_high", "overlap")]
    assert found == pytest.approx([a.mean() - b.mean(), p - q - half, p - q + half, np.mean(overlaps)])


def test_missing_classes_and_where_their_inputs_go(run):
    traces = records(
        run, "SELECT name, label, certified, final_prediction FROM traces JOIN experiments USING (experiment)"
    )
    covered = {(t["name"], t["label"]) for t in traces if t["certified"] and t["final_prediction"] == t["label"]}
    expected = {
        (t["name"], t["label"], t["final_prediction"]) for t in traces if (t["name"], t["label"]) not in covered
    }
    assert expected and {(r["name"], r["class"], r["ends_as"]) for r in records(run, "missing-classes")} == expected


def test_settings_that_allow_no_certificate_have_no_rate_in_any_query():
    run = fpray.open(RELEASED / "prototypes")
    certifiable, uncertifiable = (row["name"] for row in records(run, "summary"))
    assert {row["name"] for row in records(run, "by-class") if row["certified"] is not None} == {certifiable}
    (row,) = records(run, "compare")
    assert row["certified_a"] > 0 and row["inputs"] > 0
    assert [row[name] for name in ("certified_b", "difference", "difference_low", "difference_high")] == [None] * 4
    assert uncertifiable not in {row["name"] for row in records(run, "missing-classes")}


def test_compare_holds_no_row_for_each_pair_and_input():
    """200 experiments make a million such rows, whose masks would take gigabytes."""
    n_experiments, n_inputs = 200, 50
    traced = fpray.trace(demo_net(), images(n_inputs), "lrp", controls=[], verdict={"sample": 0})
    manifest = Manifest("features", schemas={"traces": traced.traces.schema, "steps": traced.steps.schema})
    (entry,) = traced._runs[0].manifest.recursions.values()
    manifest.experiments = {f"x{number}": entry for number in range(n_experiments)}
    tables = {}
    for name, table in (("traces", traced.traces), ("steps", traced.steps)):
        copies = [table.set_column(0, "experiment", pa.array([key] * len(table))) for key in manifest.experiments]
        tables[name] = pa.concat_tables(copies)

    many = Traced(manifest, tables)
    many.connection.execute("SET threads = 1; SET memory_limit = '250MB'; SET temp_directory = ''")
    found = many.sql("compare").aggregate("count(*), min(inputs), min(overlap), max(difference)").fetchall()
    assert found == [(n_experiments * (n_experiments - 1) // 2, n_inputs, 1, 0)]
