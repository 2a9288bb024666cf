"""One HTML file that needs nothing else, and the same figures as files of their own."""

import base64
import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from fpray import __version__
from fpray.core.errors import JobError
from fpray.core.printable import printable
from fpray.families.pictures import Figure, Lines, Listing, Strips
from fpray.report import examples, overview, sheets
from fpray.report.cells import cell, is_number, tidy
from fpray.report.examples import Example
from fpray.report.views import Views

MOST_ROWS, MOST_CHARTED = 200, 12
EXAMPLE_BYTES, FIGURE_BYTES = 5_000_000, 6_000_000
"""With the tables, a page stays under 15 MB."""


def _uri(content: bytes, kind: str = "png") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _drawings(figure: Figure) -> Iterator[str]:
    """A panel each, so that a narrow page can stack them."""
    content = figure.content
    for part in [Lines([panel]) for panel in content.panels] if isinstance(content, Lines) else [content]:
        yield _uri(sheets.render([Figure("", part)], "svg"), "svg+xml")


def _table(table: Listing) -> dict[str, Any]:
    columns, rows, conclusions = tidy(list(table.rows[0]), [list(row.values()) for row in table.rows[:MOST_ROWS]])
    cells = [[(cell(value)[:300], is_number(value)) for value in row] for row in rows]
    return {"columns": columns, "rows": cells, "conclusions": conclusions, "left_out": len(table.rows) - len(rows)}


def _templates() -> Environment:
    found = Environment(
        loader=PackageLoader("fpray.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    found.filters |= {"printable": printable, "uri": _uri, "drawings": _drawings, "table": _table}
    found.tests |= {
        "strips": lambda c: isinstance(c, Strips),
        "table": lambda c: isinstance(c, Listing),
        "png": lambda c: isinstance(c, bytes),
    }
    return found


def _within(budget: int, pieces: Iterable[Markup]) -> list[Markup]:
    kept: list[Markup] = []
    for piece in pieces:
        if (budget := budget - len(piece)) < 0:
            return [*kept, Markup("<p class=note>The rest is left out, to keep this page small.</p>")]
        kept.append(piece)
    return kept


def _sparing(found: Iterable[Example]) -> Iterator[Example]:
    """Charts are slow to draw, so only the first examples get theirs."""
    for number, example in enumerate(found):
        yield example._replace(
            figures=[f for f in example.figures if number < MOST_CHARTED or isinstance(f.content, Strips)]
        )


def _frame(title: str, **parts: Any) -> str:
    style, script = (
        files("fpray.report").joinpath(name).read_text(encoding="utf-8") for name in ("page.css", "page.js")
    )
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    fixed = {"style": Markup(style), "script": Markup(script), "digest": digest, "version": __version__}
    return _templates().get_template("page.html").render(title=title, **fixed, **parts)


def page(views: Views) -> str:
    macros: Any = _templates().get_template("figures.html").module
    described = [
        experiment
        | {
            key: json.dumps(json.loads(experiment[key]), indent=1, ensure_ascii=False)
            for key in ("settings", "versions")
        }
        for experiment in views.experiments[:MOST_ROWS]
    ]
    done, inputs = (sum(experiment[key] for experiment in views.experiments) for key in ("done", "inputs"))
    report = {
        "finding": overview.finding(views),
        "caveat": overview.caveat(views),
        "progress": f"This run is unfinished: {done:,} of {inputs:,} traces are in." * (done < inputs),
        "summary": macros.figure(overview.summary(views)),
        "figures": _within(FIGURE_BYTES, map(macros.figure, overview.figures(views))),
        "sample_sql": examples.sample_sql(views),
        "experiments": described,
        "errors": macros.figure(views.named("errors", "")) if views.query("errors") else None,
    }
    return _frame(
        views.title,
        report=report,
        examples=_within(EXAMPLE_BYTES, map(macros.example, _sparing(examples.sampled(views)))),
    )


def page_of(title: str, shown: Sequence[Example]) -> str:
    macros: Any = _templates().get_template("figures.html").module
    return _frame(title, report=None, examples=list(map(macros.example, shown)))


def in_notebook(html: str, height: int) -> str:
    """In a frame of its own, where its styles meet no others."""
    style = f"width:100%;height:{height}px;border:0"
    return f'<iframe srcdoc="{escape(html)}" sandbox="allow-scripts" style="{style}"></iframe>'


def write(path: Path, content: bytes) -> Path:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise JobError(f"{path} can't be written: {error.strerror}.") from error
    return path


def save(figures: Sequence[Figure], path: Path) -> Path:
    return write(path, sheets.render(figures, path.suffix.lower().removeprefix(".")))


def save_all(views: Views, folder: Path, form: str) -> list[Path]:
    """The page's charts and galleries, without their titles: a paper has captions."""
    drawn = [f for f in overview.figures(views) if not isinstance(f.content, Listing) and f.content != Strips([])]
    slugs = (re.sub(r"[^a-z0-9]+", "-", figure.title.lower())[:60].strip("-") for figure in drawn)
    names = (f"{number:02}-{slug}.{form}" for number, slug in enumerate(slugs, 1))
    return [save([figure._replace(title="")], folder / name) for figure, name in zip(drawn, names, strict=True)]
