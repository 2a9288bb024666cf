"""From a trace and its steps to a verdict."""

from hypothesis import given
from hypothesis import strategies as st

from fpray.recursion.loop import Outcome, Trace
from fpray.recursion.rows import StepRow, TraceRow
from fpray.recursion.verdict import judge


@given(st.sampled_from(Outcome), st.lists(st.booleans(), min_size=1, max_size=6), st.booleans())
def test_only_a_preserved_fixed_point_is_certified(outcome, holds, unchanged_certifies):
    steps = [StepRow(input_id=0, step=k, prediction=0, holds=value) for k, value in enumerate(holds)]
    verdict = judge(TraceRow, Trace(holds, outcome), steps, unchanged_certifies=unchanged_certifies)
    proving = ["fixed_point", "unchanged"] if unchanged_certifies else ["fixed_point"]
    assert verdict.certified == (all(holds) and outcome in proving)
    assert verdict.first_violation == (None if all(holds) else holds.index(False))
