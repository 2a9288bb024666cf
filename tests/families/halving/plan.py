"""From a halving job to its plan."""

from functools import partial

from fpray.families.halving.rows import HalvingStep, HalvingTrace
from fpray.families.halving.tracer import PROPERTIES, trace_shard

from fpray.core.rows import Table
from fpray.core.work import Program
from fpray.families.planning import Planner
from fpray.inputs.text.prompts import open_prompts
from fpray.recursion.properties import steps_table


def plan_files(job, workspace):
    planner = Planner(open_prompts(job.data, workspace.folder), job.data, job.seed, workspace)
    program = Program(model_key="no model", load=lambda device: None, start=lambda model: partial(trace_shard, job))
    tables = [Table(HalvingTrace), steps_table(HalvingStep, PROPERTIES)]
    return planner.finish(job, program, title="halving", shard_size=2, tables=tables)
