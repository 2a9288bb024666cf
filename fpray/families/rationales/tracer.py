"""From a shard of prompts to its rows of `traces` and `steps`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from fpray.core.rows import Row
from fpray.core.work import Failure, InputRow
from fpray.families.rationales.rows import RationaleStep, RationaleTrace
from fpray.families.rationales.settings import RationalesJob
from fpray.families.rationales.system import Ask, Embed, Exchange, Rationalizing, similarity
from fpray.families.rationales.words import same_answer, words
from fpray.inputs.cells import storable
from fpray.inputs.text.readable import unreadable
from fpray.models.language.chat import Reply
from fpray.recursion.judging import judge, set_overlap
from fpray.recursion.loop import Trace, recurse

BLANK = Reply("", 0, cut_off=False)


@dataclass(frozen=True)
class RationaleTracer:
    """One rationales experiment, set up on a worker's model."""

    job: RationalesJob
    ask: Ask
    embed: Embed | None = None
    fit_batches_to: Callable[[int], None] = lambda n_inputs: None

    def __call__(self, shard: Sequence[InputRow]) -> list[Row]:
        self.fit_batches_to(len(shard))
        rows: list[Row] = []
        readable = []
        for row in shard:
            if failure := unreadable(row.input):
                rows.append(_failed(row, failure.cause))
            else:
                readable.append(row)

        answered = []
        starts = []
        for row, start in zip(readable, self._answer(readable, None), strict=True):
            if isinstance(start, Failure):
                rows.append(_failed(row, start.cause))
            elif start.answer is None:
                rows.append(_failed(row, _why_unanswered(start.reply)))
            else:
                answered.append(row)
                starts.append(start)

        traces = recurse(self._system(answered), starts, self.job.max_steps)
        for row, trace, control in zip(answered, traces, self._answer(answered, BLANK), strict=True):
            if trace.error:
                rows.append(_failed(row, trace.error))
            else:
                steps = _steps(row, trace.path)
                rows += [_trace_row(row, trace, steps, control), *steps]
        return rows

    def _system(self, rows: Sequence[InputRow]) -> Rationalizing:
        return Rationalizing(self.ask, self.job.explainer, [row.input for row in rows], self.embed)

    def _answer(self, rows: Sequence[InputRow], explanation: Reply | None) -> list[Exchange | Failure]:
        """Each prompt's answer, with this explanation in view, or with none."""
        return self._system(rows).answer(range(len(rows)), [explanation] * len(rows))


def _failed(row: InputRow, cause: str) -> RationaleTrace:
    failed = RationaleTrace.failed(row.id, cause)
    failed.prompt = storable(row.input)
    return failed


def _why_unanswered(reply: Reply) -> str:
    key = "answer_tokens" if reply.cut_off else "answer_pattern"
    return f"the first reply has no whole answer, so there is none to keep. See explainer.{key}: {reply.text!r}"


def _steps(row: InputRow, path: Sequence[Exchange]) -> list[RationaleStep]:
    reference = row.columns["answer"]
    steps = [
        RationaleStep(
            input_id=row.id,
            step=number,
            holds=same_answer(state.answer, path[0].answer),
            model_answer=state.answer,
            correct=None if reference is None else same_answer(state.answer, reference),
            reply=state.reply.text,
            reply_cut_off=state.reply.cut_off,
        )
        for number, state in enumerate(path)
    ]
    for step, (previous, state) in zip(steps[1:], pairwise(path), strict=True):
        assert state.explanation is not None
        step.text = state.explanation.text
        step.text_cut_off = state.explanation.cut_off
        step.n_tokens = state.explanation.n_tokens
        step.size = len(words(state.explanation.text))
        step.jaccard_previous = _word_overlap(state.explanation, previous.explanation)
        step.jaccard_first = _word_overlap(state.explanation, path[1].explanation)
        step.similarity_previous = similarity(state, previous)
    return steps


def _word_overlap(explanation: Reply, other: Reply | None) -> float | None:
    if other is None:
        return None
    return set_overlap(set(words(explanation.text)), set(words(other.text)))


def _trace_row(
    row: InputRow, trace: Trace[Exchange], steps: Sequence[RationaleStep], control: Exchange | Failure
) -> RationaleTrace:
    first, final = steps[0], steps[-1]
    states = trace.path if trace.closing is None else [*trace.path, trace.closing]
    judged = judge(RationaleTrace, trace, steps)
    judged.prompt = row.input
    judged.size = steps[1].size
    judged.first_answer = first.model_answer
    judged.final_answer = final.model_answer
    judged.final_text = final.text
    judged.correct = first.correct
    judged.final_correct = final.correct
    judged.cut_off = any(state.explanation.cut_off for state in states if state.explanation is not None)
    if not isinstance(control, Failure):
        judged.kept_by_template = same_answer(control.answer, first.model_answer)
    return judged
