"""`fpray show`: one input's steps, experiment by experiment."""

from fpray.api import Run
from fpray.cli.output import Format, write, write_records
from fpray.core.errors import JobError
from fpray.core.printable import printable
from fpray.core.work import Record
from fpray.families import family
from fpray.families.family import Family
from fpray.report.examples import verdict

SAID_ELSEWHERE = ("name", "experiment", "input_id", "holds_same_prediction")
"""The columns of `steps` that the heading gives, or that `prediction` shows at a glance."""


def show_input(run: Run, input_id: int, form: Format) -> None:
    """Print a heading and a table of steps for each experiment, or in a format for programs all steps together."""
    traces = _rows_of_input(run, "traces", input_id, order="position")
    steps = _rows_of_input(run, "steps", input_id, order="position, step")
    if not traces:
        last_id = max(entry.inputs for entry in run.manifest.experiments.values()) - 1
        why = "it has not run yet" if 0 <= input_id <= last_id else f"its inputs are 0 to {last_id}"
        raise JobError(f"{run.folder} has no trace of input {input_id}: {why}.")

    if form == Format.TABLE:
        for trace in traces:
            its_steps = [step for step in steps if step["experiment"] == trace["experiment"]]
            _print_trace(family(run.manifest.kind), trace, its_steps)
    elif steps:
        write_records(steps, form)
    else:
        write([], [], form)


def _rows_of_input(run: Run, view: str, input_id: int, order: str) -> list[Record]:
    query = f"SELECT name, {view}.* FROM {view} JOIN experiments USING (experiment) WHERE input_id = ? ORDER BY {order}"
    return run.sql(query, [input_id]).to_arrow_table().to_pylist()


def _print_trace(its_family: Family, trace: Record, steps: list[Record]) -> None:
    heading = f"{trace['name']}: {verdict(trace)}"
    if trace["label"] is not None:
        heading += f"; label {trace['label']}"
    print(printable(heading))

    text_column = its_family.pictures.text_column
    if text_column and trace[text_column]:
        print(printable(f"{text_column}: {trace[text_column]}"))

    if steps:
        bulky = [column for row_type in its_family.rows for column in row_type.bulky]
        filled = [column for column in steps[0] if any(step[column] is not None for step in steps)]
        columns = [column for column in filled if column not in (*SAID_ELSEWHERE, *bulky)]
        write(columns, [[step[column] for column in columns] for step in steps])
    print()
