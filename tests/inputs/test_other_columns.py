"""Each reader passes on the columns that play no role, after its own, and never in the place of one of them."""

import pyarrow as pa
import pyarrow.parquet as pq

from fpray.inputs.image.source import open_images
from fpray.inputs.settings import Data
from fpray.inputs.table.source import Expected, open_table
from fpray.inputs.text.prompts import open_prompts
from fpray.inputs.text.source import open_texts


def first_columns(source):
    """As a list, since their order is hashed into experiments' ids."""
    (row,) = source.read([0])
    assert list(source.columns) == list(row.columns)
    return list(row.columns.items())


def test_a_label_that_is_not_the_jobs_is_renamed_and_parquet_keeps_its_types(tmp_path):
    table = pa.table({"weight": [1.5], "label": [7], "image": [b"x"], "text": ["hello"], "fine": [3]})
    pq.write_table(table, tmp_path / "a.parquet")
    data = Data(source="a.parquet", columns={"label": "fine"})
    label, weight, data_label = ("label", 3), ("weight", 1.5), ("data_label", 7)
    image, text = ("image", b"x"), ("text", "hello")
    assert first_columns(open_images(data, tmp_path)) == [label, weight, data_label, text]
    assert first_columns(open_texts(data, tmp_path)) == [label, weight, data_label, image]
    assert first_columns(open_table(data, tmp_path, Expected(["weight"]))) == [label, data_label, image, text]


def test_prompts_from_json_lines_keep_their_other_columns_as_written(tmp_path):
    line = '{"price": 1.50, "prompt": "old", "question": "Why?", "label": true, "Answers": " So. ", "tags": ["é"]}'
    (tmp_path / "a.jsonl").write_text(line, encoding="utf-8")
    prompts = open_prompts(Data(source="a.jsonl", columns={"prompt": "question"}), tmp_path)
    assert prompts.read([0])[0].input == "Why?"
    assert first_columns(prompts) == [
        ("answer", "So."),
        ("category", None),
        ("price", "1.50"),
        ("data_prompt", "old"),
        ("data_label", "true"),
        ("tags", '["é"]'),
    ]
