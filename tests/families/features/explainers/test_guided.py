"""Guided methods, however a network writes its ReLUs."""

import pytest
import torch
from captum import attr
from support import assert_close, first_system, scores
from tiny_nets import RELUS, Cnn, cnn_for_captum, noise
from torch import nn

import fpray

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
GUIDED = ["GuidedBackprop", "Deconvolution", "GuidedGradCam"]


@pytest.mark.parametrize("way", RELUS)
@pytest.mark.parametrize("method", GUIDED)
def test_they_give_what_captum_gives_on_modules(method, way):
    modules = cnn_for_captum()
    layers = [modules[7]] if method == "GuidedGradCam" else []
    expected = getattr(attr, method)(modules, *layers).attribute(noise(), torch.arange(3)).sum(1).flatten(1)
    found = scores(Cnn(RELUS[way]()), noise(), {"name": method}, thin=False)
    assert expected.any()
    torch.testing.assert_close(found.float(), expected.detach(), rtol=1e-3, atol=1e-9)


class Skipping(nn.Module):
    """Class 0's logit is 3 relu(x) - x in the first column, and -3 relu(x) - x in the second."""

    def __init__(self):
        super().__init__()
        self.relu = nn.ReLU()

    def forward(self, x):
        logit = (self.relu(x) * torch.tensor([3.0, -3.0]) - x).sum((1, 2, 3))
        return torch.stack([logit, 0 * logit], 1)


def test_a_skip_connection_is_not_rectified():
    found = scores(Skipping(), torch.ones(1, 1, 1, 2), {"name": "GuidedBackprop"}, thin=False)
    assert_close(found, torch.tensor([[3.0 - 1, 0 - 1]]))


@pytest.mark.parametrize(
    ("activation", "cause"),
    [
        (nn.GELU(), "uses `gelu`"),
        (nn.Sequential(nn.ReLU(), nn.Hardswish()), "uses `hardswish`"),
        (nn.Identity(), "has none"),
        (lambda x: x.clamp(min=0), "makes one from `clamp`"),
        (lambda x: x * (x > 0), "makes one from `mul`"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("method", GUIDED)
def test_a_network_on_which_they_would_be_plain_gradients_is_refused(method, activation, cause):
    with pytest.raises(fpray.JobError, match=f"{method} is defined for networks of ReLUs, and this model {cause}"):
        fpray.trace(Cnn(activation), noise(), method)


class Unassigned(nn.Module):
    def __init__(self):
        super().__init__()
        self.relu = nn.ReLU(inplace=True)

    def forward(self, x):
        self.relu(x)
        return x


def test_a_module_whose_result_is_not_used_is_refused():
    with pytest.raises(fpray.JobError, match=r"x = self\.relu\(x\)"):
        fpray.trace(Cnn(Unassigned()), noise(), "GuidedBackprop")


@pytest.mark.parametrize("method", GUIDED)
def test_the_settings_and_so_the_id_tell_where_captum_alone_is_wrong(method):
    for way, corrected in [("shared module", None), ("shared module in place", None), ("function", True)]:
        assert first_system(Cnn(RELUS[way]()), noise(), method, [0]).explainer.settings.corrected is corrected
