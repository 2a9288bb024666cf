"""From a training job to its plan."""

from functools import partial

from fpray.data.images import Shape, readable
from fpray.data.source import Source
from fpray.data.splits import TrainThenTest
from fpray.errors import JobError
from fpray.families.base import Plan, Workspace
from fpray.families.features.settings import TrainingJob
from fpray.models.architectures import IMAGENET
from fpray.models.classifier import Inputs
from fpray.models.training import train_classifier


def plan_training(job: TrainingJob, workspace: Workspace) -> Plan:
    model, training = job.model, job.training
    source = TrainThenTest(job.data, training.test, training.test_limit, model.classes, workspace.folder)
    if model.source == "vgg16":
        inputs = Inputs(model.input_shape or (3, 32, 32), model.fit, model.normalize or IMAGENET)
    else:
        inputs = Inputs(model.input_shape or _own_shape(source), model.fit, model.normalize)
    train = partial(
        train_classifier,
        n_train=source.n_train,
        architecture=model.source,
        n_classes=source.n_classes,
        inputs=inputs,
        training=training,
        seed=job.seed,
    )
    return Plan(
        settings=job,
        source=source,
        n_inputs=len(source),
        shard_size=len(source),
        digests={"data": source.digest, "model": model.source},
        load=str,
        start=lambda device: partial(train, device),
        facts={"classes": source.classes, "tested_on": source.tested_on},
    )


def _own_shape(source: Source) -> Shape:
    images = readable((row.input for row in source.read(range(len(source))[:16])), None, "resize")
    shapes = {image.shape for image in images}
    if len(shapes) != 1:
        raise JobError("model.input_shape: the first images don't share one shape. Give [channels, height, width].")
    channels, height, width = shapes.pop()
    return channels, height, width
