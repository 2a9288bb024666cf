"""Definition D.2's recursion. An explanation may grow, shrink or come back, so nothing here is monotonic."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from fpray.core.work import Failure
from fpray.families.rationales.settings import Rationale
from fpray.families.rationales.words import find_answer, words
from fpray.models.language.chat import Reply, Turn
from fpray.recursion.loop import System

Ask = Callable[[Sequence[Turn], int], list[Reply | Failure]]
Embed = Callable[[str], Tensor | None]


class State(NamedTuple):
    explanation: Reply | None
    """The first state has none."""
    reply: Reply
    """To the prompt, with the explanation in view."""
    answer: str | None
    embedding: Tensor | None = None

    @property
    def said(self) -> str:
        """The answer or, where none was found, the whole reply."""
        return self.reply.text if self.answer is None else self.answer


def similarity(state: State, other: State) -> float | None:
    return None if state.embedding is None or other.embedding is None else float(state.embedding @ other.embedding)


@dataclass(frozen=True)
class Explaining(System[State]):
    ask: Ask
    settings: Rationale
    prompts: Sequence[str]
    embed: Embed | None = None

    def answer(self, rows: Sequence[int], explanations: Sequence[Reply | None]) -> list[State | Failure]:
        """The model f: the state that each explanation, or none, leads to."""
        turns = [self.answering(row, e) for row, e in zip(rows, explanations, strict=True)]
        replies, pattern = self.ask(turns, self.settings.answer_tokens), self.settings.answer_pattern
        return [
            reply if isinstance(reply, Failure) else State(explanation, reply, find_answer(pattern, reply))
            for explanation, reply in zip(explanations, replies, strict=True)
        ]

    def answering(self, row: int, explanation: Reply | None) -> Turn:
        templates, prompt = self.settings.templates, self.prompts[row]
        template = templates.answer if explanation is None else templates.answer_again
        message = template.format(prompt=prompt, explanation=explanation and explanation.text)
        return Turn(message, templates.lead.format(prompt=prompt))

    def explaining(self, row: int, state: State) -> Turn:
        templates, explanation = self.settings.templates, state.explanation
        template = templates.explain if explanation is None else templates.explain_again
        return Turn(
            template.format(prompt=self.prompts[row], answer=state.said, explanation=explanation and explanation.text)
        )

    def step(self, rows: Sequence[int], states: Sequence[State]) -> list[State | Failure]:
        turns = [self.explaining(row, state) for row, state in zip(rows, states, strict=True)]
        replies = self.ask(turns, self.settings.explanation_tokens)
        written = {row: reply for row, reply in zip(rows, replies, strict=True) if not isinstance(reply, Failure)}
        answered = map(self._embedded, self.answer(list(written), list(written.values())))
        return [reply if isinstance(reply, Failure) else next(answered) for reply in replies]

    def _embedded(self, state: State | Failure) -> State | Failure:
        if isinstance(state, Failure) or state.explanation is None or self.embed is None:
            return state
        return state._replace(embedding=self.embed(state.explanation.text))

    def returned(self, path: Sequence[State], earlier: int) -> bool:
        new, old = path[-1], path[earlier]
        # The state that closes a trace is not recorded, so an answer that changed in it would never be seen.
        if new.explanation is None or old.explanation is None or _verdict(new) != _verdict(old):
            return False
        if words(new.explanation.text) == words(old.explanation.text):
            return True
        alike, wanted = similarity(new, old), self.settings.similarity
        return alike is not None and wanted is not None and alike >= wanted.threshold

    def empty(self, state: State) -> bool:
        return state.explanation is not None and not words(state.explanation.text)


def _verdict(state: State) -> tuple[bool, tuple[str, ...]]:
    return state.answer is None, words(state.said)
