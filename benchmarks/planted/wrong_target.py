"""Aim the recursion at a wrong class, and measure its fixed points as the verdict would."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fpray.core.workspace import Workspace
from fpray.families import family
from fpray.families.features.verdict.explained import Explained
from fpray.job.file import load_for_objects
from fpray.recursion.loop import recurse
from fpray.recursion.rows import LiftRow

SUFFICIENT = 0.9


class Aimed(NamedTuple):
    """Shares of the images."""

    reached: float
    """On the blank baseline, the model takes the fixed point for the class that was aimed at."""
    sufficient: float


def aim(net, images, n_inputs, explainer, seed, wrong):
    """On the first images. The others serve as donors too."""
    job = load_for_objects("features", {"explainer": explainer, "seed": seed}, None)
    features = family("features")
    plan = features.plan_objects(job, net, images, None)
    (stage,) = features.plan_stages(job, plan, "", Workspace())
    meter = stage.program.start(stage.program.load("cpu"))
    model = meter.tracer.model

    (system,) = meter.tracer.batches(plan.source.read(range(n_inputs))).systems
    if wrong:
        offsets = np.random.RandomState(seed).randint(1, model.n_classes, n_inputs)
        system = replace(system, target=(system.target + system.target.new_tensor(offsets)) % model.n_classes)
    traces = recurse(system, system.first_masks(), job.max_steps)

    reached = []
    sufficient = []
    for row, trace in enumerate(traces):
        one = Explained(system.only([row]), trace.path[0], trace.path[-1], trace.path[-1])
        state = one.system.cut.support(system.target.new_tensor(one.final[None]).bool())
        reached.append(int(model.logits(state).argmax()) == one.target)
        measured = LiftRow(input_id=row)
        meter.add_lifts(measured, one)
        sufficient.append(measured.precision >= SUFFICIENT)
    return Aimed(float(np.mean(reached)), float(np.mean(sufficient)))
