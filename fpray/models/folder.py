"""A model folder: safetensors weights, and a card with the settings and the measured accuracy."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fpray.core.errors import JobError
from fpray.models.locate import CARD, WEIGHTS

if TYPE_CHECKING:
    from torch import nn

FORMAT = 1
Card = dict[str, Any]
"""A card as JSON. Each kind of model adds keys of its own, and so does the driver."""


def read_card(folder: Path) -> Card:
    """The card of a folder whose training was finished, in a format that this release reads."""
    try:
        card = json.loads((folder / CARD).read_bytes())
        version = card["format"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise JobError(f"model.source: {folder / CARD} is not a card from `fpray train`: {error}") from error
    if version != FORMAT:
        raise JobError(f"model.source: {folder} has format {version}, and this fpray reads {FORMAT}. Upgrade.")
    if not card.get("files"):
        raise JobError(f"model.source: the training of {folder} was cut short. Run `fpray train` again.")
    return card


def load_weights(net: "nn.Module", folder: Path) -> None:
    """Give the network the folder's weights in place of its own."""
    from safetensors import SafetensorError
    from safetensors.torch import load

    try:
        # Read, not mapped: a file that is trained anew must not change a model that is in use.
        weights = load((folder / WEIGHTS).read_bytes())
        net.load_state_dict(weights, assign=True)
    except (OSError, RuntimeError, SafetensorError) as error:
        raise JobError(f"model.source: {folder / WEIGHTS} can't be loaded: {error}") from error


def folder_files(net: "nn.Module", card: Card) -> dict[str, bytes | Card]:
    """The folder's files by name. The card stays a dictionary, for the driver to add to."""
    from safetensors.torch import save

    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in net.state_dict().items()}
    return {WEIGHTS: save(tensors), CARD: {"format": FORMAT, **card}}
