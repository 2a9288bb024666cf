"""One input's traces, in every experiment of a run."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from fpray.core.errors import JobError
from fpray.families.pictures import Figure
from fpray.report import page
from fpray.report.examples import Example, of_inputs
from fpray.report.views import Views

MOST_EXPERIMENTS = 24
NOTEBOOK_MARGIN = 80
NOTEBOOK_HEIGHT_OF_EXAMPLE = 260
NOTEBOOK_MOST_HEIGHT = 800


@dataclass(frozen=True)
class Shown:
    """What `show` returns. It draws itself in a notebook, and can be saved for a paper."""

    views: Views
    input_id: int

    def save(self, path: str | PathLike[str]) -> Path:
        """Write it as PNG, SVG or PDF, by the file's extension."""
        examples = self._examples(full_size=True)
        figures = [figure for example in examples for figure in _with_titles(example)]
        if not figures:
            raise JobError(f"{examples[0].title}. There is nothing to draw.")
        if len(examples) > MOST_EXPERIMENTS:
            raise JobError(f"One figure holds at most {MOST_EXPERIMENTS} experiments.")
        return page.save(figures, Path(path))

    def _repr_html_(self) -> str:
        examples = self._examples(full_size=False)[:MOST_EXPERIMENTS]
        height = min(NOTEBOOK_MOST_HEIGHT, NOTEBOOK_MARGIN + NOTEBOOK_HEIGHT_OF_EXAMPLE * len(examples))
        return page.in_notebook(page.page_of(f"input {self.input_id}", examples), height)

    def _examples(self, full_size: bool) -> list[Example]:
        examples: list[Example] = []
        for experiment in self.views.experiments:
            examples += of_inputs(self.views, experiment, [int(self.input_id)], full_size)
        if not examples:
            raise JobError(f"{self.views.title} has no trace of input {self.input_id}.")
        return examples


def _with_titles(example: Example) -> list[Figure]:
    """A saved figure has only its title, so that takes in its note, and the first one's the example's title."""
    figures = []
    for number, figure in enumerate(example.figures):
        parts = [example.title if number == 0 else "", figure.title, figure.note]
        figures.append(figure._replace(title=". ".join(part for part in parts if part)))
    return figures
