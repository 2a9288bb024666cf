"""Files that could be misread give the rows that were meant, or a refusal whose advice works."""

import pandas as pd
import pytest

import fpray
from fpray.inputs.settings import Data, DataWithBackground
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
        ("a.csv", "# made by x, y\nprompt,answer\nhello,1\n", ["hello"]),
        ("a.csv", "Quiz, 2024, v2\nprompt,answer,category\nhello,1,x\n", ["hello"]),
        ("a.csv", "prompt,\nfirst,\nsecond,fix this\n", ["first", "second"]),
        ("a.json", '\ufeff [ {"prompt": 0.50, "x": NaN} , {"prompt": "]"}\n]\n', ["0.50", "]"]),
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
        ("a.csv", 'prompt,answer\n"Say \\"hi\\" now",1\n\\frac,2\n', "stray or unclosed quote"),
        ("a.txt", "id,prompt,answer\n1,a,b\n", "looks like a table"),
        ("a.json", '[{"prompt": "a"}]\n[{"prompt": "b"}]', "more after its JSON array"),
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
        (["TrainReviews.csv", "TestReviews.csv"], ["TestReviews.csv"]),
        (["xtrain.csv", "xtest.csv"], ["xtest.csv"]),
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


@pytest.mark.parametrize("names", [["dev.csv", "val.csv"], ["test_car3.csv", "train_bus2.csv"]], ids=str)
def test_names_that_only_resemble_a_set_of_splits(read, names):
    with pytest.raises(fpray.JobError, match="may be different splits"):
        read(named(*names))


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


ROWS = "1.5,2\n2.25,3\n4,7\n1,1\n2,2\n3,1\n"
TOTALS = "13.75,16\n"


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (ROWS + TOTALS, "input 6 holds the totals"),
        (TOTALS + ROWS, "input 0 holds the totals"),
        (ROWS + TOTALS + ROWS + TOTALS, "input 6 holds the totals"),
        (ROWS + TOTALS + "2.29,2.67\n", "input 6 holds the totals"),
        (ROWS + "NA,\n", "input 6, has none of the model's columns"),
    ],
)
def test_a_row_at_the_margin_is_named(read, rows, cause):
    with pytest.raises(fpray.JobError, match=cause):
        read({"a.csv": f"a,b\n{rows}"}, table)


@pytest.mark.parametrize("rows", [ROWS + "13.75,5\n", "0,0\n0,1\n1,0\n1,1\n", "1,x\n0,x\n2,x\n1,x\n4,x\n"])
def test_a_sum_by_chance_is_an_input(read, rows):
    assert len(read({"a.csv": f"a,b\n{rows}"}, table)) == rows.count("\n")


def test_a_model_without_names_gets_no_columns_in_a_doubtful_order(read):
    files = {"a.jsonl": '{"a": 9, "c": 1}\n{"a": 1, "b": 9, "c": 2}'}
    with pytest.raises(fpray.JobError, match=r"model\.columns.*different orders"):
        read(files, lambda data, folder: open_table(data, folder, Expected()))
    assert read({}, table)[1].tolist() == [1, 9]


def test_a_copy_is_not_read_twice_and_a_description_not_at_all(read):
    assert read({"a.csv": "prompt\na\n", "datapackage.json": "{}", "~$a.xlsx": ""}) == ["a"]
    with pytest.raises(fpray.JobError, match="may be a copy"):
        read({"a.csv.gz": ""})


def test_formulas_without_values_matter_only_if_they_are_used(read, tmp_path):
    pd.DataFrame({"prompt": ["a"], "a": [1], "b": ["=B2*2"]}).to_excel(tmp_path / "a.xlsx", index=False)
    assert read({}) == ["a"]
    with pytest.raises(fpray.JobError, match="formulas of `b` have no values"):
        read({}, table)


def test_an_encoding_may_be_for_just_one_of_the_data_and_its_background(tmp_path):
    frame = pd.DataFrame({"a": [1, 2], "b": ["é", "e"]})
    frame.to_csv(tmp_path / "a.csv", index=False, encoding="utf-16")
    frame.to_parquet(tmp_path / "a.parquet")
    for source, background in [("a.csv", "a.parquet"), ("a.parquet", "a.csv")]:
        data = DataWithBackground(source=source, background=background, encoding="utf-16")
        assert open_table(data, tmp_path, Expected(), data.of_background).layout.texts == (None, ("e", "é"))
