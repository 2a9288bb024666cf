"""From a shard of inputs to its rows of `traces`, `steps`, `drivers`, `sinks` and `controls`."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import torch

from fpray.core.rows import Row
from fpray.core.work import Failure, InputRow
from fpray.families.sae.autoencoder import Autoencoder
from fpray.families.sae.causes import Causes
from fpray.families.sae.encoding import TextEncoder
from fpray.families.sae.geometry import final_sketches, noise_like, sketching_matrix
from fpray.families.sae.preflight import check_reconstruction, probe_activations, probe_prompts
from fpray.families.sae.reading import ReadInput, read_prompts, read_tokens
from fpray.families.sae.rows import SaeStep, SaeTrace, SinkRow
from fpray.families.sae.scoring import PromptPath, score
from fpray.families.sae.settings import SaeJob
from fpray.families.sae.sinks import Sinks
from fpray.families.sae.states import Activation, support_repeat_step
from fpray.families.sae.system import Reconstructing
from fpray.inputs.cells import storable
from fpray.models.language import backends
from fpray.models.language.model import LanguageModel
from fpray.models.language.patching import LAST_TOKEN
from fpray.recursion.classes import NOT_FINITE
from fpray.recursion.judging import jaccard, judge
from fpray.recursion.loop import Outcome, Trace
from fpray.recursion.properties import Property, apply_properties
from fpray.recursion.rows import ControlRow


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
        self.sketching_matrix = sketching_matrix(activations.shape[1], lm.device)
        self.causes = Causes(self.sae, self.patcher, activations, self.sinks.probes[0], settings.rescale)

    def __call__(self, shard: Sequence[InputRow]) -> list[Row]:
        self.lm.fit_batches_to(len(shard))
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
        settings = self.job.explainer
        z = torch.stack([start.reading.z for start in starts]).float()
        stored = math.inf if settings.stored_latents == "all" else settings.stored_latents
        system = Reconstructing(self.sae, z, rescale=settings.rescale, stored=stored)
        traces = system.run(self.job.max_steps)
        paths = [
            PromptPath(start.input_id, start.reading, [state.place for state in trace.path], start.answer_tokens)
            for start, trace in zip(starts, traces, strict=True)
        ]
        all_steps = score(self.patcher, paths, system.history.vectors)
        sketches = final_sketches(traces, system.history, self.sketching_matrix)
        reasons = self.causes.reasons(system, traces)

        sound = []
        for row, (start, trace, steps) in enumerate(zip(starts, traces, all_steps, strict=True)):
            if steps[0].prediction is None:
                yield _failed(start.input_id, start.prompt, NOT_FINITE)
                continue
            sound.append(row)
            _describe_states(trace.path, steps)
            judged = self._judge(start, trace, steps)
            _describe_trace(trace, judged)
            yield replace(
                judged, answer_is_token=start.answer_is_token, final_sketch=sketches[row], **vars(reasons[row])
            )
            yield from steps
        yield from self.causes.driver_rows(system, traces, sound, [start.input_id for start in starts])

        controlled = [row for row in sound if starts[row].input_id in self.controlled_ids]
        if controlled:
            noisy_paths, noise = noise_like([paths[row] for row in controlled], system.history.vectors, self.job.seed)
            for row, steps in zip(controlled, score(self.patcher, noisy_paths, noise), strict=True):
                yield self._noise_control(starts[row], traces[row], steps)

    def _noise_control(self, start: ReadInput, trace: Trace[Activation], steps: Sequence[SaeStep]) -> ControlRow:
        """Noise is no map, so it has no outcome of its own to certify."""
        judged = self._judge(start, trace, steps)
        unsettled = replace(judged, outcome=None, period=None, certified=None, diverged_step=None)
        return ControlRow(input_id=start.input_id, control="noise", trace=unsettled)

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


def _failed(input_id: int, prompt: str | None, cause: str) -> SaeTrace:
    failed = SaeTrace.failed(input_id, cause)
    failed.prompt = storable(prompt)
    return failed


def _describe_trace(trace: Trace[Activation], judged: SaeTrace) -> None:
    """Give the trace's row what can be seen of the states themselves."""
    # An activation that comes back at once has its only code in the application that closed the trace.
    coded = trace.path[1:] if trace.n_steps else [trace.closing]
    assert coded[0] is not None and coded[-1] is not None
    judged.size = coded[0].size
    judged.final_size = coded[-1].size
    judged.support_repeat_step = support_repeat_step(trace)
    judged.norm = trace.path[0].norm
    judged.final_norm = trace.path[-1].norm
    judged.first_change = _relative_change(trace.path[0], trace.path[1]) if trace.n_steps else 0.0


def _describe_states(path: Sequence[Activation], steps: Sequence[SaeStep]) -> None:
    """The same for its steps."""
    steps[0].norm = path[0].norm
    for step, (previous, state) in zip(steps[1:], pairwise(path), strict=True):
        step.norm = state.norm
        step.relative_change = _relative_change(previous, state)
        step.latents = state.latents
        step.latent_values = state.values
        step.size = state.size
        step.jaccard_first = jaccard(state.shared_with_first, state.size, path[1].size)
        if previous.step > 0:
            step.jaccard_previous = jaccard(state.shared_with_previous, state.size, previous.size)


def _relative_change(previous: Activation, state: Activation) -> float | None:
    return state.moved / previous.norm if previous.norm else None
