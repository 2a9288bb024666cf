"""From a family's records to an experiment's Arrow tables."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from fpray.core.work import Columns, InputRow, Tables
from fpray.families.features.audit.rows import MEASURED, TWINS
from fpray.job.experiment import Experiment
from fpray.recursion.verdict import CHECKS, CONTROLS, STEPS, TRACES, error_row
from fpray.store.manifest import EXPERIMENTS
from fpray.store.schema import schema_of
from fpray.store.writer import Result

KEYS: Columns = {"experiment": str, "input_id": int}
EXPECTED = {
    "traces": schema_of(TRACES | {"segments": list[int], "cut_off": bool}),
    "controls": schema_of(TRACES | CONTROLS),
    "checks": schema_of(KEYS | CHECKS),
    **{name: schema_of({"experiment": str} | columns) for name, columns in (TWINS | MEASURED).items()},
}
"""What the named queries ask of any run, whatever its family or release."""


@dataclass(frozen=True)
class Tabulator:
    experiment: str
    schemas: dict[str, pa.Schema]
    renamed: dict[str, str]
    """What `traces` calls each of the data's columns."""

    @classmethod
    def of(cls, experiment: Experiment) -> "Tabulator":
        plan = experiment.plan
        if plan.follows:
            return Appender(plan.follows, {n: schema_of({"experiment": str} | c) for n, c in plan.columns.items()}, {})
        columns = {
            name: ({"experiment": str} if name in plan.tables else KEYS) | own for name, own in plan.columns.items()
        }
        traces = TRACES | columns.get("traces", {})
        # SQL ignores case, and `traces` is mostly joined with `experiments`.
        taken = {*traces, *EXPERIMENTS, *CONTROLS} - {"label"}
        renamed = {}
        for name in plan.source.columns:
            renamed[name] = name
            while renamed[name].lower() in taken:
                renamed[name] = f"data_{renamed[name]}"
            taken.add(renamed[name].lower())
        traces |= {renamed[name]: kind for name, kind in plan.source.columns.items()}
        columns |= {"traces": traces, "steps": STEPS | columns.get("steps", {})}
        columns["controls"] = KEYS | {"control": str} | traces | CONTROLS | columns.get("controls", {})
        return cls(experiment.id, {name: schema_of(own) for name, own in columns.items()}, renamed)

    def __call__(self, rows: list[InputRow], tables: Tables) -> Result:
        given = {row.id: {self.renamed[name]: value for name, value in row.columns.items()} for row in rows}
        if sorted(trace["input_id"] for trace in tables["traces"]) != list(given):
            raise AssertionError("a family must give exactly one trace for each input")
        arrow = {}
        for name, records in tables.items():
            for record in records:
                record["experiment"] = self.experiment
                record.update(given[record["input_id"]] if name in ("traces", "controls") else {})
            if records:
                records.sort(key=lambda record: record["input_id"])
                arrow[name] = pa.Table.from_pylist(records, self.schemas[name])
        errors = sum(trace.get("error") is not None for trace in tables["traces"])
        return Result(range(rows[0].id, rows[-1].id + 1), arrow, errors)

    def whole(self, tables: Tables) -> Result:
        """Rows that belong to no input."""
        named = {name: [record | {"experiment": self.experiment} for record in tables[name]] for name in tables}
        return Result(range(0), {name: pa.Table.from_pylist(named[name], self.schemas[name]) for name in named}, 0)

    def failure(self, row: InputRow, cause: str) -> Result:
        return self([row], {"traces": [error_row(row.id, cause)]})

    def around(
        self, start: Callable[[Any], Callable[[list[InputRow]], Tables]], model: Any
    ) -> Callable[[list[InputRow]], Result]:
        """A plan's `start`, with the conversion done where the work is, and not by the driver."""
        process = start(model)
        return lambda rows: self(rows, process(rows))


class Appender(Tabulator):
    """For a sequel, whose rows are filed under the experiment that it follows, and need not be one for each input."""

    def __call__(self, rows: list[InputRow], tables: Tables) -> Result:
        return self.whole(tables)._replace(ids=range(rows[0].id, rows[-1].id + 1))

    def failure(self, row: InputRow, cause: str) -> Result:
        noted = [name for name, schema in self.schemas.items() if "error" in schema.names]
        return self([row], {name: [{"input_id": row.id, "error": cause}] for name in noted})
