"""A table's file, as people save it, gives the rows that they meant, or is refused with the cell at fault."""

import re

import pytest

import fpray
from fpray.inputs.settings import Data
from fpray.inputs.table.source import Expected, open_table

CLEAN = "mass,colour,label\n1.5,red,a\n2250,,b\n,blue,a\n"


def read(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    table = open_table(Data(source="t.csv"), tmp_path, Expected(("mass", "colour")))
    return [(table.layout.record(row.input), row.columns) for row in table.read(range(len(table)))]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("1.5", '"1,5"'),
        CLEAN.replace("mass,colour,label", "Mass, COLOUR ,Label").replace(",,", ",NA,"),
        CLEAN.replace("\n", "\n,,\n\n"),
        "Field notes, 2024\n\n" + CLEAN,
        "Field notes;;\n" + CLEAN.replace(",", ";"),
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_files_rows(tmp_path, text):
    rows = [(1.5, "red", 0), (2250, None, 1), (None, "blue", 0)]
    expected = [({"mass": mass, "colour": colour}, {"label": label}) for mass, colour, label in rows]
    assert read(tmp_path, text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("2250", '"2,250"'), "`2,250`, in the column `mass` of input 1, may have decimals or thousands"),
        ("mass;colour\n1,5;red\n2.250;red\n", "`2.250`"),
        (CLEAN + "3 kg,red,a\n", "input 3 has `3 kg`"),
        ("1.5,2\n3,4\n", "first line is all numbers"),
        (CLEAN + "3,5,red,a\n", "line 5 has 4 cells"),
    ],
)
def test_an_ambiguous_file_is_refused_with_the_cell(tmp_path, text, message):
    with pytest.raises(fpray.JobError, match=re.escape(message)):
        read(tmp_path, text)
