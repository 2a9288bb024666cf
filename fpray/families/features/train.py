"""From a job that trains a classifier to its plan."""

from functools import partial

from fpray.core.workspace import Workspace
from fpray.families.features.settings import VGG16_SHAPES, ClassifierTrainingJob
from fpray.families.image_training import image_training_plan, open_examples
from fpray.families.plans import TrainingPlan
from fpray.inputs.image.medium import ImageMedium
from fpray.models.classifiers.architectures import IMAGENET
from fpray.models.training.classifier import train_classifier


def plan_training(job: ClassifierTrainingJob, workspace: Workspace) -> TrainingPlan:
    """Open the images, and settle the shape in which they reach the network."""
    model = job.model
    examples = open_examples(job.data, model, job.training, workspace)
    if model.source == "vgg16":
        medium = ImageMedium(model.input_shape or VGG16_SHAPES[0], model.fit, model.normalize or IMAGENET)
    else:
        medium = ImageMedium(model.input_shape or examples.shape(), model.fit, model.normalize)
    train = partial(
        train_classifier,
        n_train=examples.n_train,
        architecture=model.source,
        n_classes=examples.n_classes,
        medium=medium,
        training=job.training,
        seed=job.seed,
    )
    return image_training_plan(job, examples, model.source, train)
