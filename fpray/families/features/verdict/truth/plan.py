"""From a planned features experiment to the stage that holds its explanations against the truth."""

import hashlib
from dataclasses import replace
from typing import Any

import numpy as np

from fpray.core.errors import JobError
from fpray.core.rows import Table
from fpray.core.workspace import Workspace
from fpray.families.features.tracer import FeatureTracer
from fpray.families.features.verdict.explained import MASKS_QUERY
from fpray.families.features.verdict.truth.marking import Marker
from fpray.families.features.verdict.truth.rows import TruthRow
from fpray.families.features.verdict.truth.scoring import TruthMeter
from fpray.families.features.verdict.truth.sources import WithTruth, held_cells, named_cells
from fpray.families.features.verdict_settings import TRUTH_KEY, Form, Truth
from fpray.families.measuring import measurement
from fpray.families.plans import Measurement, RunPlan
from fpray.inputs.image.medium import ImageMedium
from fpray.inputs.medium import Medium
from fpray.inputs.memory import InMemory
from fpray.inputs.table.medium import TableMedium

SHARD_SIZE = 100


def plan_truth(truth: Truth | None, plan: RunPlan, experiment_id: str, workspace: Workspace) -> Measurement:
    """The stage for the job's block or, without one, for the truth that the caller of `trace` holds.

    Every input's truth is read here, so a wrong one is refused before any work is done.
    """
    tracer = plan.program.start(plan.program.load("cpu"))
    assert isinstance(tracer, FeatureTracer)
    medium = tracer.model.medium
    if truth is None:
        marker = Marker(key="truth")
        n_held = len(plan.source.as_opened) if plan.settings.data.sample else plan.n_inputs
        source = WithTruth(plan.source, held_cells(workspace.held_truth, n_held))
    else:
        _check(truth, medium, plan, workspace)
        is_same_for_all = not isinstance(truth.value, str)
        marker = Marker(key=f"{TRUTH_KEY}.{truth.form}", box_format=truth.format, is_same_for_all=is_same_for_all)
        source = WithTruth(plan.source, named_cells(truth, plan.source, workspace.folder))

    same_reading = (truth, repr(plan.settings.data), plan.digests["model"], "truth")
    digest = workspace.once(same_reading, lambda: _digest(source, plan.n_inputs, marker, medium))
    stage = measurement(
        plan,
        experiment_id,
        stage="truth",
        options=None,
        input_ids=range(plan.n_inputs),
        program=plan.program.then(lambda tracer: TruthMeter(tracer, marker)),
        shard_size=SHARD_SIZE,
        tables=[Table(TruthRow)],
        query=MASKS_QUERY,
    )
    return replace(stage, source=source, digests=stage.digests | {"truth": digest})


def _check(truth: Truth, medium: Medium[Any], plan: RunPlan, workspace: Workspace) -> None:
    if workspace.held_truth is not None:
        raise JobError(f"truth: `{TRUTH_KEY}` is given too. Give one of them.")
    forms = _forms_for(medium)
    if truth.form not in forms:
        raise JobError(f"{TRUTH_KEY}.{truth.form}: for {medium.title}, give `{'` or `'.join(forms)}`.")

    has_several_boxes = isinstance(truth.boxes, tuple) and isinstance(truth.boxes[0], tuple) and len(truth.boxes) > 1
    if has_several_boxes and len(truth.value) == plan.n_inputs and _is_held(plan):
        raise JobError(
            f"{TRUTH_KEY}.boxes: a list holds for every image, but this one has as many boxes as there are images. "
            "Draw them into an array of masks, and give that as `truth`."
        )


def _is_held(plan: RunPlan) -> bool:
    return isinstance(plan.source.as_opened, InMemory)


def _forms_for(medium: Medium[Any]) -> tuple[Form, ...]:
    if isinstance(medium, ImageMedium):
        return ("masks", "boxes")
    if isinstance(medium, TableMedium):
        return ("columns",)
    return ("words",)


def _digest(source: WithTruth, n_inputs: int, marker: Marker, medium: Medium[Any]) -> str:
    """A hash of what is marked in each input, wherever and however that is stored."""
    digest = hashlib.sha256()
    has_any_truth = False
    for row in source.scan(range(n_inputs)):
        marked = marker.as_stored(medium, row)
        if marked is not None:
            has_any_truth = True
            digest.update(f"{row.id} {marked.shape}".encode())
            digest.update(np.packbits(marked).tobytes())
    if not has_any_truth:
        raise JobError(f"{marker.key}: it marks nothing in any of the {n_inputs:,} inputs, so none could be scored.")
    return digest.hexdigest()
