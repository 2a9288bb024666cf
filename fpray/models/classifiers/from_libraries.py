"""A network of images that comes without its preprocessing. One from timm or torchvision may still need some."""

from dataclasses import replace
from typing import Any

from fpray.core.errors import JobError
from fpray.inputs.image.decoding import Shape
from fpray.models.classifiers.classifier import Classifier
from fpray.models.classifiers.images import adopt_images, image_medium
from fpray.models.classifiers.settings import ImageModel

IMAGENET_CLASSES = 1000
STATE_NORMALIZE = "give the `model.normalize` that it was trained with, which is `{mean: 0, std: 1}` for none"


def adopt_network(net: Any, settings: ImageModel, code: str = "", held_shape: Shape | None = None) -> Classifier:
    """Adopt a network that came alone. `held_shape` is that of the caller's images, if they are in memory."""
    shape = settings.input_shape or held_shape
    is_from_timm = "input_size" in (getattr(net, "pretrained_cfg", None) or {})
    if is_from_timm:
        return _adopt_timm(net, settings, code, shape)

    model = _adopt_as_told(net, settings, code, shape)
    is_from_torchvision = type(net).__module__.startswith("torchvision.")
    if is_from_torchvision and model.n_classes == IMAGENET_CLASSES and settings.normalize is None:
        raise JobError(
            "model.normalize: torchvision's weights for ImageNet need their preprocessing, and the model alone doesn't "
            f"know it. Give the pair `(model, weights)`, or {STATE_NORMALIZE}."
        )
    return model


def _adopt_as_told(net: Any, settings: ImageModel, code: str, shape: Shape | None) -> Classifier:
    settings = replace(settings, input_shape=shape)
    return adopt_images(net, image_medium(settings), settings, code)


def _adopt_timm(net: Any, settings: ImageModel, code: str, shape: Shape | None) -> Classifier:
    """With timm's preprocessing, as far as the settings give no other and the images still need it."""
    from fpray.models.classifiers import published

    if settings.fit == "own":
        return published.from_timm_model(net, settings, code)
    if settings.normalize is None:
        _refuse_rebuilt(net, shape)
        # Images that have the model's size are not scaled and cropped again.
        is_sized = settings.input_shape or settings.fit or shape == tuple(net.pretrained_cfg["input_size"])
        if not is_sized:
            return published.from_timm_model(net, settings, code)
        classes = settings.classes or published.timm_classes(net)
        settings = replace(settings, normalize=published.timm_normalize(net), classes=classes)
    model = _adopt_as_told(net, settings, code, shape)
    return replace(model, aliases=published.wordnet_ids(model.classes))


def _refuse_rebuilt(net: Any, shape: Shape | None) -> None:
    """timm keeps its published preprocessing on a model that was built anew for other data."""
    published_shape = tuple(net.pretrained_cfg["input_size"])
    n_channels = getattr(net, "in_chans", published_shape[0])
    if n_channels != published_shape[0]:
        raise JobError(
            f"model.normalize: timm's preprocessing is for {published_shape[0]} channels, and this model has "
            f"{n_channels}. So {STATE_NORMALIZE}."
        )
    has_other_head = net.num_classes != net.pretrained_cfg.get("num_classes", net.num_classes)
    if has_other_head and shape != published_shape:
        raise JobError(
            f"model.normalize: this timm model has a new head, so it may not take timm's preprocessing for "
            f"{list(published_shape)}. Give `model.fit: own` if it does. Otherwise {STATE_NORMALIZE}."
        )
