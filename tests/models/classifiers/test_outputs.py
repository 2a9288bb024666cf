"""A network that gives probabilities is explained by its logits."""

import numpy as np
import pytest
from support import demo_net, images
from torch import nn

import fpray


class Ensemble(nn.Sequential):
    def forward(self, x):
        return (self[0](x).softmax(1) + self[0](x.flip(3)).softmax(1)) / 2


@pytest.mark.parametrize("end", [nn.Softmax(1), nn.LogSoftmax(1)], ids=str)
def test_a_model_that_ends_in_a_softmax_gives_the_traces_of_its_logits(end):
    plain, ended = (fpray.trace(net, images(3), "lrp").steps for net in (demo_net(), nn.Sequential(demo_net(), end)))
    assert ended["mask"].equals(plain["mask"])
    np.testing.assert_allclose(ended["confidence"], plain["confidence"], atol=1e-5)


def test_an_ensembles_probabilities_stay_its_confidence():
    net, x = Ensemble(demo_net()), images(1)
    assert fpray.trace(net, x, "random").steps["confidence"][0].as_py() == pytest.approx(net(x).max().item(), abs=1e-5)
