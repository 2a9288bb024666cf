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
"""From turns, and the most tokens that a reply may have, to the model's replies."""
Embed = Callable[[str], Tensor | None]
"""From a text to its embedding of unit length, if it can have one."""


class Exchange(NamedTuple):
    """A state of the recursion: an explanation, and how the model answers the prompt with that in view."""

    explanation: Reply | None
    """The first state has none."""
    reply: Reply
    answer: str | None
    """The part of the reply that is its answer, if one was found."""
    embedding: Tensor | None = None
    """The explanation's, if the job compares explanations by similarity."""

    @property
    def said(self) -> str:
        """The answer or, where none was found, the whole reply."""
        return self.reply.text if self.answer is None else self.answer


def similarity(state: Exchange, other: Exchange) -> float | None:
    """The cosine between two explanations, if both have embeddings."""
    if state.embedding is None or other.embedding is None:
        return None
    return float(state.embedding @ other.embedding)


@dataclass(frozen=True)
class Rationalizing(System[Exchange]):
    """In each step the model explains its answer, and then answers again with that explanation in view."""

    ask: Ask
    settings: Rationale
    prompts: Sequence[str]
    """One for each row."""
    embed: Embed | None = None

    def answering(self, row: int, explanation: Reply | None) -> Turn:
        """The turn that asks for an answer to a row's prompt."""
        templates = self.settings.templates
        prompt = self.prompts[row]
        if explanation is None:
            message = templates.answer.format(prompt=prompt)
        else:
            message = templates.answer_again.format(prompt=prompt, explanation=explanation.text)
        return Turn(message, templates.lead.format(prompt=prompt))

    def explaining(self, row: int, state: Exchange) -> Turn:
        """The turn that asks why a state's answer is the answer."""
        templates = self.settings.templates
        prompt = self.prompts[row]
        if state.explanation is None:
            return Turn(templates.explain.format(prompt=prompt, answer=state.said))
        return Turn(
            templates.explain_again.format(prompt=prompt, answer=state.said, explanation=state.explanation.text)
        )

    def answer(self, rows: Sequence[int], explanations: Sequence[Reply | None]) -> list[Exchange | Failure]:
        """The paper's model f: the state that each row's explanation, or none, leads to."""
        turns = [self.answering(row, explanation) for row, explanation in zip(rows, explanations, strict=True)]
        replies = self.ask(turns, self.settings.answer_tokens)
        states: list[Exchange | Failure] = []
        for explanation, reply in zip(explanations, replies, strict=True):
            if isinstance(reply, Failure):
                states.append(reply)
            else:
                answer = find_answer(self.settings.answer_pattern, reply)
                states.append(Exchange(explanation, reply, answer))
        return states

    def step(self, rows: Sequence[int], states: Sequence[Exchange]) -> list[Exchange | Failure]:
        turns = [self.explaining(row, state) for row, state in zip(rows, states, strict=True)]
        replies = self.ask(turns, self.settings.explanation_tokens)

        following: dict[int, Exchange | Failure] = {}
        explanations: dict[int, Reply] = {}
        for row, reply in zip(rows, replies, strict=True):
            if isinstance(reply, Failure):
                following[row] = reply
            else:
                explanations[row] = reply

        answered = self.answer(list(explanations), list(explanations.values()))
        for row, state in zip(explanations, answered, strict=True):
            following[row] = self._with_embedding(state)
        return [following[row] for row in rows]

    def _with_embedding(self, state: Exchange | Failure) -> Exchange | Failure:
        if isinstance(state, Failure) or state.explanation is None or self.embed is None:
            return state
        return state._replace(embedding=self.embed(state.explanation.text))

    def returned(self, path: Sequence[Exchange], earlier: int) -> bool:
        new = path[-1]
        old = path[earlier]
        if new.explanation is None or old.explanation is None:
            return False
        # The state that closes a trace is not recorded, so an answer that changed in it would never be seen.
        if not _say_the_same(new, old):
            return False
        if words(new.explanation.text) == words(old.explanation.text):
            return True

        cosine = similarity(new, old)
        if cosine is None or self.settings.similarity is None:
            return False
        return cosine >= self.settings.similarity.threshold

    def empty(self, state: Exchange) -> bool:
        return state.explanation is not None and not words(state.explanation.text)


def _say_the_same(state: Exchange, other: Exchange) -> bool:
    """Do they have the same answer, or else both none and the same reply?"""
    has_answer = state.answer is not None
    other_has_answer = other.answer is not None
    return has_answer == other_has_answer and words(state.said) == words(other.said)
