"""From a shard of prompts to its rows of `traces`, `steps` and `controls`."""

import math
from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fpray.core.errors import JobError, describe
from fpray.core.seeds import input_seed
from fpray.core.work import Columns, Failure, InputRow, Record, Tables
from fpray.families.sae import scoring, theory
from fpray.families.sae.autoencoder import Autoencoder, Sae
from fpray.families.sae.settings import SaeJob
from fpray.families.sae.system import Reconstructing, State, start, support_repeat_step
from fpray.inputs.text.readable import storable
from fpray.models.language import backends
from fpray.models.language.model import LanguageModel
from fpray.models.language.patching import Reading
from fpray.recursion import properties
from fpray.recursion.loop import Trace, recurse
from fpray.recursion.verdict import error_row, jaccard, judge, record

SKETCH = 128
COLUMNS: dict[str, Columns] = {
    "traces": {
        **dict.fromkeys(("prompt", "token", "final_token"), str),
        **dict.fromkeys(("prediction_break_step", "support_repeat_step"), int),
        **dict.fromkeys(("norm", "final_norm", "first_change", "first_kl"), float),
        "answer_is_token": bool,
        **theory.COLUMNS,
        "final_sketch": list[float],
    },
    "steps": {"relative_change": float, "latent_values": list[float], **scoring.COLUMNS},
}
PROBES = (
    "The committee met on Tuesday to discuss the budget, and agreed to postpone the vote until March.",
    "Water boils at a lower temperature on a mountain, because the air pressure there is lower.",
    "She opened the door, looked at the empty street, and decided that she would walk home after all.",
    "To install the package, download the archive and run the setup script from a terminal window.",
)


class Experiment:
    def __init__(self, lm: LanguageModel, sae: Autoencoder, job: SaeJob, controlled: Collection[int] = ()) -> None:
        self.lm, self.sae, self.job, self.controlled = lm, sae.to(lm.device), job, controlled
        self.patcher = backends.patcher(lm, job.explainer.module or "", job.explainer.position)
        activations = self._check_reconstruction()
        self.linear = None if isinstance(sae, Sae) else theory.linear_reason(self.sae, activations)
        width = activations.shape[1]
        self.projection = (
            np.eye(width) if width <= SKETCH else np.random.RandomState(0).randn(width, SKETCH) / SKETCH**0.5
        )

    @torch.no_grad()
    def _check_reconstruction(self) -> torch.Tensor:
        settings = self.job.explainer
        encoded = [self.lm.encode(text, settings.prepend_bos) for text in PROBES]
        # The first token's activation is many times the others, and SAEs are not trained on it.
        z = torch.cat([self.patcher.outputs([t])[0, 1:].float() for t in encoded if not isinstance(t, Failure)])
        try:
            found = self.sae(z).reconstruction
        except Exception as error:
            raise JobError(
                f"explainer.source: on activations of width {z.shape[1]}, from `{settings.module}`, "
                f"the SAE raised {describe(error)}"
            ) from error
        if found.shape != z.shape:
            raise JobError(
                f"explainer.source: it turns width {z.shape[1]} into {found.shape[-1]}, and can't be iterated."
            )
        truth, found = (x - x.mean(1, keepdim=True) * bool(settings.center) for x in (z, found))
        explained = float(1 - (truth - found).square().sum() / (truth - truth.mean(0)).square().sum())
        if settings.min_explained_variance != "any" and not explained >= settings.min_explained_variance:
            raise JobError(
                f"explainer.hookpoint: the SAE explains {explained:.0%} of the variance of `{settings.module}` "
                "on plain English, so it seems to be for another layer or model. If it is the one you mean, "
                "set `explainer.min_explained_variance: any`."
            )
        return z

    def __call__(self, rows: Sequence[InputRow]) -> Tables:
        tables: Tables = {"traces": [], "steps": [], "controls": []}
        usable, prompts = [], []
        for row in rows:
            if isinstance(tokens := self.encode(row.input), Failure):
                tables["traces"].append(error_row(row.id, tokens.cause) | {"prompt": storable(row.input)})
            else:
                usable.append(row)
                prompts.append(tokens)
        if usable:
            self._trace(usable, self.patcher.read(prompts, self.job.explainer.position), tables)
        return tables

    def encode(self, prompt: str | None) -> list[int] | Failure:
        tokens, position = self.lm.encode(prompt, self.job.explainer.prepend_bos), self.job.explainer.position
        if not isinstance(tokens, Failure) and not -len(tokens) <= position < len(tokens):
            return Failure(f"the prompt has {len(tokens)} tokens, and so no position {position}")
        return tokens

    def _trace(self, rows: Sequence[InputRow], readings: Sequence[Reading], tables: Tables) -> None:
        starts = [start(z) for z in torch.stack([reading.z for reading in readings]).float().cpu().numpy()]
        norms = [state.norm for state in starts] if self.job.explainer.rescale else None
        traces = recurse(Reconstructing(self.sae, self.lm.device, norms), starts, self.job.max_steps)
        paths = [np.stack([state.z for state in trace.path]) for trace in traces]
        answers = [row.columns["answer"] for row in rows]

        controlled = []
        for i, steps in enumerate(scoring.score(self.patcher, readings, paths, answers)):
            row, trace = rows[i], traces[i]
            if steps[0]["prediction"] is None:
                tables["traces"].append(error_row(row.id, "the model's logits are not finite") | {"prompt": row.input})
                continue
            _describe(trace.path, steps)
            verdict = self._judge(trace, steps, row) | self._explain(trace, paths[i])
            verdict["answer_is_token"] = bool(self.lm.tokens_for(answers[i])) if answers[i] else None
            record(tables, row.id, verdict, steps)
            controlled += [i] if row.id in self.controlled else []

        noisy = [_noise_like(paths[i], input_seed(self.job.seed, rows[i].id)) for i in controlled]
        scored = scoring.score(self.patcher, [readings[i] for i in controlled], noisy, [answers[i] for i in controlled])
        for i, steps in zip(controlled, scored, strict=True):
            # Noise is no map, so it has no outcome of its own to certify.
            unsettled = dict.fromkeys(("outcome", "period", "certified", "diverged_step"))
            verdict = self._judge(traces[i], steps, rows[i]) | unsettled
            tables["controls"].append({"input_id": rows[i].id, "control": "noise", **verdict})

    def _judge(self, trace: Trace[State], steps: list[Record], row: InputRow) -> Record:
        properties.test(self.job.properties, steps)
        breaks = (k for k, step in enumerate(steps) if step["prediction"] != steps[0]["prediction"])
        first = steps[min(1, len(steps) - 1)]
        # A lossless SAE has a fixed point at once: section 3.3.
        return judge(trace, steps, unchanged_certifies=True) | {
            "prompt": row.input,
            "token": steps[0].get("token"),
            "final_token": steps[-1].get("token"),
            "prediction_break_step": next(breaks, None),
            "first_kl": first.get("kl"),
        }

    def _explain(self, trace: Trace[State], path: NDArray[np.float32]) -> Record:
        first, last = trace.path[0], next((s for s in reversed(trace.path) if math.isfinite(s.norm)), trace.path[0])
        ending = path[-trace.period :].mean(0, dtype=np.float64) if trace.period else last.z
        found: Record = {
            "support_repeat_step": support_repeat_step(trace),
            "size": _size((*trace.path, trace.closing)[1]),
            "final_size": _size(trace.path[-1] if trace.n_steps else trace.closing),
            "norm": first.norm,
            "final_norm": trace.path[-1].norm,
            "first_change": _relative(*trace.path[:2]) if trace.n_steps else 0.0,
            "final_sketch": ending @ self.projection,
        }
        if self.job.explainer.rescale:
            return found
        if isinstance(self.sae, Sae) and self.sae.normalize == "none" and last.latents is not None:
            return found | theory.reason(self.sae, last.latents, last.z)
        return found | (self.linear or {})


def _describe(path: Sequence[State], steps: list[Record]) -> None:
    """Add what can be seen of the states themselves."""
    steps[0]["norm"] = path[0].norm
    sets: list[Any] = [None if state.latents is None else set(state.latents.tolist()) for state in path]
    for k, (before, state) in enumerate(pairwise(path), 1):
        steps[k] |= {
            "norm": state.norm,
            "relative_change": _relative(before, state),
            "latents": state.latents,
            "latent_values": state.values,
            "size": len(sets[k]),
            "jaccard_previous": _overlap(sets[k], sets[k - 1]) if k > 1 else None,
            "jaccard_first": _overlap(sets[k], sets[1]),
        }


def _relative(before: State, state: State) -> float | None:
    return state.moved / before.norm if before.norm else None


def _size(state: State | None) -> int | None:
    return None if state is None or state.latents is None else len(state.latents)


def _overlap(latents: set[int], others: set[int]) -> float:
    return jaccard(len(latents & others), len(latents), len(others))


def _noise_like(path: NDArray[np.float32], seed: int) -> NDArray[np.float32]:
    """A path that is as far from the start at each step as the SAE's, in one random direction."""
    direction = np.random.RandomState(seed).randn(path.shape[1])
    errors = np.linalg.norm(path.astype(np.float64) - path[0], axis=1, keepdims=True)
    with np.errstate(over="ignore", invalid="ignore"):
        return (path[0] + errors * direction / np.linalg.norm(direction)).astype(np.float32)
