import shlex
import sys
from importlib.resources import files
from itertools import chain, islice
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

import fpray
from fpray.cli.output import Format, write, write_records
from fpray.core.errors import JobError, RunError

if TYPE_CHECKING:
    from fpray.api import Run

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

Job = Annotated[str, Argument(metavar="JOB", help="A job file.")]
RunFolder = Annotated[str, Argument(metavar="RUN", help="A run folder, or its URI.")]
Out = Annotated[str, Option(metavar="FOLDER", help="Where results go. Give the same one again to resume.")]
Set = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a key of the job. Repeatable.")]
Workers = Annotated[int | None, Option(min=1, metavar="N", help="The most workers at a time. By default one a core.")]
Address = Annotated[str | None, Option(help="Join this Ray cluster, instead of starting one on this machine.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Delete the folder's results that this job doesn't have.")]
Retry = Annotated[bool, Option("--retry-errors", help="Run the inputs that are errors again.")]
Form = Annotated[Format, Option("--format", help="How to print the results.")]


def _version(asked: bool) -> None:
    if asked:
        print(f"fpray {fpray.__version__}")
        raise typer.Exit


@app.callback()
def about(
    version: Annotated[bool, Option("--version", callback=_version, is_eager=True, help="Print the version.")] = False,
) -> None:
    """Apply an explainer to its own output until nothing changes, and see whether the decision survives."""


@app.command()
def demo(
    out: Out = "runs/demo",
    set: Set = None,
    workers: Workers = None,
    overwrite: Overwrite = False,
    form: Form = Format.TABLE,
) -> None:
    """Run LIME, SHAP, LRP and a random explainer on shipped data."""
    job = str(files("fpray.demo") / "demo.yaml")
    run(job, out, set, workers, overwrite=overwrite, form=form)
    folder, page = shlex.quote(out), fpray.open(out).report()
    print(
        "\npreserved: the class survived every step. certified: it did, and the recursion ended at a fixed\n"
        "point with something left. wrong_target: aimed at another class, it reached that. random_mask: a\n"
        "random mask of the same size kept the class. reseed: the fixed point stayed under another seed.\n"
        "In brackets, 95% intervals.\n\n"
        f"The report, with pictures: {page}\n\nTry next:\n"
        f"  fpray show {folder} 0          one image's steps\n"
        f"  fpray sql {folder} by-class    or controls, compare, outcomes, or any SQL\n"
        f"  fpray run {shlex.quote(job)} --set explainer.keep=mass --out runs/mass",
        file=sys.stderr,
    )


@app.command()
def run(
    job: Job,
    out: Out,
    set: Set = None,
    workers: Workers = None,
    address: Address = None,
    overwrite: Overwrite = False,
    retry_errors: Retry = False,
    form: Form = Format.TABLE,
) -> None:
    """Run a job, or resume it, and print its summary."""
    how: Any = {"workers": workers, "address": address, "overwrite": overwrite, "retry_errors": retry_errors}
    _print(fpray.run(job, out, set=_overrides(set), **how), "summary", form)


@app.command()
def audit(
    job: Job,
    out: Out,
    set: Set = None,
    workers: Workers = None,
    address: Address = None,
    overwrite: Overwrite = False,
    retry_errors: Retry = False,
    form: Form = Format.TABLE,
) -> None:
    """Run a features job, and measure how consistent, valid and complete its explanations are."""
    how: Any = {"workers": workers, "address": address, "overwrite": overwrite, "retry_errors": retry_errors}
    _print(fpray.audit(job, out, set=_overrides(set), **how), "audit", form)


@app.command()
def check(
    job: Job,
    set: Set = None,
    compare: Annotated[bool, Option("--compare-backends", help="See whether transformers and vLLM agree.")] = False,
    form: Form = Format.TABLE,
) -> None:
    """Validate a job and try its models, without running it."""
    rows = (fpray.compare_backends if compare else fpray.check)(job, set=_overrides(set))
    write_records(rows, form)
    if compare and not all(row["agree"] for row in rows):
        raise RunError("The back ends disagree on this model. Keep `model.backend: transformers`.")


@app.command()
def status(run: RunFolder, form: Form = Format.TABLE) -> None:
    """Say how far each experiment of a run has come, how fast, and with how many errors."""
    write_records(fpray.open(run).status(), form)


@app.command()
def sql(
    runs: Annotated[list[str], Argument(metavar="RUN...", help="A run folder, or several to compare.")],
    query: Annotated[str, Argument(metavar="QUERY", help="SQL text, a .sql file, or a name such as summary.")],
    form: Form = Format.TABLE,
) -> None:
    """Query the views experiments, traces and steps."""
    _print(_open(runs), query, form)


@app.command()
def show(
    run: RunFolder,
    input_id: Annotated[int, Argument(metavar="INPUT_ID")],
    save: Annotated[str | None, Option(metavar="FILE", help="Also draw them, into a .png, .svg or .pdf file.")] = None,
    form: Form = Format.TABLE,
) -> None:
    """Print one input's steps in every experiment."""
    from fpray.cli.show import show_input

    opened = fpray.open(run)
    if save:
        print(f"Wrote {opened.show(input_id).save(save)}", file=sys.stderr)
    show_input(opened, input_id, form)


@app.command()
def report(
    runs: Annotated[list[str], Argument(metavar="RUN...", help="A run folder, or several to compare.")],
    out: Annotated[str | None, Option(metavar="FILE", help="Where the page goes. By default RUN/report.html.")] = None,
    figures: Annotated[str | None, Option(metavar="DIR", help="Also write each figure into this folder.")] = None,
    kind: Annotated[Literal["pdf", "svg", "png"], Option("--figure-format", help="For --figures.")] = "pdf",
) -> None:
    """Write a run as one HTML page that opens offline."""
    if len(runs) > 1 and not out:
        raise JobError("--out: a page of several runs belongs in none of them, so name its file.")
    opened = _open(runs)
    print(opened.report(out), *(opened.figures(figures, kind) if figures else ()), sep="\n")


@app.command()
def verify(
    run: RunFolder,
    sample: Annotated[int, Option(min=1, metavar="N", help="The most inputs of each experiment to replay.")] = 200,
    everything: Annotated[bool, Option("--all", help="Replay every input.")] = False,
    job: Annotated[str | None, Option("--job", metavar="JOB", help="The run's job, if its files have moved.")] = None,
    set: Set = None,
    workers: Workers = None,
    address: Address = None,
    form: Form = Format.TABLE,
) -> None:
    """Replay stored traces from the data, and name each certificate that fails."""
    how: Any = {"job": job, "set": _overrides(set), "workers": workers, "address": address}
    found = fpray.verify(run, sample=None if everything else sample, **how)
    write_records(found.failures or found.checked, form)
    if found.unreplayed:
        print("The audit's own tables were checked against their checksums, and not replayed.", file=sys.stderr)
    if not found.passed:
        failed = f"{len(found.failures):,} of the {sum(row['traces'] for row in found.checked):,} traces replayed fail."
        raise RunError(
            " ".join([failed, *(f"{run}/{file} has changed since it was written." for file in found.damaged)])
        )


@app.command()
def train(
    job: Job,
    out: Out,
    set: Set = None,
    workers: Workers = None,
    address: Address = None,
    overwrite: Overwrite = False,
    form: Form = Format.TABLE,
) -> None:
    """Train a model, or a sweep of them, into a model folder."""
    cards = fpray.train(job, out, set=_overrides(set), workers=workers, address=address, overwrite=overwrite)
    write_records([{"model": folder} | card["measured"] for folder, card in cards.items()], form)


def _overrides(assignments: list[str] | None) -> dict[str, Any]:
    from fpray.job.file import parse_assignments

    return parse_assignments(assignments or [])


def _open(locations: list[str]) -> "Run":
    run = fpray.open(*locations)
    if not run.finished:
        print("A run is unfinished: these are the inputs committed so far.", file=sys.stderr)
    return run


def _print(run: "Run", query: str, form: Format) -> None:
    from fpray.store.views import QUERY_ERRORS, named_queries

    try:
        if (relation := run.sql(query)) is not None:
            batches = relation.to_arrow_reader(10_000)
            rows = (row for batch in batches for row in zip(*(c.to_pylist() for c in batch.columns), strict=True))
            # The first rows are fetched before anything is printed, so that a query that fails prints nothing.
            write(relation.columns, chain(list(islice(rows, 1)), rows), form, tidy=query in named_queries())
    except QUERY_ERRORS as error:
        if isinstance(error, BrokenPipeError):
            raise
        if damaged := run.damaged():
            raise RunError(f"{damaged[0]} is damaged. Run the job again to make it anew.") from error
        raise JobError(f"the query failed: {error}") from error
