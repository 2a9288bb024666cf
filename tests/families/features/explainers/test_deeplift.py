"""DeepLift against captum where that is right, and against the sum that it promises."""

import pytest
import torch
from captum import attr
from support import assert_close, first_system, scores
from tiny_nets import RELUS, Cnn, cnn_for_captum, noise
from torch import nn

import fpray

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
BLUR = {"baseline": "blur"}
"""A flat baseline would make ties in max pooling."""


def blurred():
    return first_system(cnn_for_captum(), noise(), {"name": "random"} | BLUR, range(3)).cut.baseline


@pytest.mark.parametrize("way", RELUS)
@pytest.mark.parametrize("method", ["DeepLift", "DeepLiftShap"])
def test_it_gives_what_captum_gives_where_no_two_hooks_meet(method, way):
    expected = attr.DeepLift(cnn_for_captum()).attribute(noise(), blurred(), torch.arange(3))
    found = scores(Cnn(RELUS[way]()), noise(), {"name": method} | BLUR, thin=False)
    assert_close(found, expected.detach().sum(1).flatten(1), 1e-3)


def test_at_a_layer_it_gives_what_captum_gives():
    modules = cnn_for_captum()
    at_layer = attr.LayerDeepLift(modules, modules[0]).attribute(noise(), blurred(), torch.arange(3))
    found = scores(Cnn(torch.relu), noise(), {"name": "LayerDeepLift", "layer": "first"} | BLUR, thin=False)
    assert_close(found, at_layer.detach().sum(1).flatten(1), 1e-3)


@pytest.mark.parametrize("baseline", ["zero", "blur"])
@pytest.mark.parametrize(
    ("activation", "pool"),
    [
        (nn.ReLU(), nn.MaxPool2d(2)),
        (nn.ReLU(), nn.MaxPool2d(3, stride=2, padding=1)),
        (nn.SiLU(inplace=True), lambda x: nn.functional.adaptive_max_pool2d(x, x.shape[-1] // 2)),
        (lambda x: x + torch.tanh(x), lambda x: torch.max_pool2d(x, 2)),
    ],
    ids=["plain", "overlapping windows", "adaptive", "skip connection"],
)
def test_its_scores_add_up_exactly(activation, pool, baseline):
    net, explainer = Cnn(activation, pool).double(), {"name": "DeepLift", "baseline": baseline}
    cut = first_system(net, noise(), explainer, range(3), dtype="float64").cut
    change = (net(cut.x) - net(cut.baseline)).diagonal().detach()
    torch.testing.assert_close(scores(net, noise(), explainer, thin=False, dtype="float64").sum(1), change)


def test_under_a_flat_baseline_a_fall_is_due_to_the_largest_pixel_and_not_the_first():
    net = nn.Sequential(nn.MaxPool2d(2), nn.Flatten(), nn.Linear(1, 2))
    net[2].weight.data = torch.tensor([[1.0], [0.0]])
    found = scores(net, torch.tensor([[[[0.1, 0.2], [0.4, 0.3]]]]), {"name": "DeepLift", "baseline": 1.0}, thin=False)
    assert found[0].tolist() == pytest.approx([0, 0, -0.6, 0])


@pytest.mark.parametrize("method", ["DeepLift", "LayerDeepLift"])
def test_an_operation_without_a_rule_is_refused(method):
    with pytest.raises(fpray.JobError, match="no rule for one of the model's operations"):
        fpray.trace(Cnn(lambda x: x * x), noise(), method)


def test_the_settings_and_so_the_id_tell_where_captum_alone_is_wrong():
    for pool, corrected in [(nn.AvgPool2d(2), None), (nn.MaxPool2d(2), True)]:
        assert first_system(Cnn(nn.ReLU(), pool), noise(), "DeepLift", [0]).explainer.settings.corrected is corrected
    with pytest.raises(fpray.JobError, match=r"explainer\.corrected: .* needs no correction"):
        fpray.trace(Cnn(nn.ReLU(), nn.AvgPool2d(2)), noise(), {"name": "DeepLift", "corrected": True})
