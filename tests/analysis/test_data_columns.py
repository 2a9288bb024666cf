"""No name of a column of the user's data changes what a named query gives."""

import pyarrow as pa
import pytest
from support import ROOT, words_of_our_sql

import fpray
from fpray.analysis.connection import OpenedRun
from fpray.analysis.queries import named_queries
from fpray.inputs.text.prompts import held_prompts
from fpray.results import Results
from fpray.runner.tabulate import WITH_DATA_COLUMNS, names_for_data
from fpray.store.views import committed

RUNS = ROOT / "tests" / "released" / "0.2.0" / "runs"


def with_data_columns(run, words):
    tables = {name: rows.to_table() for name, rows in committed(run.folder, run.manifest, run.manifest.schemas).items()}
    source = held_prompts([], [])
    source.columns = dict.fromkeys(words, str)
    names = names_for_data(source, dict.fromkeys(tables["traces"].column_names)).values()
    for table in tables.keys() & WITH_DATA_COLUMNS:
        for name in names:
            tables[table] = tables[table].append_column(name, pa.repeat("x", len(tables[table])))
    run.manifest.schemas = {name: rows.schema for name, rows in tables.items()}
    return Results(OpenedRun.in_memory(run.manifest, tables))


def answers(results, kind):
    """Of the general queries, and of the family's own."""
    names = [name for name, file in named_queries().items() if {"analysis", kind} & set(file.parts)]
    return {name: results.sql(name).to_arrow_table().to_pylist() for name in names}


@pytest.mark.parametrize("name", ["audit", "images", "prototypes", "rationales", "rules", "sae"])
@pytest.mark.slow
def test_columns_that_are_named_for_each_word_of_our_sql(name):
    kind = fpray.open(RUNS / name).manifest.kind
    plain = with_data_columns(fpray.open(RUNS / name), [])
    crowded = with_data_columns(fpray.open(RUNS / name), words_of_our_sql())
    assert repr(answers(crowded, kind)) == repr(answers(plain, kind))
    assert "</html>" in crowded.html()
