"""The way into the Jinja templates, and the filters and tests that they use."""

import base64
import hashlib
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from fpray import __version__
from fpray.core.printable import printable
from fpray.families.pictures import Bars, Figure, Graph, Lines, Listing, Strip, Strips
from fpray.report import cells, sheets
from fpray.report.examples import Example

MOST_ROWS = 200
CELL_CHARACTERS = 300


class ExperimentDetails(NamedTuple):
    """One entry under "Settings and versions"."""

    name: str
    id: str
    ran_on: str
    settings: str
    versions: str


class WholeRun(NamedTuple):
    """What a report has besides its examples."""

    finding: str
    caveat: str
    progress: str
    """A warning, if the run is unfinished."""
    summary: Markup
    figures: Sequence[Markup]
    sample_sql: str
    experiments: Sequence[ExperimentDetails]
    errors: Markup | None


def page_html(title: str, examples: Sequence[Markup], report: WholeRun | None = None) -> str:
    """A whole page, with its style and its script inside it."""
    script = _read("page.js")
    # The page's security policy lets only the script with this digest run.
    script_digest = _base64(hashlib.sha256(script.encode()).digest())
    template = _environment().get_template("page.html")
    return template.render(
        title=title,
        report=report,
        examples=examples,
        style=Markup(_read("page.css")),
        script=Markup(script),
        script_digest=script_digest,
        version=__version__,
    )


def figure_html(figure: Figure) -> Markup:
    """A figure with its title, its note and its SQL."""
    return _call_macro("whole_figure", figure)


def example_html(example: Example) -> Markup:
    """One trace with its figures, marked with what the page's filters select by."""
    return _call_macro("whole_example", example)


def _call_macro(name: str, argument: Figure | Example) -> Markup:
    macros = _environment().get_template("figures.html").module
    return getattr(macros, name)(argument)


def _read(name: str) -> str:
    return files("fpray.report").joinpath(name).read_text(encoding="utf-8")


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("fpray.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"printable": printable, "png_uri": _png_uri, "svg_uris": _svg_uris, "as_table": _as_table}
    environment.tests |= {
        "strips": lambda content: isinstance(content, Strips),
        "listing": lambda content: isinstance(content, Listing),
        "png": lambda content: isinstance(content, bytes),
        "pictured": _is_pictured,
        "gallery": _is_gallery,
        "half_width": _is_half_width,
    }
    return environment


def _is_pictured(strip: Strip) -> bool:
    return all(frame.content is None or isinstance(frame.content, bytes) for frame in strip.frames)


def _is_gallery(strips: Strips) -> bool:
    return len(strips.rows) > 0 and bool(strips.rows[0].label)


def _is_half_width(figure: Figure) -> bool:
    """A single chart leaves room for another beside it."""
    if isinstance(figure.content, Lines):
        return len(figure.content.panels) == 1
    return isinstance(figure.content, Bars | Graph)


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _png_uri(png: bytes) -> str:
    return f"data:image/png;base64,{_base64(png)}"


def _svg_uris(figure: Figure) -> list[str]:
    """A chart as images. Each panel is one, so that a narrow page can stack them."""
    parts = [figure.content]
    if isinstance(figure.content, Lines):
        parts = [Lines([panel]) for panel in figure.content.panels]
    svgs = [sheets.render([Figure("", part)], "svg") for part in parts]
    return [f"data:image/svg+xml;base64,{_base64(svg)}" for svg in svgs]


class HtmlCell(NamedTuple):
    """One value of a table, as the page shows it."""

    text: str
    is_number: bool


class HtmlTable(NamedTuple):
    """A query's first rows, as the page shows them."""

    columns: list[str]
    rows: list[list[HtmlCell]]
    conclusions: list[str]
    rows_left_out: int


def _as_table(listing: Listing) -> HtmlTable:
    records = listing.rows[:MOST_ROWS]
    table = cells.tidy(list(records[0]), [list(record.values()) for record in records])
    rows = []
    for values in table.rows:
        rows.append([HtmlCell(cells.as_text(value)[:CELL_CHARACTERS], cells.is_number(value)) for value in values])
    return HtmlTable(table.columns, rows, table.conclusions, len(listing.rows) - len(records))
