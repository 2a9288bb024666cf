"""The report's mean fixed points and mean curves, where the masks are known beforehand."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from support import demo_net, images, records

import fpray
from fpray.families.features.pictures import overview

ORDERINGS = Path(__file__).with_name("orderings.py")
BLACK, ORANGE, WHITE = (0, 0, 0), (213, 94, 0), (255, 255, 255)


def traced(model, inputs, explainer, **verdict):
    return fpray.trace(model, inputs, explainer, controls=[], verdict={"sample": "all", "donors": 2} | verdict)


def figures(results, title):
    views = results._views
    return [figure for figure in overview(views, views.experiments) if figure.title.startswith(title)]


def shown(results):
    """What each class's mean fixed point is drawn as, by its label."""
    (figure,) = figures(results, "Mean fixed points")
    return {strip.label: strip.frames[0].content for strip in figure.content.rows}


def pixels_of(png):
    return np.asarray(Image.open(io.BytesIO(png)))


def by_first_row(n_classes, height, width):
    """Its class is the column in which the first row is brightest."""
    net = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(height * width, n_classes, bias=False))
    net[1].weight.data = torch.eye(n_classes, height * width)
    return net


@pytest.mark.parametrize("side", [1, 4])
def test_a_heat_map_is_its_classs_mean_mask(side):
    x = torch.zeros(3, 1, 8, 12)
    x[:2, :, :4, :4] = 1
    x[0, :, 4:, 8:] = 1
    x[2, :, :4, 4:8] = 1
    explainer = {"name": f"{ORDERINGS}:no_opinion"} | ({"patch_size": side} if side > 1 else {})
    drawn = shown(traced(by_first_row(5, 8, 12), x, explainer))
    assert list(drawn) == ["all classes\n3 inputs", "class 0\n2 inputs", "class 4\n1 input"]

    expected = np.full((8, 12, 3), BLACK)
    expected[:4, :4] = WHITE
    expected[4:, 8:] = ORANGE
    np.testing.assert_allclose(pixels_of(drawn["class 0\n2 inputs"]), expected, atol=3)
    expected[:] = BLACK
    expected[:4, 4:8] = WHITE
    np.testing.assert_array_equal(pixels_of(drawn["class 4\n1 input"]), expected)


def test_superpixels_are_averaged_by_pixel_over_the_sample_alone():
    results = traced(demo_net(), images(8), {"name": "lrp", "features": "superpixels"}, sample=5)
    finals = records(
        results,
        "SELECT mask, segments FROM traces JOIN steps USING (input_id) SEMI JOIN lifts USING (input_id) "
        "WHERE step = n_steps",
    )
    expected = np.mean([np.array(final["mask"])[final["segments"]] for final in finals], axis=0)
    (figure,) = figures(results, "Mean fixed points")
    np.testing.assert_allclose(records(results, figure.sql)[0]["kept"], expected)
    is_white = (pixels_of(shown(results)["all classes\n5 inputs"]) == WHITE).all(2)
    np.testing.assert_array_equal(is_white.flatten(), expected == 1)


def test_many_classes_and_large_images_are_bounded():
    x = torch.zeros(23, 1, 2, 256)
    x[range(23), 0, 0, [*range(22), 21]] = 1
    results = traced(by_first_row(22, 2, 256), x, f"{ORDERINGS}:no_opinion")
    drawn = shown(results)
    assert len(drawn) == 21
    assert pixels_of(drawn["class 21\n2 inputs"]).shape == (1, 128, 3)
    assert "20 commonest of 22 classes" in figures(results, "Mean fixed points")[0].note


def test_a_table_lists_its_most_kept_columns():
    """Every median is 0, so a row keeps just its ones."""
    table = pd.DataFrame({"cause": [1.0] * 4 + [0.0] * 6, "other": [1.0, 0, 0, 0, 1, 1, 1, 0, 0, 0]})
    model = LogisticRegression(C=100).fit(table, table["cause"].astype(int))
    drawn = shown(traced(model, table, {"name": f"{ORDERINGS}:no_opinion", "baseline": "median"}))
    texts = {label: "".join(text for text, _ in pieces) for label, pieces in drawn.items()}
    assert texts["class 1\n4 inputs"] == "cause (100%), other (25%)"
    assert texts["class 0\n6 inputs"] == "other (50%)"


def test_without_a_verdict_there_is_no_picture():
    results = traced(demo_net(), images(2), "lrp", sample=0, donors=None)
    assert figures(results, "Mean fixed points") + figures(results, "Deletion") == []


def test_the_page_charts_the_mean_curves():
    results = traced(demo_net(), images(3), "lrp", curves=True)
    (figure,) = figures(results, "Deletion and insertion curves")
    deletion, insertion = (panel.series[0] for panel in figure.content.panels)
    with torch.no_grad():
        confidence = float(demo_net()(images(3)).softmax(1).amax(1).mean())
    assert (deletion.x[0], insertion.x[-1]) == (0, 100)
    assert (deletion.y[0], insertion.y[-1]) == pytest.approx((confidence, confidence), abs=1e-5)
    assert "Deletion and insertion curves" in results.html()
