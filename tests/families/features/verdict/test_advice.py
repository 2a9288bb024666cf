"""The verdict of a run on Ray: its sentences, its table, and how a folder gains it."""

import zlib

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import stats
from support import command, job, records

import fpray

CASES = [
    {"name": "noise", "explainer.name": "random"},
    {"name": "one step", "max_steps": 1},
    {"name": "lrp"},
    {"name": "lrp with another epsilon, under a name that is far too long for one line", "explainer.epsilon": 1e-8},
]
JOB = job(60, cases=CASES)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return fpray.run(JOB, tmp_path_factory.mktemp("verdict"), quiet=True)


def lifts(run, name):
    query = "SELECT lift FROM lifts JOIN experiments USING (experiment) WHERE name = ? ORDER BY input_id"
    return run.sql(query, [name]).fetchnumpy()["lift"]


def test_the_summary_ranks_by_lift_and_the_advice_follows_the_paired_test(run):
    summary = records(run, "summary")
    assert [row["lift"] for row in summary] == sorted((row["lift"] for row in summary), reverse=True)
    assert [row["name"] for row in summary if row["certified"] is None] == ["one step"]
    assert [row["verdict"] for row in summary] == ["informative"] * 3 + ["blind"]

    assert stats.ttest_rel(lifts(run, "lrp"), lifts(run, "one step")).pvalue < 0.05
    advice = {row["topic"]: row["sentence"] for row in records(run, "advice")}
    assert advice["choice"].startswith("The data can't tell lrp") and "one step" not in advice["choice"]
    assert advice["others"].startswith("one step has a lower lift on the same inputs; noise is blind")
    assert "better for lrp" in advice["recursion"]


def test_accuracy_and_kept_share_are_those_of_the_traces(run):
    traces = records(run, "FROM traces JOIN experiments USING (experiment) WHERE name = 'lrp'")
    (row,) = [row for row in records(run, "summary") if row["name"] == "lrp"]
    assert row["accuracy"] == pytest.approx(sum(trace["label"] == trace["prediction"] for trace in traces) / 60)
    assert row["kept_share"] == pytest.approx(sum(trace["final_size"] for trace in traces) / 60 / 784)


def test_the_terminal_fits_100_characters_and_loses_no_name(run):
    printed = command("sql", run.folder, "summary").out
    assert max(map(len, printed.splitlines())) <= 100
    assert "for one line" in printed and "informative" in printed and "can't tell" in printed


def test_a_finished_run_gains_the_verdict_and_keeps_its_traces(run, tmp_path):
    before = fpray.run(job(60), tmp_path, set={"verdict.sample": 0}, quiet=True)
    (summary,) = records(before, "summary")
    assert summary["verdict"] == "undecided" and "run its job again" in summary["conclusion"]

    after = fpray.run(job(60), tmp_path, quiet=True)
    assert after.manifest.parts("traces") == before.manifest.parts("traces")
    assert lifts(after, "lrp").tolist() == lifts(run, "lrp").tolist()
    assert [row["name"] for row in after.status()] == ["lrp"]


def test_lifts_under_different_baselines_are_not_ranked_together(tmp_path):
    run = fpray.run(job(30, sweep={"explainer.baseline": ["zero", "mean"]}), tmp_path, quiet=True)
    advice = records(run, "advice")
    assert ["is informative" in row["sentence"] for row in advice if row["topic"] == "choice"] == [True, True]
    assert "can't be compared" in advice[-1]["sentence"]


def test_half_a_sample_gives_no_verdict(run):
    whole = run.sql("FROM lifts").to_arrow_table()
    half = fpray.open(run.folder.path(""))
    half.connection.register("lifts", whole.filter(pa.compute.field("input_id") < 30))
    assert {(row["lift"], row["verdict"]) for row in records(half, "summary")} == {(None, "undecided")}


@pytest.mark.slow
def test_verify_takes_the_lifts_again(tmp_path):
    run = fpray.run(job(20), tmp_path, quiet=True)
    verified = fpray.verify(tmp_path, quiet=True)
    assert verified.passed and not verified.unreplayed

    (part,) = run.manifest.parts("lifts")
    table = pq.read_table(tmp_path / part.file)
    raised = pa.compute.add(table["lift"], 0.1)
    pq.write_table(table.set_column(table.schema.get_field_index("lift"), "lift", raised), tmp_path / part.file)
    content = (tmp_path / part.file).read_bytes()
    for commit in run.manifest.commits:
        if "lifts" in commit.parts:
            commit.parts["lifts"] = part._replace(size=len(content), crc32=zlib.crc32(content))
    run.manifest.write(run.folder)
    failures = fpray.verify(tmp_path, quiet=True).failures
    assert len(failures) == 20 and failures[0]["problem"].startswith("lift is stored as")
