"""One HTML file that needs nothing else, and the same figures as files of their own."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from pathlib import Path

from markupsafe import Markup

from fpray.core.work import Record
from fpray.families.pictures import Figure, Listing, Strips
from fpray.report import examples, headline, overview, sheets
from fpray.report.examples import Example
from fpray.report.paths import shortened_within
from fpray.report.templates import MOST_ROWS, ExperimentDetails, WholeRun, example_html, figure_html, page_html
from fpray.report.views import Views
from fpray.report.writing import replace_file, write_named

# With these and the tables, a page stays under 15 MB.
EXAMPLE_BYTES = 5_000_000
FIGURE_BYTES = 6_000_000
LEFT_OUT = Markup("<p class=note>The rest is left out, to keep this page small.</p>")

EXAMPLES_WITH_CHARTS = 12
"""Charts are slow to draw, so only the first examples get theirs."""
SLUG_CHARACTERS = 60


def page(views: Views) -> str:
    """The report of a run, as HTML."""
    views.remember_summary()
    has_errors = bool(views.query("errors"))
    report = WholeRun(
        finding=headline.finding(views),
        caveat=headline.caveat(views),
        progress=_progress(views.experiments),
        summary=figure_html(overview.summary(views)),
        figures=_within(FIGURE_BYTES, map(figure_html, overview.figures(views))),
        sample_sql=examples.sample_sql(views),
        experiments=[_details(experiment) for experiment in views.experiments[:MOST_ROWS]],
        errors=figure_html(views.named("errors", "")) if has_errors else None,
    )
    sampled = _without_later_charts(examples.sampled(views))
    return page_html(views.title, _within(EXAMPLE_BYTES, map(example_html, sampled)), report)


def page_of(title: str, shown: Sequence[Example]) -> str:
    """A page of these examples alone."""
    return page_html(title, [example_html(example) for example in shown])


def in_notebook(html: str, height: int) -> str:
    """A page in a frame that is so many pixels high, where its styles meet no others."""
    style = f"width:100%;height:{height}px;border:0"
    return f'<iframe srcdoc="{escape(html)}" sandbox="allow-scripts" style="{style}"></iframe>'


def _progress(experiments: Sequence[Record]) -> str:
    done = sum(experiment["done"] for experiment in experiments)
    inputs = sum(experiment["inputs"] for experiment in experiments)
    if done >= inputs:
        return ""
    return f"This run is unfinished: {done:,} of {inputs:,} traces are in."


def _details(experiment: Record) -> ExperimentDetails:
    ran_on = "not run"
    if experiment["done"]:
        ran_on = experiment["device"] or "this process"
    settings = _indented(experiment["settings"])
    versions = _indented(experiment["versions"])
    return ExperimentDetails(experiment["name"], experiment["experiment"], ran_on, settings, versions)


def _indented(json_text: str) -> str:
    return json.dumps(shortened_within(json.loads(json_text)), indent=1, ensure_ascii=False)


def _within(budget: int, pieces: Iterable[Markup]) -> list[Markup]:
    """The first pieces that fit into so many bytes. The later ones are never drawn."""
    kept = []
    for piece in pieces:
        budget -= len(piece)
        if budget < 0:
            kept.append(LEFT_OUT)
            break
        kept.append(piece)
    return kept


def _without_later_charts(sampled: Iterable[Example]) -> Iterator[Example]:
    for number, example in enumerate(sampled):
        if number < EXAMPLES_WITH_CHARTS:
            yield example
        else:
            strips = [figure for figure in example.figures if isinstance(figure.content, Strips)]
            yield example._replace(figures=strips)


def save(figures: Sequence[Figure], path: Path) -> Path:
    """Write the figures as one file, in the format that its extension names."""
    file_format = path.suffix.lower().removeprefix(".")
    return write_named(path, sheets.render(figures, file_format))


def save_all(views: Views, folder: Path, form: str) -> list[Path]:
    """Write each of the page's charts and galleries as a file, without its title: a paper has captions."""
    drawable = [figure for figure in overview.figures(views) if _is_drawable(figure)]
    contents = {}
    for number, figure in enumerate(drawable, start=1):
        path = folder / f"{number:02}-{_slug(figure.title)}.{form}"
        contents[path] = sheets.render([figure._replace(title="")], form.lower())
    # All are drawn before any is written, so that a failure to draw leaves no mixture of old and new.
    return [replace_file(path, content) for path, content in contents.items()]


def _is_drawable(figure: Figure) -> bool:
    if isinstance(figure.content, Strips):
        return len(figure.content.rows) > 0
    return not isinstance(figure.content, Listing)


def _slug(title: str) -> str:
    hyphenated = re.sub(r"[^a-z0-9]+", "-", title.lower())
    return hyphenated[:SLUG_CHARACTERS].strip("-")
