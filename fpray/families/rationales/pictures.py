"""An explanation at each step, with the words that it gained and lost."""

from collections.abc import Iterator, Sequence

from fpray.core.work import Record
from fpray.families.pictures import Figure, Frame, Query, changes, film

CLASS = "category"
QUERIES = {"rationales": "Answers and explanations"}


def example(query: Query, experiment: Record, trace: Record, steps: Sequence[Record]) -> Iterator[Figure]:
    def frame(step: Record) -> Frame:
        answer = f"answer: {step['model_answer']}" + "\nexplanation cut off" * bool(step["text_cut_off"])
        if not (k := step["step"]):
            return Frame([(trace["prompt"], "")], answer)
        return Frame(changes(steps[k - 1]["text"] if k > 1 else step["text"], step["text"], " "), answer)

    yield Figure("", film(trace, steps, frame))
