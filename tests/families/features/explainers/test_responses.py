"""What LIME remembers of the model's responses changes no mask."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support import first_system
from torch import nn


class Counting(nn.Linear):
    rows_seen = 0

    def forward(self, x):
        Counting.rows_seen += len(x)
        return super().forward(x.flatten(1))


@pytest.mark.parametrize(("n_classes", "is_asked_again"), [(10, False), (101, True)])
def test_another_target_gets_the_masks_of_a_fresh_start(n_classes, is_asked_again):
    torch.manual_seed(0)
    explainer = {"name": "lime", "samples": 50, "patch_size": 2}
    system = first_system(Counting(64, n_classes), torch.rand(3, 1, 8, 8), explainer, range(3))
    rows, starts = [0, 1, 2], system.first_masks()
    own_masks = system.step(rows, starts)
    others = (system.target + 1) % n_classes

    Counting.rows_seen = 0
    found = system.only(rows).aimed_at(others).step(rows, starts)
    assert (Counting.rows_seen > 0) == is_asked_again
    assert np.array_equal(found, replace(system, target=others).step(rows, starts))
    assert not np.array_equal(found, own_masks)
