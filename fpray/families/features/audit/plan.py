"""From a planned features experiment to the two later stages of its audit: the twins, and then the blocks."""

from collections.abc import Sequence
from dataclasses import replace
from importlib.resources import files
from math import ceil
from typing import Literal

from torch import Tensor

from fpray.core.errors import JobError
from fpray.core.rows import Table
from fpray.core.workspace import Workspace
from fpray.families.features.audit import layers, lipschitz
from fpray.families.features.audit.block import Auditor
from fpray.families.features.audit.layers import Layer
from fpray.families.features.audit.rows import MEASURED_ROWS, LayerRow, TwinRow
from fpray.families.features.audit.settings import FEWEST, Audit, AuditJob, AuditStage
from fpray.families.features.audit.twins import TwinTracer, audited_medium
from fpray.families.features.preflight import probe_rows
from fpray.families.features.tracer import FeatureTracer
from fpray.families.plans import LaterStage, RunPlan
from fpray.models.classifiers.classifier import Classifier

SMALLEST_BLOCK = 200
LARGEST_BLOCK = 2000
NUMBERS_PER_BLOCK = 400_000_000
COPIES_OF_AN_INPUT = 8
"""In a block: itself, its baseline, its explanations, and what the probes are shown."""
TWIN_SHARD_FACTOR = 4
"""By default a quarter of the inputs have a twin, so a shard can be this many times as large."""


def plan_stages(job: AuditJob, plan: RunPlan, experiment_id: str, workspace: Workspace) -> list[LaterStage]:
    """Choose the layers and the size of a block. An experiment that can't be audited is refused."""
    audit = job.audit
    tracer = plan.program.start(plan.program.load("cpu"))
    assert isinstance(tracer, FeatureTracer)
    model = tracer.model
    audited_medium(model)
    if plan.n_inputs < FEWEST:
        key = "data.limit" if plan.n_inputs < len(plan.source) else "data.source"
        raise JobError(f"{key}: {plan.n_inputs} inputs are too few to audit. Give at least {FEWEST}.")

    if not model.differentiable and audit.directions not in (0, Audit().directions):
        raise JobError("audit.directions: it has no effect on a model without gradients. Leave this key out.")

    x = _example_batch(tracer, plan)
    chosen = layers.choose(model, x, audit)
    n_blocks = ceil(plan.n_inputs / (audit.block or _affordable_block(chosen, audit)))
    block_size = ceil(plan.n_inputs / n_blocks)

    def settings(stage: Literal["twins", "audit"], deciding: Audit) -> AuditStage:
        return AuditStage(
            kind=job.kind,
            name=f"{plan.name}: {stage}",
            data=job.data,
            seed=job.seed,
            resources=job.resources,
            follows=experiment_id,
            stage=stage,
            audit=deciding,
        )

    twins = LaterStage.after(
        plan,
        experiment_id,
        settings=settings("twins", Audit(twins=audit.twins)),
        program=plan.program.then(lambda tracer: TwinTracer(tracer, audit.twins)),
        shard_size=TWIN_SHARD_FACTOR * plan.shard_size,
        tables=[Table(TwinRow)],
    )
    if plan.seconds:
        twins = replace(twins, seconds=plan.seconds * audit.twins)
    blocks = LaterStage.after(
        plan,
        experiment_id,
        settings=settings("audit", audit),
        program=plan.program.then(lambda tracer: Auditor(tracer, audit, chosen, block_size)),
        shard_size=block_size,
        tables=[Table(row_type) for row_type in MEASURED_ROWS],
        own_rows=workspace.once((model.digest, *chosen), lambda: _layer_rows(model, x, chosen)),
        query=(files(__package__) / "sql" / "_explanations.sql").read_text(encoding="utf-8"),
    )
    return [twins, blocks] if audit.twins else [blocks]


def _example_batch(tracer: FeatureTracer, plan: RunPlan) -> Tensor:
    """Two inputs, as the network receives them. The pre-flight has decoded one of these rows."""
    decoded = tracer.model.medium.decodable(row.input for row in probe_rows(plan.source, plan.n_inputs))[0]
    return tracer.model.cut([decoded, decoded], tracer.cutting).x


def _layer_rows(model: Classifier, x: Tensor, chosen: Sequence[Layer]) -> list[LayerRow]:
    rows = [
        LayerRow(layer=layer.name, depth=depth, width=layer.width, jacobian=layer.jacobian)
        for depth, layer in enumerate(chosen)
    ]
    bounds = lipschitz.between(model.net, x, [layer.name for layer in chosen])
    for row, bound in zip(rows[1:], bounds, strict=True):
        row.lipschitz = bound.get("lipschitz")
        row.unbounded = bound.get("unbounded")
    return rows


def _affordable_block(chosen: Sequence[Layer], audit: Audit) -> int:
    """A block holds its inputs, and beside them one layer's activations or Jacobians at a time."""
    input_width = chosen[0].width
    widest_layer = max(max(layer.width, layer.directions * input_width) for layer in chosen)
    numbers_per_input = (COPIES_OF_AN_INPUT * input_width + widest_layer) * (1 + audit.twins)
    return max(SMALLEST_BLOCK, min(LARGEST_BLOCK, int(NUMBERS_PER_BLOCK / numbers_per_input)))
