"""The same question, asked where the answer should be no. Each control gives one row for an input, or None."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import nn

from fpray.core.global_seeds import seeded
from fpray.core.seeds import derive
from fpray.core.work import Record
from fpray.families.features.explainers.base import Explainer
from fpray.families.features.observer import Observer
from fpray.families.features.system import Mask, Masking, overlap
from fpray.models.classifiers.classifier import Classifier
from fpray.recursion.loop import Outcome, Trace, recurse
from fpray.recursion.properties import SamePrediction
from fpray.recursion.verdict import judge

UNJUDGED = dict.fromkeys(("preserved", "certified", "first_violation"))


@dataclass(frozen=True)
class Traced:
    """Real traces of a batch, none of them an error."""

    observer: Observer
    system: Masking
    traces: Sequence[Trace[Mask]]
    steps: Sequence[Sequence[Record]]
    max_steps: int

    def again(self, system: Masking, starts: Sequence[Mask], observer: Observer) -> list[Record]:
        """The rows of another recursion on the same inputs."""
        traces = recurse(system, starts, self.max_steps)
        # The job's own explainer and target judge it: the control is only in how the masks were found.
        observed = observer.paths(self.system, [trace.path for trace in traces])
        return [
            {"outcome": trace.outcome.value, "error": trace.error}
            if trace.error
            else verdict(trace, steps) | {"control_overlap": overlap(trace.path[-1], real.path[-1])}
            for trace, steps, real in zip(traces, observed, self.traces, strict=True)
        ]

    @property
    def glance(self) -> Observer:
        """For a control that doesn't ask about the job's properties, which can be costly."""
        return replace(self.observer, properties=[SamePrediction()])


def verdict(trace: Trace[Mask], steps: Sequence[Record]) -> Record:
    shares = {"kept_share": steps[0]["kept_share"], "final_kept_share": steps[-1]["kept_share"]}
    return judge(trace, steps) | shares | {"n_features": len(steps[0]["mask"])}


def wrong_target(real: Traced) -> list[Record]:
    """Aim the recursion at another class. Met if it ends at a fixed point that the model takes for that class."""
    system, n = real.system, real.observer.model.n_classes
    offsets = [1 + system.stream(row, "wrong target").randint(n - 1) for row in range(len(real.traces))]
    wrong = (system.target + system.target.new_tensor(offsets)) % n
    rows = real.again(replace(system, target=wrong), [trace.path[0] for trace in real.traces], real.glance)
    for row, target in zip(rows, wrong.tolist(), strict=True):
        met = None if row.get("error") else row["outcome"] == Outcome.FIXED_POINT and row["final_prediction"] == target
        row |= UNJUDGED | {"control_target": target, "control_met": met}
    return rows


def random_mask(real: Traced) -> list[Record]:
    """Keep as many of the input's features as the trace ended with, at random. Met if the properties hold there."""
    paths = []
    for row, trace in enumerate(real.traces):
        chosen = real.system.stream(row, "random mask").permutation(np.flatnonzero(trace.path[0]))
        paths.append([trace.path[0], np.isin(np.arange(len(trace.path[0])), chosen[: trace.path[-1].sum()])])
    return [
        verdict(Trace(path), steps)
        | UNJUDGED
        | {"outcome": None, "control_met": steps[1]["holds"], "control_overlap": overlap(path[1], trace.path[-1])}
        for path, steps, trace in zip(paths, real.observer.paths(real.system, paths), real.traces, strict=True)
    ]


def reseed(real: Traced) -> list[Record]:
    """Carry on from the fixed point under another seed. Met if nothing more is removed."""
    system = replace(real.system, seeds=[derive(seed, "reseed") for seed in real.system.seeds])
    rows = real.again(system, [trace.path[-1] for trace in real.traces], real.glance)
    return [row | UNJUDGED | {"control_met": None if row.get("error") else not row["n_steps"]} for row in rows]


def random_weights(real: Traced, blind: Explainer) -> list[Record]:
    """Let `blind` explain an untrained copy of the model. Met if the real one certifies that trace all the same."""
    rows = real.again(replace(real.system, explainer=blind), [trace.path[0] for trace in real.traces], real.observer)
    return [row | {"control_met": row.get("certified")} for row in rows]


def untrained(model: Classifier, seed: int) -> Classifier:
    """Each parameter's values in a random order. That keeps every layer's scale, on any architecture."""
    net: nn.Module = copy.deepcopy(model.net)
    with seeded(derive(seed, "random weights")), torch.no_grad():
        for weight in net.parameters():
            weight.copy_(weight.flatten()[torch.randperm(weight.numel()).to(weight.device)].view(weight.shape))
    return replace(model, net=net)
