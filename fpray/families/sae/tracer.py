"""From a shard of inputs to its rows of `traces`, `steps`, `drivers`, `sinks` and `controls`."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray

from fpray.core.rows import Row
from fpray.core.seeds import input_seed
from fpray.core.work import Failure, InputRow
from fpray.families.sae.autoencoder import Autoencoder
from fpray.families.sae.causes import Causes
from fpray.families.sae.encoding import TextEncoder
from fpray.families.sae.preflight import check_reconstruction, probe_activations, probe_prompts
from fpray.families.sae.reading import ReadInput, read_prompts, read_tokens
from fpray.families.sae.rows import SaeStep, SaeTrace, SinkRow
from fpray.families.sae.scoring import PromptPath, score
from fpray.families.sae.settings import SaeJob
from fpray.families.sae.sinks import Sinks
from fpray.families.sae.system import Activation, Reconstructing, finite_part, first_activation, support_repeat_step
from fpray.inputs.cells import storable
from fpray.models.language import backends
from fpray.models.language.model import LanguageModel
from fpray.models.language.patching import LAST_TOKEN
from fpray.recursion.classes import NOT_FINITE
from fpray.recursion.judging import judge, set_overlap
from fpray.recursion.loop import Outcome, Trace, recurse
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
        settings = job.explainer
        self.lm = lm
        self.job = job
        self.properties = properties
        self.controlled_ids = controlled_ids
        self.encoder = TextEncoder(lm, settings)
        # A token of a corpus is the last of the text up to there.
        self.position = LAST_TOKEN if settings.position == "all" else settings.position
        self.patcher = backends.patcher(lm, settings.module or "", self.position)
        self.sinks = Sinks(self.patcher, probe_prompts(lm, settings))

        activations = probe_activations(self.patcher, self.sinks)
        sae = sae.to(lm.device)
        check_reconstruction(sae, activations, settings)
        self.sae = sae.without(settings.ablate) if settings.ablate else sae
        self.projection = _projection(activations.shape[1])
        self.causes = Causes(self.sae, self.patcher, activations, self.sinks.probes[0], settings.rescale)

    def __call__(self, shard: Sequence[InputRow]) -> list[Row]:
        is_corpus = self.job.explainer.position == "all"
        if is_corpus:
            starts = read_tokens(shard, self.patcher, self.sinks)
        else:
            starts = read_prompts(shard, self.encoder, self.patcher, self.sinks, self.position)

        rows: list[Row] = []
        usable = []
        for row in shard:
            start = starts[row.id]
            if isinstance(start, Failure):
                rows.append(_failed(row.id, None if is_corpus else row.input, start.cause))
                continue
            if start.is_sink:
                rows.append(SinkRow(input_id=row.id))
            if start.is_sink and is_corpus:
                rows.append(SaeTrace(input_id=row.id, outcome=Outcome.LEFT_OUT.value, prompt=start.prompt))
            else:
                usable.append(start)
        if usable:
            rows += self._trace(usable)
        return rows

    def _trace(self, starts: Sequence[ReadInput]) -> Iterator[Row]:
        vectors = torch.stack([start.reading.z for start in starts]).float().cpu().numpy()
        first_states = [first_activation(z) for z in vectors]
        norms = [state.norm for state in first_states] if self.job.explainer.rescale else None
        traces = recurse(Reconstructing(self.sae, self.lm.device, norms), first_states, self.job.max_steps)
        paths = [
            PromptPath(start.input_id, start.reading, np.stack([state.z for state in trace.path]), start.answer_tokens)
            for start, trace in zip(starts, traces, strict=True)
        ]

        controlled = []
        sound_traces = {}
        for i, steps in enumerate(score(self.patcher, paths)):
            start = starts[i]
            if steps[0].prediction is None:
                yield _failed(start.input_id, start.prompt, NOT_FINITE)
                continue
            _describe_states(traces[i].path, steps)
            judged = self._with_geometry(self._judge(start, traces[i], steps), traces[i], paths[i])
            judged.answer_is_token = start.answer_is_token
            yield replace(judged, **vars(self.causes.reasons(traces[i])))
            yield from steps
            sound_traces[start.input_id] = traces[i]
            if start.input_id in self.controlled_ids:
                controlled.append(i)

        yield from self.causes.driver_rows(sound_traces)

        noisy_paths = [self._noise_like(paths[i]) for i in controlled]
        for i, steps in zip(controlled, score(self.patcher, noisy_paths), strict=True):
            # Noise is no map, so it has no outcome of its own to certify.
            judged = self._judge(starts[i], traces[i], steps)
            unsettled = replace(judged, outcome=None, period=None, certified=None, diverged_step=None)
            yield ControlRow(input_id=starts[i].input_id, control="noise", trace=unsettled)

    def _judge(self, start: ReadInput, trace: Trace[Activation], steps: Sequence[SaeStep]) -> SaeTrace:
        """Test the properties, and say what the model's predictions did along the way."""
        apply_properties(self.properties, steps, first=steps[0])
        # A lossless SAE has a fixed point at once: section 3.3.
        judged = judge(SaeTrace, trace, steps, unchanged_certifies=True)
        breaks = [step.step for step in steps if step.prediction != steps[0].prediction]
        judged.prompt = start.prompt
        judged.token = steps[0].token
        judged.final_token = steps[-1].token
        judged.prediction_break_step = min(breaks, default=None)
        judged.first_kl = steps[min(1, trace.n_steps)].kl
        return judged

    def _with_geometry(self, judged: SaeTrace, trace: Trace[Activation], path: PromptPath) -> SaeTrace:
        """The row with what can be said of the vectors themselves."""
        last_finite = finite_part(trace.path)[-1]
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
        return judged

    def _noise_like(self, path: PromptPath) -> PromptPath:
        """A path that is as far from the start at each step as the SAE's, in one random direction."""
        start = path.vectors[0]
        direction = np.random.RandomState(input_seed(self.job.seed, path.input_id)).randn(len(start))
        errors = np.linalg.norm(path.vectors.astype(np.float64) - start, axis=1, keepdims=True)
        with np.errstate(over="ignore", invalid="ignore"):
            noisy = start + errors * direction / np.linalg.norm(direction)
            return path._replace(vectors=noisy.astype(np.float32))


def _failed(input_id: int, prompt: str | None, cause: str) -> SaeTrace:
    failed = SaeTrace.failed(input_id, cause)
    failed.prompt = storable(prompt)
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
