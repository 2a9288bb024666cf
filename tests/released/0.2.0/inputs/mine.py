"""A model of the flowers, and a property, as a user would write them."""

import torch


def flowers():
    net = torch.nn.Linear(3, 2)
    net.weight.data = torch.tensor([[1.0, -0.5, 0.0], [-1.0, 0.5, 0.25]])
    net.bias.data = torch.tensor([-2.0, 2.0])
    return net


def sparse(step, first):
    return step["step"] < 2 or step["kept_share"] < 0.75
