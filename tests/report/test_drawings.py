"""Where the parts of a figure go, and what they are called."""

import numpy as np

from fpray.families.picturing import class_name
from fpray.report.graphs import lay_out
from fpray.report.legends import short_names


def test_no_two_prototypes_are_drawn_in_one_place():
    for seed in range(20):
        successors = np.random.RandomState(seed).randint(40, size=40).tolist()
        centres = np.array(list(lay_out(successors).values()))
        assert len(centres) == 40
        gaps = abs(centres[:, None] - centres).max(2)
        np.fill_diagonal(gaps, np.inf)
        assert gaps.min() > 0.9


def test_names_that_differ_never_read_the_same():
    long = "fashion-mnist vgg16 lime samples={} keep=positive baseline=zero"
    assert short_names([long.format(1000), long.format(5000)]) == ["samples=1000", "samples=5000"]
    assert class_name({"classes": ["b, a", "b, c", "tabby, cat"]}, 0) == "b, a"
