"""The rows that a rationales experiment writes."""

from dataclasses import dataclass

from fpray.core.rows import everywhere
from fpray.recursion.rows import StepRow, TraceRow


@dataclass(kw_only=True)
class RationaleTrace(TraceRow):
    """The recursion on one prompt's explanations."""

    size: int | None = None
    """The words in the first explanation. `final_size` counts those in the last."""
    prompt: str | None = None
    """The input. The data's `answer` and `category` follow at the end."""
    first_answer: str | None = None
    """The model's answer at step 0."""
    final_answer: str | None = None
    """Its answer at the last step."""
    final_text: str | None = None
    """The last explanation."""
    correct: bool | None = None
    """The first answer is the data's."""
    final_correct: bool | None = None
    """The last answer is the data's."""
    cut_off: bool | None = everywhere(default=None)
    """Some explanation reached the token limit."""
    kept_by_template: bool | None = None
    """A control: `answer_again` with a blank explanation gives step 0's answer. If not, the wording alone moves it."""


@dataclass(kw_only=True)
class RationaleStep(StepRow):
    """One explanation, and the answer that it leads to. Step 0 has an answer and no explanation."""

    state = ("text",)

    holds: bool | None = None
    """The answer is step 0's."""
    size: int | None = None
    """The explanation's length in words."""
    jaccard_previous: float | None = None
    """The overlap of its set of words with that of the step before."""
    jaccard_first: float | None = None
    """The overlap of its set of words with step 1's."""
    model_answer: str | None
    """The answer that was found in `reply`."""
    correct: bool | None
    """It is the data's `answer`."""
    n_tokens: int | None = None
    """The explanation's length in tokens."""
    similarity_previous: float | None = None
    """Its cosine with the explanation before, if `similarity` is on."""
    text_cut_off: bool | None = None
    """The explanation reached its token limit."""
    reply_cut_off: bool
    """The reply reached its token limit."""
    reply: str
    """What the model wrote after the lead, when it was asked for its answer."""
    text: str | None = None
    """The explanation."""
