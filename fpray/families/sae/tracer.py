"""From a shard of prompts to its rows of `traces`, `steps` and `controls`."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray

from fpray.core.rows import Row
from fpray.core.seeds import input_seed
from fpray.core.work import Failure, InputRow
from fpray.families.sae import theory
from fpray.families.sae.autoencoder import Autoencoder, Sae
from fpray.families.sae.preflight import check_reconstruction, probe_activations
from fpray.families.sae.rows import SaeStep, SaeTrace
from fpray.families.sae.scoring import PromptPath, score
from fpray.families.sae.settings import SaeJob
from fpray.families.sae.system import Activation, Reconstructing, first_activation, support_repeat_step
from fpray.inputs.cells import storable
from fpray.models.language import backends
from fpray.models.language.model import LanguageModel
from fpray.models.language.patching import Reading
from fpray.recursion.classes import NOT_FINITE
from fpray.recursion.judging import judge, set_overlap
from fpray.recursion.loop import Trace, recurse
from fpray.recursion.properties import Property, apply_properties
from fpray.recursion.rows import ControlRow

SKETCH_WIDTH = 128


class SaeTracer:
    """One SAE experiment, set up on a worker's model. An SAE that doesn't fit the model is refused here."""

    def __init__(
        self,
        lm: LanguageModel,
        sae: Autoencoder,
        job: SaeJob,
        properties: Sequence[Property[SaeStep]],
        controlled_ids: Collection[int] = (),
    ) -> None:
        self.lm = lm
        self.sae = sae.to(lm.device)
        self.job = job
        self.properties = properties
        self.controlled_ids = controlled_ids
        self.patcher = backends.patcher(lm, job.explainer.module or "", job.explainer.position)

        activations = probe_activations(self.patcher, job.explainer)
        check_reconstruction(self.sae, activations, job.explainer)
        self.projection = _projection(activations.shape[1])
        self.linear_reasons = theory.Reasons() if isinstance(sae, Sae) else theory.linear_reasons(self.sae, activations)

    def __call__(self, shard: Sequence[InputRow]) -> list[Row]:
        rows: list[Row] = []
        usable = []
        prompts = []
        for row in shard:
            tokens = self.encode(row.input)
            if isinstance(tokens, Failure):
                rows.append(_failed(row, tokens.cause))
            else:
                usable.append(row)
                prompts.append(tokens)
        if usable:
            rows += self._trace(usable, self.patcher.read(prompts, self.job.explainer.position))
        return rows

    def encode(self, prompt: str | None) -> list[int] | Failure:
        """The prompt's tokens, if it has one at the job's position."""
        position = self.job.explainer.position
        tokens = self.lm.encode(prompt, self.job.explainer.prepend_bos)
        if not isinstance(tokens, Failure) and not -len(tokens) <= position < len(tokens):
            return Failure(f"the prompt has {len(tokens)} tokens, and so no position {position}")
        return tokens

    def _trace(self, rows: Sequence[InputRow], readings: Sequence[Reading]) -> Iterator[Row]:
        vectors = torch.stack([reading.z for reading in readings]).float().cpu().numpy()
        starts = [first_activation(z) for z in vectors]
        norms = [start.norm for start in starts] if self.job.explainer.rescale else None
        traces = recurse(Reconstructing(self.sae, self.lm.device, norms), starts, self.job.max_steps)
        paths = [
            PromptPath(row.id, reading, np.stack([state.z for state in trace.path]), row.columns["answer"])
            for row, reading, trace in zip(rows, readings, traces, strict=True)
        ]

        controlled = []
        for i, steps in enumerate(score(self.patcher, paths)):
            if steps[0].prediction is None:
                yield _failed(rows[i], NOT_FINITE)
                continue
            _describe_states(traces[i].path, steps)
            judged = self._judge(rows[i], traces[i], steps)
            yield self._with_geometry(judged, traces[i], paths[i])
            yield from steps
            if rows[i].id in self.controlled_ids:
                controlled.append(i)

        noisy_paths = [self._noise_like(paths[i]) for i in controlled]
        for i, steps in zip(controlled, score(self.patcher, noisy_paths), strict=True):
            # Noise is no map, so it has no outcome of its own to certify.
            judged = self._judge(rows[i], traces[i], steps)
            unsettled = replace(judged, outcome=None, period=None, certified=None, diverged_step=None)
            yield ControlRow(input_id=rows[i].id, control="noise", trace=unsettled)

    def _judge(self, row: InputRow, trace: Trace[Activation], steps: Sequence[SaeStep]) -> SaeTrace:
        """Test the properties, and say what the model's predictions did along the way."""
        apply_properties(self.properties, steps, first=steps[0])
        # A lossless SAE has a fixed point at once: section 3.3.
        judged = judge(SaeTrace, trace, steps, unchanged_certifies=True)
        breaks = [step.step for step in steps if step.prediction != steps[0].prediction]
        judged.prompt = row.input
        judged.token = steps[0].token
        judged.final_token = steps[-1].token
        judged.prediction_break_step = min(breaks, default=None)
        judged.first_kl = steps[min(1, trace.n_steps)].kl
        return judged

    def _with_geometry(self, judged: SaeTrace, trace: Trace[Activation], path: PromptPath) -> SaeTrace:
        """The row with what can be said of the vectors themselves, and of why they ended so."""
        finite_states = [state for state in trace.path if math.isfinite(state.norm)]
        last_finite = finite_states[-1] if finite_states else trace.path[0]
        ending = path.vectors[-trace.period :].mean(0, dtype=np.float64) if trace.period else last_finite.z
        # An activation that comes back at once has its only code in the application that closed the trace.
        coded = trace.path[1:] if trace.n_steps else [trace.closing]

        judged.size = _n_active(coded[0])
        judged.final_size = _n_active(coded[-1])
        judged.support_repeat_step = support_repeat_step(trace)
        judged.norm = trace.path[0].norm
        judged.final_norm = trace.path[-1].norm
        judged.first_change = _relative_change(trace.path[0], trace.path[1]) if trace.n_steps else 0.0
        judged.final_sketch = ending @ self.projection
        if path.answer:
            judged.answer_is_token = bool(self.lm.tokens_for(path.answer))
        return replace(judged, **vars(self._reasons(last_finite)))

    def _reasons(self, last: Activation) -> theory.Reasons:
        if self.job.explainer.rescale:
            return theory.Reasons()
        if isinstance(self.sae, Sae) and self.sae.normalize == "none" and last.latents is not None:
            return theory.affine_reasons(self.sae, last.latents, last.z)
        return self.linear_reasons

    def _noise_like(self, path: PromptPath) -> PromptPath:
        """A path that is as far from the start at each step as the SAE's, in one random direction."""
        start = path.vectors[0]
        direction = np.random.RandomState(input_seed(self.job.seed, path.input_id)).randn(len(start))
        errors = np.linalg.norm(path.vectors.astype(np.float64) - start, axis=1, keepdims=True)
        with np.errstate(over="ignore", invalid="ignore"):
            noisy = start + errors * direction / np.linalg.norm(direction)
            return path._replace(vectors=noisy.astype(np.float32))


def _failed(row: InputRow, cause: str) -> SaeTrace:
    failed = SaeTrace.failed(row.id, cause)
    failed.prompt = storable(row.input)
    return failed


def _projection(width: int) -> NDArray[np.float64]:
    """The same for every experiment of this width, so that their sketches can be compared."""
    if width <= SKETCH_WIDTH:
        return np.eye(width)
    return np.random.RandomState(0).randn(width, SKETCH_WIDTH) / SKETCH_WIDTH**0.5


def _describe_states(path: Sequence[Activation], steps: Sequence[SaeStep]) -> None:
    """Give the steps what can be seen of the states themselves."""
    steps[0].norm = path[0].norm
    active = [set() if state.latents is None else set(state.latents.tolist()) for state in path]
    for k, (previous, state) in enumerate(pairwise(path), 1):
        step = steps[k]
        step.norm = state.norm
        step.relative_change = _relative_change(previous, state)
        step.latents = state.latents
        step.latent_values = state.values
        step.size = len(active[k])
        step.jaccard_first = set_overlap(active[k], active[1])
        if k > 1:
            step.jaccard_previous = set_overlap(active[k], active[k - 1])


def _relative_change(previous: Activation, state: Activation) -> float | None:
    return state.moved / previous.norm if previous.norm else None


def _n_active(state: Activation | None) -> int | None:
    if state is None or state.latents is None:
        return None
    return len(state.latents)
