"""Each command's arguments, and the one function of `api.py` that it calls."""

import shlex
import sys
from functools import partial
from importlib.resources import files
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

import fpray
from fpray.cli.output import Format, write_records
from fpray.core.errors import JobError, RunError

if TYPE_CHECKING:
    from fpray.api import Run

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

JobArgument = Annotated[str, Argument(metavar="JOB", help="A job file.")]
RunArgument = Annotated[str, Argument(metavar="RUN", help="A run folder, or its URI.")]
RunsArgument = Annotated[list[str], Argument(metavar="RUN...", help="A run folder, or several to compare.")]
OutOption = Annotated[str, Option(metavar="FOLDER", help="Where results go. Give the same one again to resume.")]
SetOption = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a key of the job. Repeatable.")
]
WorkersOption = Annotated[
    int | None, Option(min=1, metavar="N", help="The most workers at a time. By default one a core.")
]
AddressOption = Annotated[str | None, Option(help="Join this Ray cluster, instead of starting one on this machine.")]
OverwriteOption = Annotated[bool, Option("--overwrite", help="Delete the folder's results that this job doesn't have.")]
RetryOption = Annotated[bool, Option("--retry-errors", help="Run the inputs that are errors again.")]
FormatOption = Annotated[Format, Option("--format", help="How to print the results.")]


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
    out: OutOption = "runs/demo",
    set: SetOption = None,
    workers: WorkersOption = None,
    overwrite: OverwriteOption = False,
    form: FormatOption = Format.TABLE,
) -> None:
    """Run LIME, SHAP, LRP and a random explainer on shipped data."""
    job = str(files("fpray.demo") / "demo.yaml")
    run(job, out, set, workers, overwrite=overwrite, form=form)
    page = fpray.open(out).report()
    folder = shlex.quote(out)
    epilogue = (files("fpray.demo") / "epilogue.txt").read_text(encoding="utf-8")
    print("\n" + epilogue.format(page=page, folder=folder, job=shlex.quote(job)), end="", file=sys.stderr)


@app.command()
def run(
    job: JobArgument,
    out: OutOption,
    set: SetOption = None,
    workers: WorkersOption = None,
    address: AddressOption = None,
    overwrite: OverwriteOption = False,
    retry_errors: RetryOption = False,
    form: FormatOption = Format.TABLE,
) -> None:
    """Run a job, or resume it, and print its summary."""
    results = fpray.run(
        job, out, set=_overrides(set), workers=workers, address=address, overwrite=overwrite, retry_errors=retry_errors
    )
    _print(results, "summary", form)


@app.command()
def audit(
    job: JobArgument,
    out: OutOption,
    set: SetOption = None,
    workers: WorkersOption = None,
    address: AddressOption = None,
    overwrite: OverwriteOption = False,
    retry_errors: RetryOption = False,
    form: FormatOption = Format.TABLE,
) -> None:
    """Run a job, and measure how consistent, valid and complete its explanations are."""
    results = fpray.audit(
        job, out, set=_overrides(set), workers=workers, address=address, overwrite=overwrite, retry_errors=retry_errors
    )
    _print(results, "audit", form)


@app.command()
def check(
    job: JobArgument,
    set: SetOption = None,
    compare: Annotated[bool, Option("--compare-backends", help="See whether transformers and vLLM agree.")] = False,
    form: FormatOption = Format.TABLE,
) -> None:
    """Validate a job and try its models, without running it."""
    if not compare:
        write_records(fpray.check(job, set=_overrides(set)), form)
        return
    findings = fpray.compare_backends(job, set=_overrides(set))
    write_records(findings, form)
    if not all(finding["agree"] for finding in findings):
        raise RunError("The back ends disagree on this model. Keep `model.backend: transformers`.")


@app.command()
def status(run: RunArgument, form: FormatOption = Format.TABLE) -> None:
    """Say how far each experiment of a run has come, how fast, and with how many errors."""
    write_records(fpray.open(run).status(), form)


@app.command()
def sql(
    runs: RunsArgument,
    query: Annotated[str, Argument(metavar="QUERY", help="SQL text, a .sql file, or a name such as summary.")],
    form: FormatOption = Format.TABLE,
) -> None:
    """Query the views experiments, traces and steps."""
    _print(_open(runs), query, form)


@app.command()
def show(
    run: RunArgument,
    input_id: Annotated[int, Argument(metavar="INPUT_ID")],
    save: Annotated[str | None, Option(metavar="FILE", help="Also draw them, into a .png, .svg or .pdf file.")] = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Print one input's steps in every experiment."""
    from fpray.cli.show import show_input

    opened = fpray.open(run)
    if save:
        print(f"Wrote {opened.show(input_id).save(save)}", file=sys.stderr)
    show_input(opened, input_id, form)


@app.command()
def report(
    runs: RunsArgument,
    out: Annotated[str | None, Option(metavar="FILE", help="Where the page goes. By default RUN/report.html.")] = None,
    figures: Annotated[str | None, Option(metavar="DIR", help="Also write each figure into this folder.")] = None,
    figure_format: Annotated[Literal["pdf", "svg", "png"], Option(help="For --figures.")] = "pdf",
) -> None:
    """Write a run as one HTML page that opens offline."""
    if len(runs) > 1 and not out:
        raise JobError("--out: a page of several runs belongs in none of them, so name its file.")
    opened = _open(runs)
    written = [opened.report(out)]
    if figures:
        written += map(str, opened.figures(figures, figure_format))
    print("\n".join(written))


@app.command()
def verify(
    run: RunArgument,
    sample: Annotated[int, Option(min=1, metavar="N", help="The most inputs of each experiment to replay.")] = 200,
    everything: Annotated[bool, Option("--all", help="Replay every input.")] = False,
    job: Annotated[str | None, Option("--job", metavar="JOB", help="The run's job, if its files have moved.")] = None,
    set: SetOption = None,
    trust_code: Annotated[bool, Option("--trust-code", help="Run the code of a job that was run elsewhere.")] = False,
    workers: WorkersOption = None,
    address: AddressOption = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Replay stored traces from the data, and name each certificate that fails."""
    from fpray.runner.trust import ForeignCodeError

    most = None if everything else sample
    replay = partial(fpray.verify, run, sample=most, job=job, set=_overrides(set), workers=workers, address=address)
    try:
        verified = replay(trust_code=trust_code)
    except ForeignCodeError as refusal:
        if not _user_allows(refusal.finding):
            raise
        verified = replay(trust_code=True)
    write_records(verified.failures or verified.checked, form)
    if verified.unreplayed:
        print("The tables of later stages, such as an audit's, were checksummed, and not replayed.", file=sys.stderr)
    if not verified.passed:
        n_replayed = sum(row["traces"] for row in verified.checked)
        sentences = [f"{len(verified.failures):,} of the {n_replayed:,} traces replayed fail."]
        sentences += [f"{run}/{file} has changed since it was written." for file in verified.damaged]
        raise RunError(" ".join(sentences))


@app.command()
def train(
    job: JobArgument,
    out: OutOption,
    set: SetOption = None,
    workers: WorkersOption = None,
    address: AddressOption = None,
    overwrite: OverwriteOption = False,
    form: FormatOption = Format.TABLE,
) -> None:
    """Train a model, or a sweep of them, into a model folder."""
    cards = fpray.train(job, out, set=_overrides(set), workers=workers, address=address, overwrite=overwrite)
    write_records([{"model": folder} | card["measured"] for folder, card in cards.items()], form)


def _user_allows(finding: str) -> bool:
    """Ask whether to run this code, if somebody is there to answer."""
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    print(f"{finding}\nRun it? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _overrides(assignments: list[str] | None) -> dict[str, Any]:
    from fpray.job.file import parse_assignments

    return parse_assignments(assignments or [])


def _open(locations: list[str]) -> "Run":
    run = fpray.open(*locations)
    if not run.finished:
        print("A run is unfinished: these are the inputs committed so far.", file=sys.stderr)
    return run


def _print(run: "Run", query: str, form: Format) -> None:
    from fpray.cli.query import print_query

    print_query(run, query, form)
