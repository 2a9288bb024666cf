"""From a trace and its steps to a verdict."""

from hypothesis import given
from hypothesis import strategies as st

from fpray.recursion.judging import judge
from fpray.recursion.loop import Outcome, Trace
from fpray.recursion.properties import FetchedProperty
from fpray.recursion.rows import ClassifierStep, StepRow, TraceRow


@given(st.sampled_from(Outcome), st.lists(st.booleans(), min_size=1, max_size=6), st.booleans())
def test_only_a_preserved_fixed_point_is_certified(outcome, holds, unchanged_certifies):
    steps = [StepRow(input_id=0, step=k, prediction=0, holds=value) for k, value in enumerate(holds)]
    verdict = judge(TraceRow, Trace(holds, outcome), steps, unchanged_certifies=unchanged_certifies)
    proving = ["fixed_point", "unchanged"] if unchanged_certifies else ["fixed_point"]
    assert verdict.certified == (all(holds) and outcome in proving)
    assert verdict.first_violation == (None if all(holds) else holds.index(False))


def test_a_users_property_sees_only_what_was_observed():
    seen = []
    wanted = FetchedProperty(name="custom", source="a.py:f", function=lambda step, first: not seen.append(step))
    step = ClassifierStep(input_id=0, step=0, prediction=1, confidence=0.5)
    assert wanted.holds(step, step)
    assert seen[0]["confidence"] == 0.5 and seen[0]["label"] is None
    assert "label_rank" not in seen[0] and "holds" not in seen[0]
