"""What is planted, and for each kind the explainer that points at exactly that."""

import torch

PATCH_SIDE = 4
COLOURS = torch.tensor([[0.999, 0, 0], [0, 0.999, 0], [0, 0, 0.999], [0.999, 0, 0.999]])
"""One for each class."""
N_CAUSES = 2
"""A table's causes are its first columns."""


def patch(model, x, target):
    """Looks for the patches' colours, which no pixel of a real image has exactly."""
    has_colour = (x[:, None] == COLOURS[:, :, None, None]).all(2).any(1)
    return has_colour.float() - 0.5


def trigger(model, x, target):
    """The first number of a token's embedding is 1 for a trigger, and 0 for any other."""
    return x[:, :1] - 0.5


def causes(model, x, target):
    scores = -torch.ones_like(x)
    scores[..., :N_CAUSES] = 1
    return scores
