"""The tokens of one text are alike, so no interval may take them for independent."""

import numpy as np
import pytest
import torch
from language import Linear, tiny, tokenizer
from scipy import stats
from support import records

import fpray
from fpray.report import overview
from fpray.report.headline import finding
from fpray.results import Results

LETTERS = "abcdefghijklmnopqrst"
INTERVAL_SUFFIXES = ("_low", "_high", "_margin")


def two_saes_on(texts, **settings):
    """Without attention, the model gives every copy of a letter the same trace."""
    net = tiny()
    for block in net.model.layers:
        block.self_attn.o_proj.weight.data.zero_()
    explainer = {"hookpoint": "layers.1", "position": "all", "min_explained_variance": "any"}
    runs = []
    for n_kept in (24, 14):
        sae = Linear(torch.diag(torch.tensor([1.0] * n_kept + [0.0] * (32 - n_kept))))
        traced = fpray.trace((net, tokenizer(), sae), texts, explainer, kind="sae", evaluation={"texts": 0}, **settings)
        runs.append(traced._runs[0]._replace(title=f"keeps {n_kept}"))
    return Results(*runs)


@pytest.fixture(scope="module")
def once_and_often():
    """A text's first token is a sink, so two letters make one input."""
    return [two_saes_on([letter * copies for letter in LETTERS], controls=[]) for copies in (2, 30)]


def intervals(rows):
    return [cell for row in rows for name, cell in row.items() if name.endswith(INTERVAL_SUFFIXES) and cell is not None]


def test_copies_of_a_token_leave_the_rates_as_they_are(once_and_often):
    once, often = (records(results, "summary")[0] for results in once_and_often)
    assert 0 < once["preserved"] == often["preserved"] < 1


@pytest.mark.parametrize("query", ["summary", "compare", "by-class", "divergence"])
def test_copies_of_a_token_within_its_text_narrow_no_interval(once_and_often, query):
    once, often = (intervals(records(results, query)) for results in once_and_often)
    assert once and often == pytest.approx(once)


def test_nor_do_they_narrow_a_charts_band_or_a_missing_classs_bound(once_and_often):
    def bands(results):
        (chart,) = (one for one in overview.figures(results._views) if one.title == "The properties still hold")
        return intervals(records(results, chart.sql))

    def bounds(results):
        return [row["at_most"] for row in records(results, "missing-classes")]

    once, often = once_and_often
    assert bands(once) and bands(often) == pytest.approx(bands(once))
    assert bounds(once) and bounds(often) == pytest.approx(bounds(once))


def test_the_headline_counts_only_the_tokens_that_were_traced(once_and_often):
    assert " of 580 inputs" in finding(once_and_often[1]._views)


def design_effect(values, texts):
    """The cluster-robust variance of the mean, over that for independent values."""
    residuals = np.array([(values[texts == text] - values.mean()).sum() for text in set(texts)])
    robust = len(residuals) / (len(residuals) - 1) * (residuals**2).sum() / len(values) ** 2
    return robust / (values.var() / len(values))


def wilson_by_texts(rows):
    flags, texts = np.array(rows, float).T
    factor = design_effect(flags, texts)
    assert factor > 1.5
    n, share, z = len(flags) / factor, flags.mean(), stats.norm.ppf(0.975)
    half = z * np.sqrt(share * (1 - share) / n + z**2 / (4 * n**2))
    return [(share + z**2 / (2 * n) + side * half) / (1 + z**2 / n) for side in (-1, 1)]


def test_uneven_texts_against_the_cluster_robust_variance():
    texts = [letter * (3 + number % 12) + "x" for number, letter in enumerate(LETTERS)]
    results = two_saes_on(texts)
    of_the_second = "experiment LIKE '2:%' AND traces.n_steps IS NOT NULL"

    def rows(flag, tables):
        query = f"SELECT {flag}, traces.text_row FROM {tables} WHERE {of_the_second} AND ({flag}) IS NOT NULL"
        return results.sql(query).fetchall()

    summary, control = records(results, "summary")[1], records(results, "controls")[1]
    assert [summary["certified_low"], summary["certified_high"]] == pytest.approx(
        wilson_by_texts(rows("certified", "traces"))
    )
    of_noise = wilson_by_texts(rows("controls.preserved", "controls JOIN traces USING (experiment, input_id)"))
    assert [summary["noise_low"], summary["noise_high"]] == pytest.approx(of_noise)
    assert [control["met_low"], control["met_high"]] == pytest.approx(of_noise)


def test_table2_is_by_texts():
    """A random model answers nothing, so the first five texts' answers are marked as right."""
    results = two_saes_on([letter * 12 for letter in LETTERS], controls=[])
    results.connection.execute("CREATE TEMP TABLE stored_steps AS FROM steps")
    marked = "SELECT * REPLACE (if(input_id < 60, 1, 2) AS answer_rank) FROM stored_steps"
    results.connection.execute(f"CREATE OR REPLACE TEMP VIEW steps AS {marked}")
    base = records(results, "table2")[0]
    expected = wilson_by_texts([(text < 5, text) for text in range(20) for _ in range(10)])
    assert [base["correct"], base["correct_low"], base["correct_high"]] == pytest.approx([0.25, *expected])
