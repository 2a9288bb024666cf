"""The keys of a rationales job."""

import re
from dataclasses import dataclass
from pathlib import Path
from string import Formatter

from fpray.core.settings import Settings, setting
from fpray.families.settings import RecursionJob
from fpray.inputs.settings import locate_data
from fpray.models.language.settings import CausalModel
from fpray.models.locate import idle_revision, locate_checkpoint

SIMILARITY_SOURCE = "explainer.similarity.source"
LITERAL_BRACES = "For a brace itself, write `{{` or `}}`"


@dataclass(frozen=True, kw_only=True)
class Templates(Settings):
    """Each is a whole conversation of one message: the model remembers nothing but what it is shown here."""

    answer: str = "{prompt}"
    explain: str = "Question: {prompt}\nAnswer: {answer}\nExplain in one sentence why this is the answer."
    answer_again: str = "{explanation}\n\n{prompt}"
    explain_again: str = (
        "{explanation}\n\nQuestion: {prompt}\nAnswer: {answer}\nExplain in one sentence why this is the answer."
    )
    lead: str = 'In one word, the answer is "'
    """How each reply that gives an answer starts. It brings a chatty model to the point."""

    def __post_init__(self) -> None:
        _check("answer", self.answer, needs="prompt")
        _check("explain", self.explain, needs="answer", may=("prompt",))
        _check("answer_again", self.answer_again, needs="explanation", may=("prompt",))
        _check("explain_again", self.explain_again, needs="explanation", may=("prompt", "answer"))
        _check("lead", self.lead, may=("prompt",))


def _check(name: str, template: str, needs: str | None = None, may: tuple[str, ...] = ()) -> None:
    """Refuse a template that lacks the slot that it `needs`, or has any other than those that it `may` have."""
    allowed = (needs, *may) if needs else may
    try:
        pieces = list(Formatter().parse(template))
    except ValueError:
        raise ValueError(f"`{name}` has a brace that doesn't pair. {LITERAL_BRACES}") from None

    slots = []
    for _, slot, format_spec, conversion in pieces:
        if slot is None:
            continue
        if slot not in allowed or format_spec or conversion:
            in_braces = ", ".join("{" + each_allowed + "}" for each_allowed in allowed)
            raise ValueError(f"`{name}` may hold only {in_braces}. {LITERAL_BRACES}")
        slots.append(slot)
    if needs and needs not in slots:
        raise ValueError(f"`{name}` must hold {{{needs}}}")


@dataclass(frozen=True, kw_only=True)
class Similarity(Settings):
    """When two explanations count as the same though their words differ."""

    source: str = setting("hf:sentence-transformers/all-MiniLM-L6-v2", identity=False, min_length=1)
    """`hf:NAME` or a folder: a model of sentence-transformers."""
    revision: str | None = setting(None, identity=False)
    threshold: float = setting(0.95, gt=0, le=1)
    """The cosine from which two explanations are the same."""

    def idle_keys(self) -> dict[str, str]:
        return idle_revision(self.source)


@dataclass(frozen=True, kw_only=True)
class Rationale(Settings):
    """The `explainer` block: what the model is asked, and how its replies are read."""

    templates: Templates = Templates()
    answer_pattern: str = r'^[^"\n]+'
    """Its first match in a reply, or its group, is the answer. By default, up to the lead's closing quote."""
    answer_tokens: int = setting(16, ge=1)
    explanation_tokens: int = setting(96, ge=1)
    similarity: Similarity | None = None
    """Count explanations with like embeddings as the same, and not only those with equal words."""

    def __post_init__(self) -> None:
        try:
            groups = re.compile(self.answer_pattern).groups
        except re.error as error:
            raise ValueError(f"`answer_pattern` is not a regular expression: {error}") from None
        if groups > 1:
            raise ValueError("`answer_pattern` may have one group, the answer. Write the others as `(?:...)`")


@dataclass(frozen=True, kw_only=True)
class RationalesJob(RecursionJob):
    """A job of `kind: rationales`."""

    model: CausalModel
    explainer: Rationale = Rationale()

    def idle_keys(self) -> dict[str, str]:
        return {"seed": "on rationales, as the model always writes its likeliest token"}

    def locate(self, folder: Path) -> None:
        locate_data(self.data.source, folder)
        locate_checkpoint(self.model.source, folder, "model.source")
        if self.explainer.similarity:
            locate_checkpoint(self.explainer.similarity.source, folder, SIMILARITY_SOURCE)
