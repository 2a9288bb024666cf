"""An explanation at each step, with the words that it gained and lost."""

from collections.abc import Iterator, Sequence

from fpray.core.work import Record
from fpray.families.pictures import Figure, Frame, Pictures, Queries, StoredTrace
from fpray.families.picturing import changes, film


def example(queries: Queries, stored: StoredTrace) -> Iterator[Figure]:
    """The prompt, and then each explanation against the one before it."""

    def draw(step: Record) -> Frame:
        number = step["step"]
        caption = f"answer: {step['model_answer']}"
        if step["text_cut_off"]:
            caption += "\nexplanation cut off"
        if number == 0:
            return Frame([(stored.trace["prompt"], "")], caption)
        previous_text = stored.steps[number - 1]["text"] if number > 1 else step["text"]
        return Frame(changes(previous_text, step["text"], " "), caption)

    yield Figure("", film(stored, draw))


def overview(queries: Queries, experiments: Sequence[Record]) -> Iterator[Figure]:
    """The family's named query."""
    yield queries.named("rationales", "Answers and explanations")


PICTURES = Pictures(example=example, overview=overview, class_column="category", text_column="prompt")
