"""One input's steps, experiment by experiment."""

from typing import Any

from fpray.api import Run
from fpray.cli.output import Format, write, write_records
from fpray.core.errors import JobError
from fpray.core.printable import printable
from fpray.report.examples import verdict

BULKY = ("experiment", "input_id", "mask", "latents", "latent_values", "top_probabilities", "holds_same_prediction")


def show_input(run: Run, input_id: int, form: Format) -> None:
    def select(view: str) -> list[dict[str, Any]]:
        query = f"SELECT name, {view}.* FROM {view} JOIN experiments USING (experiment) WHERE input_id = ?"
        order = "position, step" if view == "steps" else "position"
        return run.sql(f"{query} ORDER BY {order}", [input_id]).to_arrow_table().to_pylist()

    traces, steps = select("traces"), select("steps")
    if not traces:
        last = max(entry.inputs for entry in run.manifest.experiments.values()) - 1
        why = "it has not run yet" if 0 <= input_id <= last else f"its inputs are 0 to {last}"
        raise JobError(f"{run.folder} has no trace of input {input_id}: {why}.")
    if form != Format.TABLE:
        write_records(steps, form) if steps else write([], [], form)
        return

    for trace in traces:
        print(
            printable(f"{trace['name']}: {verdict(trace)}")
            + ("" if trace["label"] is None else f"; label {trace['label']}")
        )
        if trace.get("prompt"):
            print(printable(f"prompt: {trace['prompt']}"))
        if own := [step for step in steps if step["experiment"] == trace["experiment"]]:
            filled = [c for c in own[0] if c not in ("name", *BULKY) and any(step[c] is not None for step in own)]
            write(filled, [[step[column] for column in filled] for step in own])
        print()
