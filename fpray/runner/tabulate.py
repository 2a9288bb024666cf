"""From a family's typed rows to an experiment's Arrow tables."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fpray.analysis.connection import shared_columns
from fpray.analysis.rows import ExperimentRow
from fpray.core.rows import Row, Table, UnknownColumnError, declared_columns, refuse_unknown
from fpray.core.work import Columns, InputRow, Program, Record
from fpray.families.plans import LaterStage, Measurement, RunPlan
from fpray.inputs.source import Source
from fpray.job.experiment import Experiment
from fpray.recursion.rows import ControlRow, StepRow, TraceRow
from fpray.store.schema import stored_schema
from fpray.store.writer import Result

WITH_DATA_COLUMNS = (TraceRow.table, ControlRow.table)


class Destination(NamedTuple):
    """One table that rows can go to."""

    schema: pa.Schema
    known_cells: frozenset[str]


@dataclass(frozen=True)
class Tabulator:
    """Files rows under one experiment. A later stage uses this class itself, as it needs no row for each input."""

    experiment_id: str
    destinations: dict[str, Destination]

    @property
    def schemas(self) -> dict[str, pa.Schema]:
        return {name: destination.schema for name, destination in self.destinations.items()}

    @property
    def tables_with_errors(self) -> list[str]:
        """Those that have an `error` column."""
        return [name for name, schema in self.schemas.items() if "error" in schema.names]

    def of_shard(self, shard: Sequence[InputRow], rows: Iterable[Row]) -> Result:
        """What can be committed for a shard, from the rows that the plan's program gave for it."""
        by_table = self._cells(rows)
        failed = {cells["input_id"] for table in by_table.values() for cells in table if cells.get("error") is not None}
        return Result(_ids(shard), self._arrow(by_table), errors=len(failed - self._failed_before(shard)))

    def of_failure(self, failed: InputRow, cause: str) -> Result:
        """What can be committed for an input that no worker survived. Each table that has an `error` says so."""
        cells = {name: [{"input_id": failed.id, "error": cause}] for name in self.tables_with_errors}
        return Result(_ids([failed]), self._arrow(cells), errors=1)

    def of_experiment(self, rows: Iterable[Row]) -> Result:
        """What can be committed of the rows that belong to no input."""
        return Result(range(0), self._arrow(self._cells(rows)), errors=0)

    def around(self, program: Program) -> Program:
        """The program that gives Arrow tables, so that the workers make them, and not the driver."""
        return replace(program, start=partial(self._start, program.start))

    def _start(
        self, start: Callable[[Any], Callable[[list[InputRow]], list[Row]]], model: Any
    ) -> Callable[[list[InputRow]], Result]:
        process = start(model)
        return lambda shard: self.of_shard(shard, process(shard))

    def _failed_before(self, shard: Sequence[InputRow]) -> set[int]:
        """The inputs whose errors are known to have been counted by the recursion."""
        return set()

    def _cells(self, rows: Iterable[Row]) -> dict[str, list[Record]]:
        by_table = defaultdict(list)
        for row in rows:
            if row.table not in self.destinations:
                raise UnknownColumnError(f"The plan has no table `{row.table}`.")
            cells = row.cells()
            refuse_unknown(row.table, cells, self.destinations[row.table].known_cells)
            by_table[row.table].append(cells)
        return by_table

    def _arrow(self, by_table: dict[str, list[Record]]) -> dict[str, pa.Table]:
        tables = {}
        for name, rows in by_table.items():
            for cells in rows:
                cells["experiment"] = self.experiment_id
            schema = self.destinations[name].schema
            columns = [
                _column([cells.get(field) for cells in rows], schema.field(field).type) for field in schema.names
            ]
            tables[name] = pa.table(columns, schema=schema)
        return tables


@dataclass(frozen=True)
class MeasurementTabulator(Tabulator):
    """For a measurement, whose inputs are numbered by their places in its sample."""

    def of_failure(self, failed: InputRow, cause: str) -> Result:
        under_its_own_id = super().of_failure(failed._replace(id=failed.columns["input_id"]), cause)
        return under_its_own_id._replace(ids=_ids([failed]))

    def _failed_before(self, shard: Sequence[InputRow]) -> set[int]:
        """A measurement's query gives each input's `prediction`, which a trace that is an error lacks."""
        return {row.columns["input_id"] for row in shard if row.columns["prediction"] is None}


@dataclass(frozen=True)
class TraceTabulator(Tabulator):
    """For a recursion, which has exactly one trace for each input. That trace gets the input's own columns."""

    data_columns: dict[str, str]
    """What `traces` calls each of the data's columns."""

    def of_shard(self, shard: Sequence[InputRow], rows: Iterable[Row]) -> Result:
        by_table = self._cells(rows)
        for table in by_table.values():
            table.sort(key=lambda cells: cells["input_id"])
        traces = by_table[TraceRow.table]
        if [trace["input_id"] for trace in traces] != [row.id for row in shard]:
            raise AssertionError("A family must give exactly one trace for each input.")

        data = {row.id: {self.data_columns[name]: value for name, value in row.columns.items()} for row in shard}
        for name in WITH_DATA_COLUMNS:
            for cells in by_table.get(name, ()):
                cells.update(data[cells["input_id"]])
        failed = [trace for trace in traces if trace["error"] is not None]
        return Result(_ids(shard), self._arrow(by_table), errors=len(failed))

    def of_failure(self, failed: InputRow, cause: str) -> Result:
        return self.of_shard([failed], [TraceRow.failed(failed.id, cause)])


def tabulator_for(experiment: Experiment[RunPlan]) -> Tabulator:
    """The tabulator of the tables that this experiment's plan declares."""
    plan = experiment.plan
    destinations = {table.name: _destination(table, table.columns) for table in plan.tables}
    if isinstance(plan, Measurement):
        return MeasurementTabulator(plan.follows, destinations)
    if isinstance(plan, LaterStage):
        return Tabulator(plan.follows, destinations)

    declared = {table.name: table for table in plan.tables}
    traces, steps = declared[TraceRow.table], declared[StepRow.table]
    data_columns = names_for_data(plan.source, traces.columns)
    trace_columns = traces.columns | {data_columns[name]: its_type for name, its_type in plan.source.columns.items()}
    destinations[traces.name] = _destination(traces, trace_columns)

    # In format 1, `steps` holds the shared columns of all families, so that any two runs' files can be read together.
    step_columns = declared_columns(StepRow) | shared_columns()[steps.name] | steps.columns
    destinations[steps.name] = _destination(steps, step_columns)

    controls = Table(ControlRow)
    control_columns = {"input_id": int, "control": str} | trace_columns | controls.columns
    destinations[controls.name] = Destination(stored_schema(control_columns), traces.known | controls.known)
    return TraceTabulator(experiment.id, destinations, data_columns)


def _column(cells: list[Any], its_type: pa.DataType) -> pa.Array:
    """Arrays are joined in one step. Arrow would take them one by one, and move what it has again and again."""
    arrays = [cell for cell in cells if cell is not None] if pa.types.is_list(its_type) else []
    if not arrays or not all(isinstance(array, np.ndarray) for array in arrays):
        return pa.array(cells, its_type)
    offsets = pa.array(np.cumsum([0, *(0 if cell is None else len(cell) for cell in cells)]), pa.int32())
    items = pa.array(np.concatenate(arrays), its_type.value_type)
    return pa.ListArray.from_arrays(offsets, items, its_type, mask=pa.array([cell is None for cell in cells]))


def _destination(table: Table, columns: Columns) -> Destination:
    return Destination(stored_schema(columns), table.known)


def names_for_data(source: Source, trace_columns: Columns) -> dict[str, str]:
    """A column of the data keeps its name, or gets `data_` before it where that name is taken."""
    # SQL ignores case, and `traces` is mostly joined with `experiments`.
    of_any_run = {*shared_columns()[TraceRow.table], *declared_columns(ExperimentRow), *declared_columns(ControlRow)}
    taken = {*trace_columns, *of_any_run} - {*source.own_columns}
    names = {}
    for name in source.columns:
        free_name = name
        while free_name.lower() in taken:
            free_name = f"data_{free_name}"
        taken.add(free_name.lower())
        names[name] = free_name
    return names


def _ids(shard: Sequence[InputRow]) -> range:
    return range(shard[0].id, shard[-1].id + 1)
