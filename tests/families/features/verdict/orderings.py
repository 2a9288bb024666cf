"""Explainers whose order of the features is known."""

import torch
from captum.attr import InputXGradient


def input_times_gradient(model, x, target):
    return InputXGradient(model).attribute(x.requires_grad_(), target)


def no_opinion(model, x, target):
    return torch.ones_like(x)


def last_first(model, x, target, mask):
    return torch.arange(mask.shape[1]) + 1.0
