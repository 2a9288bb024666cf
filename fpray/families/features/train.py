"""From a training job to its plan."""

from functools import partial

from fpray.core.workspace import Workspace
from fpray.families.base import Plan
from fpray.families.features.settings import TrainingJob
from fpray.inputs.image.medium import ImageMedium
from fpray.inputs.image.splits import TrainThenTest
from fpray.models.classifiers.architectures import IMAGENET
from fpray.models.training.classifier import train_classifier


def plan_training(job: TrainingJob, workspace: Workspace) -> Plan:
    model, training = job.model, job.training
    arguments = (job.data, training.test, training.test_limit, model.classes, workspace.folder)
    source = workspace.once(repr(arguments), lambda: TrainThenTest(*arguments))
    if model.source == "vgg16":
        medium = ImageMedium(model.input_shape or (3, 32, 32), model.fit, model.normalize or IMAGENET)
    else:
        medium = ImageMedium(model.input_shape or source.shape(), model.fit, model.normalize)
    train = partial(
        train_classifier,
        n_train=source.n_train,
        architecture=model.source,
        n_classes=source.n_classes,
        medium=medium,
        training=training,
        seed=job.seed,
    )
    return Plan.for_training(job, source, source.digest, model.source, train, source.facts)
