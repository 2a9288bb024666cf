"""One input's traces, in every experiment of a run."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from fpray.core.errors import JobError
from fpray.report import page
from fpray.report.examples import Example, of_inputs
from fpray.report.views import Views

MOST = 24


@dataclass(frozen=True)
class Shown:
    views: Views
    input_id: int

    def _examples(self, full_size: bool) -> list[Example]:
        each = (
            of_inputs(self.views, e | {"full_size": full_size}, [int(self.input_id)]) for e in self.views.experiments
        )
        if not (found := [example for own in each for example in own]):
            raise JobError(f"{self.views.title} has no trace of input {self.input_id}.")
        return found

    def save(self, path: str | PathLike[str]) -> Path:
        """As PNG, SVG or PDF, by the file's extension."""
        found = self._examples(full_size=True)
        figures = [
            figure._replace(title=". ".join(filter(None, [example.title * (number == 0), figure.title, figure.note])))
            for example in found
            for number, figure in enumerate(example.figures)
        ]
        if not figures or len(found) > MOST:
            raise JobError(
                f"{found[0].title}. There is nothing to draw."
                if not figures
                else f"One figure holds at most {MOST} experiments."
            )
        return page.save(figures, Path(path))

    def _repr_html_(self) -> str:
        found = self._examples(full_size=False)[:MOST]
        return page.in_notebook(page.page_of(f"input {self.input_id}", found), min(800, 80 + 260 * len(found)))
