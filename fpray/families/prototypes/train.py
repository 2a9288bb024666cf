"""Training a prototype network, with or without a reward for self-consistency."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from fpray.core.errors import JobError
from fpray.core.work import InputRow
from fpray.core.workspace import Workspace
from fpray.families.base import Plan
from fpray.families.prototypes.architectures import ARCHITECTURES, ProtoDNN, ProtoVAE, distances
from fpray.families.prototypes.settings import TrainingJob
from fpray.inputs.image.medium import ImageMedium
from fpray.inputs.image.splits import TrainThenTest
from fpray.models.device import prepare
from fpray.models.training.folder import folder_files
from fpray.models.training.loop import Examples, fit, measured


def plan_training(job: TrainingJob, workspace: Workspace) -> Plan:
    model, training = job.model, job.training
    arguments = (job.data, training.test, training.test_limit, model.classes, workspace.folder)
    source = workspace.once(repr(arguments), lambda: TrainThenTest(*arguments))
    if model.source == "protovae" and model.prototypes < source.n_classes:
        raise JobError(f"model.prototypes: protovae needs at least one for each of the {source.n_classes} classes.")
    medium = ImageMedium(model.input_shape or source.shape(), model.fit, ARCHITECTURES[model.source].normalize)
    train = partial(_train, job=job, medium=medium, n_train=source.n_train, n_classes=source.n_classes)
    return Plan.for_training(job, source, source.digest, model.source, train, source.facts)


def round_trip(net: ProtoDNN | ProtoVAE, images: Tensor | None = None) -> Tensor:
    """From each prototype's decoded image, encoded again, to every prototype."""
    return distances(net.encode(net.decode(net.prototypes) if images is None else images), net.prototypes)


def inconsistency(net: ProtoDNN | ProtoVAE) -> Tensor:
    """Definition 3.1, made smooth: after its round trip, each prototype should pick itself out."""
    # In evaluation mode, as the recursion will see it, and so that batch norm learns only from real images.
    found = round_trip(net.eval())
    net.train()
    return cross_entropy(-found, torch.arange(len(found), device=found.device))


def _train(
    device: str, rows: list[InputRow], *, job: TrainingJob, medium: ImageMedium, n_train: int, n_classes: int
) -> dict[str, Any]:
    prepare(device)
    torch.manual_seed(job.seed)
    net: Any = ARCHITECTURES[job.model.source](medium.shape, n_classes, job.model.prototypes)
    net.to(device, memory_format=torch.channels_last)
    train, test = Examples(rows[:n_train], medium, device), Examples(rows[n_train:], medium, device)
    weight = job.training.self_consistency
    fit(net, lambda x, y: net.loss(x, y) + (weight and weight * inconsistency(net)), train, job.training, net.rate)

    card = {"architecture": job.model.source, "n_classes": n_classes, "n_prototypes": job.model.prototypes}
    card |= (found := measured(net, train, test, len(rows)))
    with torch.no_grad():
        # A decoder could earn the reward by hiding a prototype's number in specks that no screen shows.
        shown = medium.normalized((medium.pixels(net.decode(net.prototypes)) * 255).round() / 255)
        for name, images in (("self_consistent", None), ("self_consistent_8bit", shown)):
            successors = round_trip(net, images).argmin(1).cpu()
            found["measured"][name] = (successors == torch.arange(len(successors))).double().mean().item()
    return folder_files(net, card)
