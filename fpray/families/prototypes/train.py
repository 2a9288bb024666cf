"""Training a prototype network, with or without a reward for self-consistency."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from fpray.core.errors import JobError
from fpray.core.work import InputRow
from fpray.core.workspace import Workspace
from fpray.families.image_training import image_training_plan, open_examples
from fpray.families.plans import TrainingPlan
from fpray.families.prototypes.architectures import ARCHITECTURES, ProtoDNN, ProtoVAE, distances
from fpray.families.prototypes.settings import PrototypeTrainingJob
from fpray.inputs.image.medium import ImageMedium
from fpray.models.device import prepare
from fpray.models.folder import folder_files
from fpray.models.training.loop import Examples, fit, measured

WHITE_IN_8_BITS = 255


def plan_training(job: PrototypeTrainingJob, workspace: Workspace) -> TrainingPlan:
    """Open the images, and settle the shape in which they reach the network."""
    model = job.model
    examples = open_examples(job.data, model, job.training, workspace)
    if model.source == "protovae" and model.prototypes < examples.n_classes:
        raise JobError(f"model.prototypes: protovae needs at least one for each of the {examples.n_classes} classes.")
    medium = ImageMedium(model.input_shape or examples.shape(), model.fit, ARCHITECTURES[model.source].normalize)
    train = partial(_train, job=job, medium=medium, n_train=examples.n_train, n_classes=examples.n_classes)
    return image_training_plan(job, examples, model.source, train)


def inconsistency(net: ProtoDNN | ProtoVAE) -> Tensor:
    """Definition 3.1, made smooth: after its round trip, each prototype should pick itself out."""
    # In evaluation mode, as the recursion will see it, and so that batch norm learns only from real images.
    net.eval()
    round_trip = distances(net.encode(net.decode(net.prototypes)), net.prototypes)
    net.train()
    return cross_entropy(-round_trip, torch.arange(len(round_trip), device=round_trip.device))


def _train(
    device: str, rows: list[InputRow], *, job: PrototypeTrainingJob, medium: ImageMedium, n_train: int, n_classes: int
) -> dict[str, Any]:
    prepare(device)
    torch.manual_seed(job.seed)
    net = ARCHITECTURES[job.model.source](medium.shape, n_classes, job.model.prototypes)
    net.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    train = Examples(rows[:n_train], medium, device)
    test = Examples(rows[n_train:], medium, device)

    def loss(x: Tensor, y: Tensor) -> Tensor:
        authors_loss = net.loss(x, y)
        if not job.training.self_consistency:
            return authors_loss
        return authors_loss + job.training.self_consistency * inconsistency(net)

    fit(net, loss, train, job.training, net.learning_rate)

    card = {"architecture": job.model.source, "n_classes": n_classes, "n_prototypes": job.model.prototypes}
    measurements = measured(net, train, test, len(rows))
    measurements["measured"] |= _self_consistency(net, medium)
    return folder_files(net, card | measurements)


@torch.no_grad()
def _self_consistency(net: ProtoDNN | ProtoVAE, medium: ImageMedium) -> dict[str, float]:
    decoded = net.decode(net.prototypes)
    # A decoder could earn the reward by hiding a prototype's number in specks that no screen shows.
    on_a_screen = medium.normalized((medium.pixels(decoded) * WHITE_IN_8_BITS).round() / WHITE_IN_8_BITS)
    return {
        "self_consistent": _share_returning(net, decoded),
        "self_consistent_8bit": _share_returning(net, on_a_screen),
    }


def _share_returning(net: ProtoDNN | ProtoVAE, decoded: Tensor) -> float:
    successors = distances(net.encode(decoded), net.prototypes).argmin(1).cpu()
    returns = successors == torch.arange(len(successors))
    return int(returns.count_nonzero()) / len(returns)
