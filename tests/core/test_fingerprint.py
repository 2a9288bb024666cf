"""A model's fingerprint is part of experiments' ids, and so must stay what release 0.2.0 made it."""

import torch
from torch import nn

from fpray.core.fingerprint import fingerprint


def test_a_parameter_a_buffer_and_an_attribute_are_hashed_as_they_were_released():
    net = nn.Module()
    net.scale = nn.Parameter(torch.tensor([1.0, 2.0]))
    net.register_buffer("shift", torch.tensor([3]))
    net.options = {"sizes": (4, 5.5), "name": "six", "activation": len}
    assert fingerprint(net, "code") == "450227fa5a40efa0b7f1d44928ebfec7dffc892e866d5c8b56d63fb8822f1628", (
        "If fpray's fingerprint is unchanged, then torch has renamed or moved where a module keeps its tensors."
    )
