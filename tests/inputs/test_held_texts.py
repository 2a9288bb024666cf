"""What `trace` takes as texts."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from tiny_nets import bert

import fpray
from fpray.inputs.held_texts import texts_in

TEXTS = ["a dull film", "great", "a film"]
PAIRS = [("a film", "dull"), ("a film", "great"), ("a", "film")]


@pytest.mark.parametrize(
    "held",
    [
        tuple(TEXTS),
        np.array(TEXTS),
        pd.Series(TEXTS, index=[7, 3, 5]),
        pd.Series(TEXTS, dtype="category"),
        pd.DataFrame(TEXTS),
        pd.DataFrame({"stars": [1, 5, 3], "review": TEXTS, "Label": ["bad", "good", "bad"]}),
        {"text": TEXTS},
        pa.table({"text": TEXTS}),
        pa.array(TEXTS),
    ],
    ids=lambda held: type(held).__name__,
)
def test_the_texts_are_read_and_not_their_columns_name(held):
    assert texts_in(held).texts == TEXTS


def test_a_gap_is_no_text():
    assert texts_in(pd.Series(["great", None], dtype="string")).texts == ["great", None]


@pytest.mark.parametrize(
    "held",
    [
        PAIRS,
        PAIRS[0],
        np.array(PAIRS),
        pd.Series(PAIRS),
        pd.DataFrame(PAIRS, columns=["question", "sentence"]),
        pd.DataFrame(PAIRS, columns=["text", "text"]),
        {"text": TEXTS, "text_pair": TEXTS},
        [{"text": first, "text_pair": second} for first, second in PAIRS],
    ],
    ids=lambda held: type(held).__name__,
)
def test_a_pair_of_sentences_is_refused(held):
    with pytest.raises(fpray.JobError, match="can't explain a pair of sentences"):
        texts_in(held)


def test_a_table_without_text_is_refused():
    with pytest.raises(fpray.JobError, match="no column has a string for each input: stars"):
        texts_in(pd.DataFrame({"stars": [1, 5]}))


@pytest.mark.parametrize(("labels", "expected"), [(None, [0, 1, None]), ([1, 0, 1], [1, 0, 1])])
def test_trace_explains_a_frames_texts_with_its_labels_unless_it_is_given_others(labels, expected):
    frame = pd.DataFrame({"review": TEXTS, "label": [0, 1, None]})
    traced = fpray.trace(bert(), frame, "random", labels=labels, controls=[])
    rows = traced.sql("SELECT text, label FROM traces ORDER BY input_id").fetchall()
    assert rows == list(zip(TEXTS, expected, strict=True))
