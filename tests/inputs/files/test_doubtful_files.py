"""Files that could be misread give the rows that were meant, or a refusal whose advice works."""

import pandas as pd
import pytest

import fpray
from fpray.inputs.settings import Data
from fpray.inputs.table.source import Expected, open_table
from fpray.inputs.text.prompts import open_prompts
from fpray.inputs.text.source import open_texts


@pytest.fixture
def read(tmp_path):
    def write_and_read(files, opener=open_prompts, **keys):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        source = opener(Data(source=".", **keys), tmp_path)
        return [row.input for row in source.read(range(len(source)))]

    return write_and_read


def table(data, folder):
    return open_table(data, folder, Expected(["a", "b"]))


@pytest.mark.parametrize(
    ("name", "content", "prompts"),
    [
        ("a.csv", "prompt,topic\nhello,x\nanswer,prompt\n", ["hello", "answer"]),
        ("a.csv", 'prompt\n"Fill in:\nprompt,answer\nend"\nnext\n', ["Fill in:\nprompt,answer\nend", "next"]),
        ("a.csv", "prompt\na;b\nc;d\n", ["a;b", "c;d"]),
        ("a.csv", "prompt,answer\n'tis,a\nboys',c\n#1,d\n", ["'tis", "boys'", "#1"]),
        ("a.csv", "Prompt\n\nprompt,id\nhello,1\n", ["hello"]),
        ("a.csv", "prompt,note,note\nhello,1,2\n", ["hello"]),
        ("a.tsv", 'prompt\tanswer\n"Fine" work\t1\nC:\\dir\t0\n', ['"Fine" work', "C:\\dir"]),
        ("a.tsv", 'prompt\tanswer\n"if x:\n\tgo"\t1\n"a\tb\nc"\t2\n', ["if x:\n\tgo", "a\tb\nc"]),
        ("a.jsonl", '{"prompt": "a", "x": [1]}\n\n{"Prompt": "b \\ud83d"}\n', ["a", "b \ufffd"]),
        ("a.txt", "if x:\tgo\nplain\n\n", ["if x:\tgo", "plain"]),
    ],
)
def test_the_rows_that_were_meant(read, name, content, prompts):
    assert read({name: content}) == prompts


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "review,mood\nhello,good\nprompt,answer\nfine,bad\n", "no `prompt` column, only: review, mood"),
        ("a.csv", "prompt,prompt\na,b\n", "two columns are called `prompt`"),
        ("a.csv", "prompt,answer\na,b\nprompt,answer\nc,d\n", "line 3 repeats the header"),
        ("a.csv", "prompt\n", "has no rows"),
        ("a.csv.gz", "prompt\na\n", "Not a gzipped file"),
        ("a.tsv", 'prompt\tanswer\n"Start\t1\nend"\t0\n', "1 rows if its quotes enclose cells, and 2"),
        ("a.txt", "prompt\tanswer\r\nTwo and two\t4\r\n", "looks like a table"),
        ("a.txt", "Two and two\t4\nOne and one\t2\n", "looks like a table"),
        ("a.jsonl", '{"prompt": [{"role": "user"}]}', "`prompt` must be text or a number, and is not in record 1"),
        ("a.jsonl", '{"prompt": "a"}\n{"prompt"', "line 2 is not one JSON object"),
        ("a.json", '["a"]', "record 1 is not a JSON object"),
        ("a.json", '[{"prompt": "a"}, {"pro', "a.json"),
        ("a.xlsx", "prompt\na\n", "a.xlsx"),
    ],
)
def test_a_refusal_names_the_cause(read, name, content, cause):
    with pytest.raises(fpray.JobError, match=cause):
        read({name: content})


def test_an_encoding_is_never_guessed(read):
    files = {"a.csv": "prompt\ncafé’s\n".encode("cp1252")}  # noqa: RUF001
    with pytest.raises(fpray.JobError, match=r"not UTF-8.*`data.encoding`"):
        read(files)
    assert read(files, encoding="cp1252") == ["café’s"]  # noqa: RUF001
    with pytest.raises(fpray.JobError, match="knows no `ansi-ish`"):
        read(files, encoding="ansi-ish")
    with pytest.raises(fpray.JobError, match="no workbook"):
        read(files, sheet="Sheet1")


def test_one_of_several_sheets_must_be_named(read, tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as writer:
        for sheet in ("old", "new"):
            pd.DataFrame({"prompt": [sheet]}).to_excel(writer, sheet_name=sheet, index=False)
    with pytest.raises(fpray.JobError, match=r"`data.sheet`.*old, new"):
        read({})
    assert read({}, sheet="new") == ["new"]


def named(*names):
    return {name: f"prompt\n{name}\n" for name in names}


@pytest.mark.parametrize(
    ("names", "taken"),
    [
        (["training.csv", "test.csv"], ["test.csv"]),
        (["x-train-0-of-2.csv", "x-train-1-of-2.csv", "x-test-0-of-1.csv"], ["x-test-0-of-1.csv"]),
        (["train2017/a.csv", "test2017/a.csv"], ["test2017/a.csv"]),
        (["feb.csv", "jan.csv"], ["feb.csv", "jan.csv"]),
    ],
)
def test_plain_splits_are_kept_apart(read, names, taken):
    assert read(named(*names)) == taken


@pytest.mark.parametrize(
    "names",
    [
        ["bus.csv", "driving_test.csv", "train.csv"],
        ["driving_test.csv", "train.csv"],
        ["holdout.csv", "train.csv"],
        ["dev.csv", "train.csv"],
    ],
    ids=str,
)
def test_files_are_neither_merged_nor_dropped_on_a_hunch(read, names):
    with pytest.raises(fpray.JobError, match=r"data.split.* all"):
        read(named(*names))
    assert read({}, split="all") == names
    assert read({}, split="train") == ["train.csv"]


def test_a_column_that_one_file_lacks_matters_only_if_it_is_used(read):
    assert len(read({"1.csv": "a,b,note\n1,2,x\n", "2.csv": "B,A\n4,3\n"}, table)) == 2
    with pytest.raises(fpray.JobError, match=r"3.csv lacks the column `b`"):
        read({"3.csv": "a\n5\n"}, table)


def test_a_limit_stops_the_reading_of_prompts(read):
    assert read({"a.jsonl": '{"prompt": "a"}\n{"prompt": "b"}\nnot JSON'}, limit=2) == ["a", "b"]


def test_half_of_a_pair_is_explained_only_on_request(read):
    with pytest.raises(fpray.JobError, match=r"`question` and `sentence` may be a pair.*\{text: sentence\}"):
        read({"a.csv": "question,sentence\nWho?,Me.\n"}, open_texts)
    assert read({}, open_texts, columns={"text": "sentence"}) == ["Me."]


def test_a_row_of_totals_is_named(read):
    rows = "1.5,2\n2.25,3\n4,7\n"
    with pytest.raises(fpray.JobError, match="input 3 holds the totals"):
        read({"a.csv": f"a,b\n{rows}7.75,12\n"}, table)
    with pytest.raises(fpray.JobError, match="input 0 holds the totals"):
        read({"a.csv": f"a,b\n7.75,\n{rows}"}, table)
    assert len(read({"a.csv": f"a,b\n{rows}7.75,5\n"}, table)) == 4
    assert len(read({"a.csv": "a,b\n0,0\n0,1\n1,0\n1,1\n"}, table)) == 4
