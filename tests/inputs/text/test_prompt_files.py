"""Files of prompts, as editors and spreadsheets write them."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fpray
from fpray.inputs.settings import Data
from fpray.inputs.text.prompts import open_prompts

EXPECTED = [("Bond, agent?", "007"), ('Say "NA"\nnow', "NA"), ("1/2=", "0.50")]
FILES = {
    "plain.csv": 'prompt,answer\n"Bond, agent?",007\n"Say ""NA""\nnow",NA\n1/2=,0.50\n',
    "excel.csv": '\ufeffPrompt;Answer\r\nBond, agent?;007\r\n;\r\n"Say ""NA""\nnow";NA\r\n1/2=;0.50\r\n\r\n',
    "tabs.tsv": 'answer\tprompt\n007\tBond, agent?\nNA\t"Say ""NA""\nnow"\n0.50\t1/2=',
    "lines.jsonl": "\n".join(json.dumps({"prompt": p, "answer": a}) for p, a in EXPECTED).replace('"0.50"', "0.50"),
}


@pytest.mark.parametrize("name", [*FILES, "table.parquet"])
def test_prompts_and_answers_stay_text(tmp_path, name):
    pq.write_table(pa.table(list(zip(*EXPECTED, strict=True)), ["prompt", "answer"]), tmp_path / "table.parquet")
    for file, text in FILES.items():
        (tmp_path / file).write_bytes(text.encode())
    source = open_prompts(Data(source=name), tmp_path)
    assert [(row.input, row.columns["answer"]) for row in source.scan(range(len(source)))] == EXPECTED


def test_plain_lines_keep_their_spaces_and_their_positions(tmp_path):
    (tmp_path / "a.txt").write_bytes(b"one, two \r\n\r\n three\r\n")
    assert [row.input for row in open_prompts(Data(source="a.txt"), tmp_path).read([0, 1, 2])] == [
        "one, two ",
        "",
        " three",
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"prompt,answer\nOne, two,3\n", "line 2 has 3 cells"),
        (b'prompt,answer\n"open,3\nnext,4\n', "unclosed quote"),
        (b"question,answer\na,b\n", "no `prompt` column"),
        ("prompt\ncafé\n".encode("cp1252"), "not UTF-8"),
    ],
)
def test_an_ambiguous_table_is_refused(tmp_path, content, cause):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(fpray.JobError, match=cause):
        open_prompts(Data(source="a.csv"), tmp_path)
