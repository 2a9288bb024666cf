"""Random tables, written by other libraries in every form that fpray reads, come back as the same rows."""

import csv
import gzip
import json
import random

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

from fpray.inputs.files import json_records, packed
from fpray.inputs.settings import Data
from fpray.inputs.table.source import Expected, open_table
from fpray.inputs.text.prompts import open_prompts

PIECES = ["word", " ", ",", ";", "|", '"', "'", "\n", "\\", "é", "€", "007", "1.50", "NA", "#", "prompt", "{", "True"]


def delimited(name="t.csv", title="", data=None, encoding="utf-8", **options):
    def write(frame, folder):
        content = (title + frame.to_csv(**{"index": False} | options)).encode(encoding)
        (folder / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
        return data or {}

    return write


def as_json(name, dump, encoding="utf-8"):
    def write(frame, folder):
        content = dump(frame.astype(object).where(frame.notna(), None).to_dict("records")).encode(encoding)
        (folder / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
        return {"encoding": encoding}

    return write


def json_lines(records):
    return "\n".join(map(json.dumps, records))


def in_two_files(write):
    """The second has its columns in reverse, and in upper case."""

    def write_both(frame, folder):
        (folder / "a").mkdir(), (folder / "b").mkdir()
        write(frame[:2], folder / "a")
        write(frame[2:][frame.columns[::-1]].rename(columns=str.upper), folder / "b")

    return write_both


def workbook(frame, folder):
    with pd.ExcelWriter(folder / "t.xlsx") as writer:
        frame.to_excel(writer, index=False, startrow=2)
        writer.sheets["Sheet1"]["A1"] = "A title"


def parquet(frame, folder):
    frame.to_parquet(folder / "t.parquet", index=False, row_group_size=3)


def partitioned(frame, folder):
    table = pa.Table.from_pandas(frame, preserve_index=False)
    ds.write_dataset(table, folder, format="parquet", partitioning=["number"], partitioning_flavor="hive")


FORMS = {
    "commas": delimited(),
    "with pandas' index": delimited(index=True),
    "Excel's CSV": delimited(sep=";", decimal=",", lineterminator="\r\n", encoding="utf-8-sig", title="Notes;;\r\n"),
    "a title": delimited(title="Notes, 2024\n\n"),
    "bars": delimited(sep="|"),
    "tabs": delimited("t.tsv", sep="\t"),
    "all quoted": delimited(quoting=csv.QUOTE_ALL),
    "single quotes": delimited(quoting=csv.QUOTE_ALL, quotechar="'"),
    "escaped quotes": delimited(quoting=csv.QUOTE_ALL, doublequote=False, escapechar="\\"),
    "gzip": delimited("t.csv.gz"),
    "cp1252": delimited(encoding="cp1252", data={"encoding": "cp1252"}),
    "UTF-16": delimited("t.tsv", sep="\t", encoding="utf-16", data={"encoding": "utf-16"}),
    "JSON array": as_json("t.json", lambda records: json.dumps(records, indent=2)),
    "JSON array in UTF-16": as_json("t.json", json.dumps, "utf-16"),
    "JSON lines": as_json("t.jsonl", json_lines),
    "JSON lines in .json.gz": as_json("t.json.gz", json_lines),
    "workbook": workbook,
    "Parquet": parquet,
    "partitioned": partitioned,
    "two CSV files": in_two_files(delimited()),
    "two JSON files": in_two_files(as_json("t.jsonl", json_lines)),
    "two Parquet files": in_two_files(parquet),
}


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(packed, "MOST_CHUNK_ROWS", 2)
    monkeypatch.setattr(json_records, "HEAD_CHARACTERS", 7)


def written(frame, form, folder):
    folder.mkdir()
    return Data(source=str(folder), **(FORMS[form](frame, folder) or {}))


@pytest.mark.parametrize("form", FORMS)
def test_prompts(tmp_path, form):
    for seed in range(20):
        stream = random.Random(seed)
        n_rows = stream.randint(3, 9)
        texts = ["".join(stream.choices(PIECES, k=stream.randint(0, 6))) + "." for _ in range(2 * n_rows)]
        texts[0] += '"q'
        answers = [f"a{text}" for text in texts[n_rows:]]
        frame = pd.DataFrame({"prompt": texts[:n_rows], "answer": answers, "number": range(n_rows)})
        source = open_prompts(written(frame, form, tmp_path / str(seed)), tmp_path)
        found = [(row.input, row.columns["answer"], int(row.columns["number"])) for row in source.read(range(n_rows))]
        assert (len(source), found) == (n_rows, list(frame.itertuples(index=False))), seed


@pytest.mark.parametrize("form", FORMS)
def test_a_models_columns(tmp_path, form):
    for seed in range(5):
        stream = np.random.RandomState(seed)
        masses = (stream.normal(size=9) * 10.0 ** stream.randint(-9, 9, 9)).tolist()
        masses = [float(f"{mass:.15g}") for mass in masses]  # A workbook has no more digits.
        masses[stream.randint(9)] = None
        columns = {
            "mass": masses,
            "legs": stream.randint(-5, 10**9, 9).tolist(),
            "flies": (stream.random(9) < 0.5).tolist(),
            "colour": stream.choice(["red", 'a "blue", really', "grün"], 9).tolist(),
            "number": list(range(9)),
        }
        frame = pd.DataFrame(columns)
        table = open_table(written(frame, form, tmp_path / str(seed)), tmp_path, Expected(list(columns)))
        records = [table.layout.record(row.input) for row in table.read(range(len(table)))]
        assert {name: [record[name] for record in records] for name in columns} == columns, seed
        assert table.layout.kinds == ("float", "int", "bool", "text", "int")
