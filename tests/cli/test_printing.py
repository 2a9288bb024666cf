"""The commands that print results."""

import csv
import io
import json

import pytest
from support import command, job

import fpray
from fpray.analysis.queries import named_queries


@pytest.fixture(scope="module")
def run(ray_cluster, tmp_path_factory):
    return fpray.run(job(60, sweep={"explainer.name": ["lrp", "random"]}), tmp_path_factory.mktemp("run"))


def column(run, name):
    query = f"SELECT traces.{name} FROM traces JOIN experiments USING (experiment) WHERE name = 'lrp' ORDER BY input_id"
    return run.sql(query).to_arrow_table()[0].to_pylist()


@pytest.mark.parametrize("name", ["summary", "table1", "outcomes", "by-class", "first-violation", "errors"])
def test_the_formats_agree(run, name):
    assert name in named_queries()
    table, text, objects = (command("sql", run.folder, name, "--format", form).out for form in ("table", "csv", "json"))
    rows = json.loads(objects)
    assert [row["inputs"] for row in csv.DictReader(io.StringIO(text))] == [str(row["inputs"]) for row in rows]
    assert len(table.partition("\n\n")[0].splitlines()) == len(rows) + 2


def test_text_stays_text(run):
    query = "SELECT '=1+1' AS a, '-5' AS b, -5 AS c, chr(27) || '[2J[red]' AS d, 'inf'::DOUBLE AS e"
    assert command("sql", run.folder, query, "--format", "csv").out.splitlines()[1].startswith("'=1+1,-5,-5,")
    assert r"\x1b[2J[red]" in command("sql", run.folder, query).out
    (row,) = json.loads(command("sql", run.folder, query, "--format", "json").out, parse_constant=None)
    assert row == {"a": "=1+1", "b": "-5", "c": -5, "d": "\x1b[2J[red]", "e": "inf"}


def test_a_query_from_a_file(run, tmp_path):
    (tmp_path / "q.sql").write_text("-- é\r\nSELECT count(*) AS n FROM traces;\r\n", encoding="utf-8-sig")
    assert json.loads(command("sql", run.folder, tmp_path / "q.sql", "--format", "json").out) == [{"n": 120}]


def test_show_and_status(run):
    steps = json.loads(command("show", run.folder, 3, "--format", "json").out)
    assert [step["step"] for step in steps if step["name"] == "lrp"] == list(range(column(run, "n_steps")[3] + 1))
    assert f"lrp: fixed_point after {column(run, 'n_steps')[3]} steps" in command("show", run.folder, 3).out
    status = json.loads(command("status", run.folder, "--format", "json").out)
    assert [(row["name"], row["state"], row["done"]) for row in status] == [
        ("lrp", "finished", 60),
        ("random", "finished", 60),
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sql", "sumary"], "Did you mean `summary`?"),
        (["sql", "SELECT nothing FROM traces"], "nothing"),
        (["sql", "none.sql"], "can't be read"),
        (["show", 60], "its inputs are 0 to 59"),
    ],
)
def test_bad_usage_exits_with_2(run, arguments, message):
    result = command(arguments[0], run.folder, *arguments[1:])
    assert result.code == 2 and message in result.err and not result.out
