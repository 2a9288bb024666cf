"""Rows are types: which columns a declaration gives, and that no unknown one gets past the tabulator."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pytest
from support import demo_net, images, job, set_up

import fpray
from fpray.core.rows import Mask, Row, Table, UnknownColumnError, columns_everywhere, everywhere, on_request, unstored
from fpray.families.plans import LaterStage
from fpray.job.experiment import Experiment
from fpray.runner.tabulate import tabulator_for


@dataclass(kw_only=True)
class Bird(Row):
    table = "birds"

    input_id: int
    mass: float | None = None
    spots: Mask | None = everywhere(default=None)
    song: str | None = on_request()
    eggs: list[int] | None = on_request()
    nest: object = unstored(default=None)


@dataclass(kw_only=True)
class Fish(Row):
    table = "fish"
    in_every_run = True

    input_id: int
    depth: float | None = None


@pytest.fixture(scope="module")
def experiment():
    return set_up(job(2, properties=["same-prediction"]))


@pytest.fixture
def tabulate(experiment):
    """Gives the Arrow tables that a stage with one declared table makes of some rows."""
    plan, _ = experiment

    def tabulate(table, *rows):
        stage = LaterStage.after(plan, "x1", settings=plan.settings, program=plan.program, shard_size=1, tables=[table])
        return tabulator_for(Experiment(stage)).of_shard(plan.source.read([0]), rows).tables

    return tabulate


def test_the_columns_are_the_fields_that_are_always_stored(tabulate):
    spotted = Bird(input_id=0, mass=1.5, spots=np.array([True, False]), song="tweet", nest=object())
    birds = tabulate(Table(Bird), spotted, Bird(input_id=1))["birds"]
    assert birds.schema == pa.schema(
        {"experiment": pa.string(), "input_id": pa.int64(), "mass": pa.float64(), "spots": pa.list_(pa.bool_())}
    )
    assert birds.to_pylist() == [
        {"experiment": "x1", "input_id": 0, "mass": 1.5, "spots": [True, False]},
        {"experiment": "x1", "input_id": 1, "mass": None, "spots": None},
    ]


def test_a_column_on_request_is_there_only_if_requested(tabulate):
    birds = tabulate(Table(Bird, requested=("eggs",)), Bird(input_id=0, song="tweet", eggs=[2, 3]))["birds"]
    assert birds.column_names == ["experiment", "input_id", "mass", "spots", "eggs"]
    assert birds["eggs"].to_pylist() == [[2, 3]]


def test_every_run_has_the_columns_that_are_marked_so_or_all_of_a_table_that_is():
    assert columns_everywhere(Bird) == {"spots": list[bool]}
    assert columns_everywhere(Fish) == {"input_id": int, "depth": float}


def test_another_familys_columns_are_null_if_declared_everywhere_and_otherwise_absent():
    steps = fpray.trace(demo_net(), images(1), "lrp", controls=[]).sql("FROM steps").to_arrow_table()
    assert set(steps["prototype"].to_pylist()) == {None}
    assert "distance" not in steps.column_names


def test_a_misspelt_argument_is_an_error():
    with pytest.raises(TypeError, match="mas"):
        Bird(input_id=0, mas=1.5)


def test_a_misspelt_attribute_that_is_set_later_is_an_error(tabulate):
    bird = Bird(input_id=0)
    bird.mas = 1.5
    with pytest.raises(UnknownColumnError, match="`birds` has no column `mas`"):
        tabulate(Table(Bird), Bird(input_id=0), bird)


@pytest.mark.parametrize("name", ["sonng", "nest"], ids=["misspelt", "unstored"])
def test_a_request_for_what_is_no_column_is_an_error(tabulate, name):
    with pytest.raises(UnknownColumnError, match=f"`birds` has no column `{name}`"):
        tabulate(Table(Bird, requested=(name,)))


def test_a_row_of_a_table_that_the_plan_lacks_is_an_error(tabulate):
    with pytest.raises(UnknownColumnError, match="no table `fish`"):
        tabulate(Table(Bird), Fish(input_id=0))


def test_the_result_of_a_property_that_the_plan_lacks_is_an_error(experiment):
    plan, tracer = experiment
    shard = plan.source.read([0, 1])
    rows = tracer(shard)
    steps = tabulator_for(Experiment(plan)).of_shard(shard, rows).tables["steps"]
    assert steps["holds_same_prediction"].equals(steps["holds"])

    without_properties = replace(plan, tables=[replace(table, added={}) for table in plan.tables])
    with pytest.raises(UnknownColumnError, match="`steps` has no column `holds_same_prediction`"):
        tabulator_for(Experiment(without_properties)).of_shard(shard, rows)
