"""Explainers whose choice owes nothing to the model. Each takes an image, a text's embeddings or a table's row."""

import numpy as np
import torch


def all_but_one(model, x, target):
    """Drops the last pixel, word or column."""
    scores = torch.ones_like(x)
    scores.flatten(2)[..., -1] = -1
    return scores


def centre(model, x, target):
    """Keeps the middle half of each axis."""
    scores = -torch.ones_like(x)
    middle = [slice(size // 4, size - size // 4) for size in x.shape[2:]]
    scores[..., *middle] = 1
    return scores


def bright(model, x, target):
    """Keeps what is large in the mean of the channels."""
    return x.mean(1, keepdim=True) - 0.5


def blue(model, x, target):
    """Keeps what is large in the last channel. By luck, that takes in half of the planted patches."""
    return x[:, -1:] - 0.5


def confident(model, x, target):
    """Like `blue`, times the model's confidence. It calls the model, and its masks change when that does."""
    return x[:, -1:] * model(x).softmax(1)[0, target] - 0.5


def edges(model, x, target):
    """Keeps what differs much from a neighbour in the last channel."""
    values = x[:, -1:]
    to_the_left = (values - values.roll(1, -1)).abs()
    to_the_right = (values - values.roll(-1, -1)).abs()
    return torch.maximum(to_the_left, to_the_right) - 0.5


def flickering(model, x, target):
    """Like `blue`, with noise that no seed controls. Its masks change at each call, as if it saw the model change."""
    noise = np.random.default_rng().normal(scale=0.1, size=x[:, -1:].shape)
    return blue(model, x, target) + torch.from_numpy(noise)
