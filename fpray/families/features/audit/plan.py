"""From a planned features experiment to the two stages of its audit."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import ceil
from typing import Any, Literal

from torch import Tensor

from fpray.core.errors import JobError
from fpray.core.seeds import sample_ids
from fpray.core.work import Failure, Record
from fpray.core.workspace import Workspace
from fpray.families.base import Plan
from fpray.families.features.audit import layers, lipschitz
from fpray.families.features.audit import rows as tables
from fpray.families.features.audit.block import Auditor
from fpray.families.features.audit.layers import Layer
from fpray.families.features.audit.settings import FEWEST, Audit, AuditJob, Stage
from fpray.families.features.audit.twins import Twins
from fpray.families.features.tracer import Experiment
from fpray.inputs.medium import continuous
from fpray.models.classifiers.classifier import Classifier

SMALLEST_BLOCK, LARGEST_BLOCK = 200, 2000
NUMBERS_PER_BLOCK = 400_000_000
COPIES = 8
"""Of an input, in a block: itself, its baseline, its explanations, and what the probes are shown."""


def plan_stages(job: AuditJob, plan: Plan, experiment: str, name: str, workspace: Workspace) -> list[Plan]:
    audit, traced = job.audit, plan.start(plan.load("cpu"))
    assert isinstance(traced, Experiment)
    continuous(traced.model.medium, "model.source", "the audit is")
    if plan.n_inputs < FEWEST:
        key = "data.limit" if plan.n_inputs < len(plan.source) else "data.source"
        raise JobError(f"{key}: {plan.n_inputs} inputs are too few to audit. Give at least {FEWEST}.")

    model, x = traced.model, _example(traced, plan)
    chosen = layers.choose(model, x, audit)
    described = workspace.once((model.digest, *chosen), lambda: _described(model, x, chosen))
    block = ceil(plan.n_inputs / ceil(plan.n_inputs / (audit.block or _affordable(chosen, audit))))

    def stage(title: Literal["twins", "audit"], settings: Audit, **changes: Any) -> Plan:
        shared: Any = {key: getattr(job, key) for key in ("kind", "data", "seed", "resources")}
        own = Stage(name=f"{name}: {title}", follows=experiment, stage=title, audit=settings, **shared)
        return replace(plan, settings=own, facts={"follows": experiment}, **changes)

    twins = stage(
        "twins",
        Audit(twins=audit.twins),
        start=partial(_upon, plan.start, partial(Twins, share=audit.twins)),
        shard_size=4 * plan.shard_size,
        columns=tables.TWINS,
        seconds=plan.seconds and plan.seconds * audit.twins,
    )
    blocks = stage(
        "audit",
        audit,
        start=partial(_upon, plan.start, partial(Auditor, audit=audit, layers=chosen, block_size=block)),
        shard_size=block,
        columns=tables.MEASURED,
        tables={"audit_layers": described},
        seconds=None,
        reads="_explanations",
    )
    return [twins, blocks] if audit.twins else [blocks]


def _upon(start: Callable[[Classifier], Any], stage: Callable[[Experiment], Any], model: Classifier) -> Any:
    return stage(start(model))


def _example(traced: Experiment, plan: Plan) -> Tensor:
    """A batch of two inputs, as the network receives them. The pre-flight has read one of these rows."""
    rows = plan.source.read(sample_ids(plan.n_inputs, 32, 0, "probe"))
    decoded = (traced.model.medium.decode(row.input) for row in rows)
    given = next(given for given in decoded if not isinstance(given, Failure))
    return traced.model.cut([given, given], traced.cutting).x


def _described(model: Classifier, x: Tensor, chosen: Sequence[Layer]) -> list[Record]:
    bounds = lipschitz.between(model.net, x, [layer.name for layer in chosen])
    return [
        {"layer": layer.name, "depth": depth, "width": layer.width, "jacobian": layer.jacobian} | bound
        for depth, (layer, bound) in enumerate(zip(chosen, [{}, *bounds], strict=True))
    ]


def _affordable(chosen: Sequence[Layer], audit: Audit) -> int:
    """A block holds its inputs, and beside them one layer's activations or Jacobians at a time."""
    size = chosen[0].width
    each = COPIES * size + max(max(layer.width, layer.directions * size) for layer in chosen)
    return max(SMALLEST_BLOCK, min(LARGEST_BLOCK, int(NUMBERS_PER_BLOCK / (each * (1 + audit.twins)))))
