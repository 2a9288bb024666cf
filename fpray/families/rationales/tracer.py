"""From a shard of prompts to its rows of `traces` and `steps`."""

from collections.abc import Sequence
from dataclasses import dataclass

from fpray.core.work import Columns, Failure, InputRow, Record, Tables
from fpray.families.rationales.settings import RationalesJob
from fpray.families.rationales.system import Ask, Embed, Explaining, State, similarity
from fpray.families.rationales.words import same_answer, words
from fpray.inputs.text.readable import storable, unreadable
from fpray.models.language.chat import Reply
from fpray.recursion.loop import Trace, recurse
from fpray.recursion.verdict import error_row, jaccard, judge, record

COLUMNS: dict[str, Columns] = {
    "traces": {
        **dict.fromkeys(("prompt", "first_answer", "final_answer", "final_text"), str),
        **dict.fromkeys(("correct", "final_correct", "cut_off", "kept_by_template"), bool),
    },
    "steps": {
        "model_answer": str,
        "correct": bool,
        "n_tokens": int,
        "similarity_previous": float,
        **dict.fromkeys(("text_cut_off", "reply_cut_off"), bool),
        **dict.fromkeys(("reply", "text"), str),
    },
}
BLANK = Reply("", 0, cut_off=False)


@dataclass(frozen=True)
class Experiment:
    job: RationalesJob
    ask: Ask
    embed: Embed | None = None

    def system(self, rows: Sequence[InputRow]) -> Explaining:
        return Explaining(self.ask, self.job.explainer, [row.input for row in rows], self.embed)

    def __call__(self, rows: Sequence[InputRow]) -> Tables:
        failures = {row.id: failure for row in rows if (failure := unreadable(row.input))}
        readable = [row for row in rows if row.id not in failures]
        starts = {}
        for row, start in zip(readable, self._answer(readable, None), strict=True):
            if isinstance(start, Failure) or start.answer is None:
                failures[row.id] = start if isinstance(start, Failure) else _unanswered(start.reply)
            else:
                starts[row.id] = start

        tables: Tables = {"traces": [], "steps": []}
        answered = [row for row in rows if row.id in starts]
        traces = recurse(self.system(answered), list(starts.values()), self.job.max_steps)
        for row, trace, control in zip(answered, traces, self._answer(answered, BLANK), strict=True):
            if trace.error:
                failures[row.id] = Failure(trace.error)
                continue
            steps = [_observe(trace.path[: k + 1], row.columns["answer"]) for k in range(len(trace.path))]
            record(tables, row.id, _judge(trace, steps, control) | {"prompt": row.input}, steps)
        for row in (row for row in rows if row.id in failures):
            tables["traces"].append(error_row(row.id, failures[row.id].cause) | {"prompt": storable(row.input)})
        return tables

    def _answer(self, rows: Sequence[InputRow], explanation: Reply | None) -> list[State | Failure]:
        return self.system(rows).answer(range(len(rows)), [explanation] * len(rows))


def _unanswered(reply: Reply) -> Failure:
    key = "answer_tokens" if reply.cut_off else "answer_pattern"
    return Failure(
        f"the first reply has no whole answer, so there is none to keep. See explainer.{key}: {reply.text!r}"
    )


def _observe(path: Sequence[State], reference: str | None) -> Record:
    """The record of the path's last state."""
    state = path[-1]
    found = {
        "prediction": None,
        "holds": same_answer(state.answer, path[0].answer),
        "model_answer": state.answer,
        "correct": None if reference is None else same_answer(state.answer, reference),
        "reply": state.reply.text,
        "reply_cut_off": state.reply.cut_off,
    }
    if state.explanation is None:
        return found
    return found | {
        "text": state.explanation.text,
        "text_cut_off": state.explanation.cut_off,
        "n_tokens": state.explanation.n_tokens,
        "size": len(words(state.explanation.text)),
        "jaccard_previous": _overlap(state.explanation, path[-2].explanation),
        "jaccard_first": _overlap(state.explanation, path[1].explanation),
        "similarity_previous": similarity(state, path[-2]),
    }


def _overlap(explanation: Reply, other: Reply | None) -> float | None:
    if other is None:
        return None
    own, others = set(words(explanation.text)), set(words(other.text))
    return jaccard(len(own & others), len(own), len(others))


def _judge(trace: Trace[State], steps: list[Record], control: State | Failure) -> Record:
    first, final = steps[0], steps[-1]
    explanations = (state.explanation for state in (*trace.path, trace.closing) if state)
    return judge(trace, steps) | {
        "size": steps[1]["size"],
        "first_answer": first["model_answer"],
        "final_answer": final["model_answer"],
        "final_text": final["text"],
        "correct": first["correct"],
        "final_correct": final["correct"],
        "cut_off": any(explanation.cut_off for explanation in explanations if explanation),
        "kept_by_template": None if isinstance(control, Failure) else same_answer(control.answer, trace.path[0].answer),
    }
