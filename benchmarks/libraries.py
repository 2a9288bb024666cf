"""The recursion as one would write it on lime, shap and captum: fpray's contenders in `speed.py`.

Each takes the network and images, and gives every image's last mask. They draw the samples that fpray draws.
"""

import io
from contextlib import redirect_stderr

import numpy as np
import torch
from captum.attr import LRP
from lime.lime_image import LimeImageExplainer
from shap import GradientExplainer
from torch import nn


class Plain(nn.Module):
    """The network without `nn.Flatten`, which captum rejects."""

    def __init__(self, net):
        super().__init__()
        self.features, self.head = net.features[:-1], net.head

    def forward(self, x):
        return self.head(self.features(x).flatten(1))


class OneClass(nn.Module):
    def __init__(self, net, target):
        super().__init__()
        self.net, self.target = net, target

    def forward(self, x):
        return self.net(x)[:, self.target, None]


def recursion(net, x, positive):
    """`positive` says which pixels of some of the images speak for their classes. Every step is classified."""
    x = x.clone()
    running = torch.arange(len(x))
    with torch.no_grad():
        target = net(x).argmax(1)
    while len(running):
        following = x[running] * positive(x[running], target[running])
        changed = (following != x[running]).flatten(1).any(1)
        x[running] = following
        running = running[changed]
        with torch.no_grad():
            net(x[running]).argmax(1)
    return (x != 0).any(1)


def one_by_one(net, x, positive):
    return torch.cat([recursion(net, x[i, None], positive(i)) for i in range(len(x))])


def lime(net, x, seeds, background, best):
    """At its best it gets batches of 100, where it makes 10, and selects no features."""
    rows, columns = (np.arange(n) // 4 for n in x.shape[2:])
    patches = rows[:, None] * (columns[-1] + 1) + columns

    @torch.no_grad()
    def classify(images):
        batch = torch.from_numpy(images).permute(0, 3, 1, 2)
        return net(batch if best else batch.contiguous()).double().softmax(1).numpy()

    def explain(image, target, seed):
        options = {"top_labels": None, "hide_color": 0, "segmentation_fn": lambda _: patches}
        explainer = LimeImageExplainer(feature_selection="none" if best else "auto", random_state=seed)
        pixels = image.permute(1, 2, 0).numpy()
        with redirect_stderr(io.StringIO()):
            explanation = explainer.explain_instance(
                pixels, classify, [target], random_seed=0, batch_size=100 if best else 10, **options
            )
        kept = [patch for patch, weight in explanation.local_exp[target] if weight > 0]
        return torch.from_numpy(np.isin(patches, kept))

    return one_by_one(net, x, lambda i: lambda state, target: explain(state[0], int(target), seeds[i]))


def shap(net, x, seeds, background, best):
    """As it comes it explains every class. At its best it gets a network of one, and 100 samples at a time."""
    whole = None if best else GradientExplainer(net, background)

    def positive(i):
        explainer = whole

        def explain(state, target):
            nonlocal explainer
            if explainer is None:
                explainer = GradientExplainer(OneClass(net, int(target)), background, batch_size=100)
            values = explainer.shap_values(state, rseed=seeds[i])
            return torch.from_numpy(values[..., 0 if best else int(target)]).sum(1, keepdim=True) > 0

        return explain

    return one_by_one(net, x, positive)


def lrp(net, x, seeds, background, best):
    """At its best it gets 64 images at a time."""
    net = Plain(net)

    def positive(state, target):
        return LRP(net).attribute(state.requires_grad_(), target).sum(1, keepdim=True) > 0

    return torch.cat([recursion(net, batch, positive) for batch in x.split(64 if best else 1)])
