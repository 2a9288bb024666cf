"""Published image classifiers, with their own preprocessing and class names: timm's, transformers', torchvision's."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from PIL import Image
from torch import Tensor, nn

from fpray.core.errors import JobError, describe
from fpray.inputs.image.decoding import Shape
from fpray.inputs.image.medium import ImageMedium
from fpray.inputs.image.settings import Normalize
from fpray.models.classifiers import digests
from fpray.models.classifiers.classifier import Classifier
from fpray.models.classifiers.images import adopt_images
from fpray.models.classifiers.settings import ImageModel

if TYPE_CHECKING:
    from torchvision.models import WeightsEnum
    from transformers import BaseImageProcessor

WHITE_IN_8_BITS = 255
WHITE_IN_16_BITS = 65535
NOISE_SHAPE = (300, 400, 3)
NOISE_SEED = 0
PORTRAIT_WIDTH = 200
TENTHS = 10
IMAGENET_CLASSES = 1000

Transform = Callable[[Image.Image], Tensor]
"""A publisher's preprocessing, from a picture to what the network receives."""


class Logits(nn.Module):
    """An image classifier of transformers, as a function from a tensor to a tensor.

    Its name and attributes are hashed into experiments' ids, and must not change.
    """

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, x: Tensor) -> Tensor:
        return self.net(pixel_values=x).logits


def from_timm(folder: Path, settings: ImageModel) -> Classifier:
    """Adopt the model in a folder as timm publishes one."""
    import timm

    if not (folder / "model.safetensors").is_file():
        raise JobError(f"model.source: {settings.source} has no model.safetensors, and fpray never unpickles.")
    try:
        net = timm.create_model(f"local-dir:{folder}", pretrained=True)
    except (RuntimeError, KeyError) as error:
        raise JobError(f"model.source: timm can't build {settings.source}: {describe(error)}") from error
    return from_timm_model(net, settings)


def from_timm_model(net: Any, settings: ImageModel, code: str = "") -> Classifier:
    """Adopt a model that timm has built. Its preprocessing is an attribute of its own, and so is hashed with it."""
    from timm.data import create_transform, resolve_model_data_config

    if not net.num_classes:
        raise JobError(f"model.source: {settings.source} has no head, so it gives features and not classes.")
    transform = create_transform(**resolve_model_data_config(net))
    return _adopt(net, transform, timm_normalize(net), timm_classes(net), settings, code)


def timm_normalize(net: nn.Module) -> Normalize:
    """The last step of a timm model's preprocessing."""
    from timm.data import resolve_model_data_config

    preprocessing = resolve_model_data_config(net)
    return _normalize(preprocessing["mean"], preprocessing["std"])


def from_torchvision(net: nn.Module, weights: "WeightsEnum", settings: ImageModel, code: str) -> Classifier:
    """Adopt a model of torchvision, with the preprocessing and the classes that its `weights` name."""
    transform = weights.transforms()
    normalize = _normalize(transform.mean, transform.std)
    return _adopt(
        net, transform, normalize, weights.meta["categories"], settings, code + digests.of_transform(transform)
    )


def from_transformers(
    net: nn.Module,
    processor: "BaseImageProcessor",
    classes: tuple[str, ...] | None,
    settings: ImageModel,
    code: str = "",
) -> Classifier:
    """Adopt an image classifier of transformers."""
    if getattr(processor, "do_normalize", False):
        normalize = _normalize(processor.image_mean, processor.image_std)  # type: ignore[attr-defined]
    else:
        normalize = _normalize(mean=0.0, std=1.0)
    digests.forget_folder(net)
    code += digests.of_processor(processor)
    return _adopt(Logits(net), partial(_pixel_values, processor), normalize, classes, settings, code)


def timm_classes(net: Any) -> tuple[str, ...] | None:
    """The names of a timm model's classes, by the `label_names` or the `tag` that it was published with."""
    from timm.data import ImageNetInfo, infer_imagenet_subset

    names = net.pretrained_cfg.get("label_names")
    if names and len(names) == net.num_classes:
        return tuple(names)
    # timm itself goes by the number of classes. A model tuned for 1,000 others must not get ImageNet's names,
    # so its tag must mention ImageNet too, as `a1_in1k` does.
    if "in" not in str(net.pretrained_cfg.get("tag")):
        return None
    subset = infer_imagenet_subset(net)
    return tuple(ImageNetInfo(subset).label_descriptions(detailed=False)) if subset else None


def _pixel_values(processor: "BaseImageProcessor", picture: Image.Image) -> Tensor:
    return processor(picture, return_tensors="pt")["pixel_values"][0]


def _normalize(mean: ArrayLike, std: ArrayLike) -> Normalize:
    return Normalize(mean=tuple(np.ravel(mean).tolist()), std=tuple(np.ravel(std).tolist()))


def _adopt(
    net: nn.Module,
    transform: Transform,
    normalize: Normalize,
    classes: Sequence[str] | None,
    settings: ImageModel,
    code: str = "",
) -> Classifier:
    """`normalize` is the last step of `transform`."""
    plain_medium = ImageMedium(_output_shape(transform), normalize=normalize)
    for key, value in {"input_shape": plain_medium.shape, "normalize": normalize, "fit": "own"}.items():
        if getattr(settings, key) not in (None, value):
            raise JobError(f"model.{key}: this model brings its own preprocessing. Leave this key out.")
    medium = replace(plain_medium, preprocess=partial(_unnormalized, transform, plain_medium))

    if not settings.classes:
        settings = replace(settings, classes=tuple(classes) if classes else None)
    model = adopt_images(net, medium, settings, code + _transform_digest(transform, medium))
    return replace(model, aliases=wordnet_ids(model.classes))


def _noise() -> NDArray[np.uint8]:
    return np.random.RandomState(NOISE_SEED).randint(0, WHITE_IN_8_BITS + 1, NOISE_SHAPE, np.uint8)


def _output_shape(transform: Transform) -> Shape:
    noise = _noise()
    landscape = transform(Image.fromarray(noise))
    portrait = transform(Image.fromarray(noise[:, :PORTRAIT_WIDTH]))
    if landscape.shape != portrait.shape:
        raise JobError(
            "model.source: its preprocessing gives images of different sizes. Wrap it in `file.py:function`."
        )
    channels, height, width = landscape.shape
    return channels, height, width


def _transform_digest(transform: Transform, medium: ImageMedium) -> str:
    """The mean brightness that it gives noise. That shows some changes of a library's code, which no setting does."""
    pixels = medium.pixels(transform(Image.fromarray(_noise())))
    brightness = (pixels * WHITE_IN_8_BITS).round().double().mean()
    return str(int(brightness * TENTHS))


def _unnormalized(transform: Transform, medium: ImageMedium, picture: Image.Image) -> Tensor:
    pixels = medium.pixels(transform(picture).double())
    # Rounded to 16 bits, so that black comes back as exactly zero and can equal a baseline.
    levels = torch.round(pixels * WHITE_IN_16_BITS)
    return (levels / WHITE_IN_16_BITS).float()


def wordnet_ids(classes: tuple[str, ...] | None) -> dict[str, int]:
    """If the classes are ImageNet's, their numbers by the names of its folders, such as n02123045."""
    from timm.data import ImageNetInfo

    if not classes or len(classes) != IMAGENET_CLASSES:
        return {}
    if not classes[0].startswith("tench") or not classes[-1].startswith("toilet"):
        return {}
    return {name: number for number, name in enumerate(ImageNetInfo().label_names())}
