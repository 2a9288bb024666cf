"""Published image classifiers, with their own preprocessing and class names: timm's, transformers', torchvision's."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from fpray.core.errors import JobError, describe
from fpray.inputs.image.medium import ImageMedium
from fpray.inputs.image.settings import Normalize
from fpray.models.classifiers.classifier import Classifier
from fpray.models.classifiers.images import adopt_images
from fpray.models.classifiers.settings import ImageModel


def from_timm(folder: Path, settings: ImageModel) -> Classifier:
    import timm
    from timm.data import ImageNetInfo, create_transform, infer_imagenet_subset, resolve_model_data_config

    if not (folder / "model.safetensors").is_file():
        raise JobError(f"model.source: {settings.source} has no model.safetensors, and fpray never unpickles.")
    try:
        net = timm.create_model(f"local-dir:{folder}", pretrained=True)
    except (RuntimeError, KeyError) as error:
        raise JobError(f"model.source: timm can't build {settings.source}: {describe(error)}") from error
    card, config = json.loads((folder / "config.json").read_bytes()), resolve_model_data_config(net)
    if not net.num_classes:
        raise JobError(f"model.source: {settings.source} has no head, so it gives features and not classes.")
    classes = card.get("label_names")
    # timm itself goes by the number of classes. A model tuned for 1,000 others must not get ImageNet's names.
    if (
        not classes
        and "in" in str(card.get("pretrained_cfg", {}).get("tag"))
        and (subset := infer_imagenet_subset(net))
    ):
        classes = ImageNetInfo(subset).label_descriptions(detailed=False)
    return _adopt(net, create_transform(**config), config["mean"], config["std"], classes, settings)


def from_torchvision(net: nn.Module, weights: Any, settings: ImageModel, code: str) -> Classifier:
    transform = weights.transforms()
    return _adopt(net, transform, transform.mean, transform.std, weights.meta["categories"], settings, code)


class Logits(nn.Module):
    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, x: Tensor) -> Tensor:
        return self.net(pixel_values=x).logits


def from_transformers(net: Any, processor: Any, classes: tuple[str, ...] | None, settings: ImageModel) -> Classifier:
    normalizes = getattr(processor, "do_normalize", False)
    mean, std = (processor.image_mean, processor.image_std) if normalizes else (0.0, 1.0)
    return _adopt(Logits(net), partial(_pixel_values, processor), mean, std, classes, settings)


def _pixel_values(processor: Any, picture: Image.Image) -> Tensor:
    return processor(picture, return_tensors="pt")["pixel_values"][0]


def _adopt(
    net: Any, transform: Any, mean: Any, std: Any, classes: Any, settings: ImageModel, code: str = ""
) -> Classifier:
    """`transform` is the publisher's, from a picture to what the network receives."""
    noise = np.random.RandomState(0).randint(0, 256, (300, 400, 3), np.uint8)
    shapes = {tuple(transform(Image.fromarray(pixels)).shape) for pixels in (noise, noise[:, :200])}
    if len(shapes) > 1:
        raise JobError(
            "model.source: its preprocessing gives images of different sizes. Wrap it in `file.py:function`."
        )
    normalize = Normalize(mean=tuple(np.ravel(mean).tolist()), std=tuple(np.ravel(std).tolist()))
    plain = ImageMedium(shapes.pop(), normalize=normalize)
    for key, value in {"input_shape": plain.shape, "normalize": normalize, "fit": "own"}.items():
        if getattr(settings, key) not in (None, value):
            raise JobError(f"model.{key}: this model brings its own preprocessing. Leave this key out.")
    medium = replace(plain, preprocess=partial(_unnormalized, transform, plain))
    settings = replace(settings, classes=settings.classes or (classes and tuple(classes)))
    # The preprocessing decides results as the weights do. Its output for one picture stands for it.
    prepared = int((medium.pixels(transform(Image.fromarray(noise))) * 255).round().double().mean() * 10)
    model = adopt_images(net, medium, settings, f"{code}{prepared}")
    return replace(model, aliases=_wordnet_ids(model.classes))


def _unnormalized(transform: Any, medium: ImageMedium, picture: Image.Image) -> Tensor:
    # To 16 bits, so that black comes back as exactly zero and can equal a baseline.
    return torch.round(medium.pixels(transform(picture).double()) * 65535).div(65535).float()


def _wordnet_ids(classes: tuple[str, ...] | None) -> dict[str, int]:
    """ImageNet's folders have names such as n02123045."""
    from timm.data import ImageNetInfo

    if (
        not classes
        or len(classes) != 1000
        or not (classes[0].startswith("tench") and classes[999].startswith("toilet"))
    ):
        return {}
    return {name: number for number, name in enumerate(ImageNetInfo().label_names())}
