"""SQL numbers an image's patches as the recursion does, where they don't divide the image too."""

from itertools import product

import numpy as np
import pytest
from support import job, records

import fpray
from fpray.inputs.image.patches import patch_numbers

NETS = """
import torch
from torch import nn

def build():
    layer = nn.Linear(15, 2)
    weights = [1., 1, -1, -1, 1,
               1., -1, -1, 1, 1,
               -1., -1, 3, -1, -1]
    layer.weight.data = torch.tensor([weights, [0.] * 15])
    layer.bias.data = torch.tensor([0., -100])
    return nn.Sequential(nn.Flatten(), layer)
"""


@pytest.fixture(scope="module")
def run(ray_cluster, tmp_path_factory):
    """One white image of 3 x 5 under a linear model, by pixels and by patches of 2 x 2."""
    folder = tmp_path_factory.mktemp("patches")
    (folder / "nets.py").write_text(NETS)
    np.savez(folder / "white.npz", image=np.ones((1, 1, 3, 5), np.float32))
    model = {"source": f"{folder}/nets.py:build", "input_shape": [1, 3, 5]}
    cases = [{"explainer.features": "pixels"}, {"explainer.features": "patches", "explainer.patch_size": 2}]
    return fpray.run(job(1, folder / "white.npz", model=model, cases=cases), folder / "run", workers=1)


def in_sql(run, height, width, side):
    ((numbers,),) = run.sql("SELECT patch_numbers(?, ?, ?)", [height, width, side]).fetchall()
    return np.reshape(numbers, (height, width)).tolist()


def test_the_macro_numbers_patches_as_python_does(run):
    assert in_sql(run, 3, 5, 2) == [[0, 0, 1, 1, 2], [0, 0, 1, 1, 2], [3, 3, 4, 4, 5]]
    for sizes in product([1, 4, 7], [1, 5, 6, 9], [1, 2, 3, 8]):
        assert in_sql(run, *sizes) == patch_numbers(*sizes).tolist(), sizes


def test_compare_overlaps_ragged_patches_with_pixels(run):
    # Seven pixels have a positive weight. Patches 0, 2 and 4 have a positive sum: they cover eight, and six of those.
    sizes = run.sql("SELECT final_size FROM traces JOIN experiments USING (experiment) ORDER BY position")
    assert sizes.fetchall() == [(7,), (3,)]
    (row,) = records(run, "compare")
    assert (row["both_fixed"], row["overlap"]) == (1, pytest.approx(6 / (7 + 8 - 6)))
