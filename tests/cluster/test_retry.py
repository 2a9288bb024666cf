"""The retry policy, without Ray: each decision by itself, and whole runs in a simulation."""

import random
import subprocess
import sys
from collections import Counter, deque
from typing import NamedTuple

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fpray.cluster.events import Failed
from fpray.cluster.retry import Attempt, Blame, Defer, Fault, Incident, Retry, RetryPolicy, Stop
from fpray.core.errors import JobError, RunError
from fpray.core.settings import Resources
from fpray.core.work import InputRow, Program, Work

INPUT_FAULTS = [Fault.CRASHED, Fault.RAISED, Fault.HUNG, Fault.OUT_OF_MEMORY]


def policy_for(proven=True, splittable=True, pooled=False, timeout=None):
    program = Program(model_key="model", load=None, start=None, pooled=pooled)
    resources = Resources(timeout=timeout)
    work = Work(
        key="work", program=program, reader=None, shards=[], resources=resources, splittable=splittable, proven=proven
    )
    return RetryPolicy(work)


def row(input_id):
    return InputRow(input_id, None, {})


def fail(policy, attempt, fault, cause="the cause"):
    return policy.decide(attempt, Incident(fault, cause), [row(input_id) for input_id in attempt.ids])


def keep_failing(policy, attempt, fault):
    """Fail until the policy does something other than try the same inputs again. Gives the tries, and that decision."""
    for tries in range(1, 100):
        decision = fail(policy, attempt, fault)
        if not isinstance(decision, Retry) or len(decision.attempts) > 1:
            return tries, decision
        assert decision.attempts[0].ids == attempt.ids
        attempt = decision.attempts[0]
    pytest.fail("the policy never gives up")


def ids_of(retry):
    return [attempt.ids for attempt in retry.attempts]


def assert_stops(decision, error_type, words):
    assert isinstance(decision, Stop)
    assert type(decision.error) is error_type and words in str(decision.error)


@pytest.mark.parametrize("module", ["retry", "events", "waiting"])
def test_it_imports_no_ray(module):
    check = f"import sys, fpray.cluster.{module}; assert 'ray' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True)


@pytest.mark.parametrize("fault", [Fault.CRASHED, Fault.RAISED, Fault.OUT_OF_MEMORY])
def test_a_shard_is_tried_twice_and_each_half_once(fault):
    policy = policy_for()
    tries, halves = keep_failing(policy, Attempt(range(10, 15)), fault)
    assert (tries, ids_of(halves)) == (2, [range(10, 12), range(12, 15)])
    tries, quarters = keep_failing(policy, halves.attempts[1], fault)
    assert (tries, ids_of(quarters)) == (1, [range(12, 13), range(13, 15)])
    assert keep_failing(policy, quarters.attempts[0], fault) == (2, Blame(Failed("work", row(12), "the cause")))


@pytest.mark.parametrize("fault", INPUT_FAULTS)
def test_a_single_input_is_tried_three_times(fault):
    assert keep_failing(policy_for(), Attempt(range(7, 8)), fault) == (3, Blame(Failed("work", row(7), "the cause")))


def test_a_shard_that_hangs_goes_straight_to_single_inputs():
    policy = policy_for()
    singles = fail(policy, Attempt(range(4, 7)), Fault.HUNG)
    assert ids_of(singles) == [range(4, 5), range(5, 6), range(6, 7)]
    assert keep_failing(policy, singles.attempts[1], Fault.HUNG) == (2, Blame(Failed("work", row(5), "the cause")))


@pytest.mark.parametrize("cause", ["the input hung its worker for 1 s", "out of memory", "node has died"])
def test_the_words_of_a_cause_decide_nothing(cause):
    attempt = Attempt(range(4))
    assert fail(policy_for(proven=False), attempt, Fault.RAISED, cause) == Retry([Attempt(range(4), failures=1)])


def test_lost_nodes_use_up_none_of_an_inputs_attempts():
    policy = policy_for()
    attempt = Attempt(range(1))
    for _ in range(8):
        (attempt,) = fail(policy, attempt, Fault.NODE_LOST).attempts
    assert keep_failing(policy, attempt, Fault.CRASHED)[0] == 3


@pytest.mark.parametrize("attempt", [Attempt(range(1), failures=2), Attempt(range(4), failures=1)])
def test_a_node_that_is_lost_in_the_last_attempt_brings_neither_blame_nor_a_split(attempt):
    assert ids_of(fail(policy_for(), attempt, Fault.NODE_LOST)) == [attempt.ids]


def test_past_their_allowance_lost_nodes_count_as_crashes():
    policy = policy_for()
    tries, halves = keep_failing(policy, Attempt(range(4)), Fault.NODE_LOST)
    assert tries == 8 + 2
    tries, singles = keep_failing(policy, halves.attempts[0], Fault.NODE_LOST)
    assert tries == 1
    tries, blame = keep_failing(policy, singles.attempts[0], Fault.NODE_LOST)
    assert (tries, blame.failed.row.id) == (8 + 2, 0)


@pytest.mark.parametrize(
    ("options", "ids", "fault"),
    [
        ({}, range(4), Fault.SET_UP),
        ({}, range(1), Fault.SET_UP),
        ({}, range(4), Fault.SET_UP_OUT_OF_MEMORY),
        ({"proven": False, "pooled": True}, range(4), Fault.SET_UP_OUT_OF_MEMORY),
        ({"proven": False}, range(0), Fault.CRASHED),
        ({"splittable": False}, range(4), Fault.RAISED),
        ({"splittable": False}, range(1), Fault.CRASHED),
    ],
)
def test_where_no_input_can_be_blamed_the_run_stops_after_three_tries(options, ids, fault):
    tries, decision = keep_failing(policy_for(**options), Attempt(ids), fault)
    assert tries == 3
    assert_stops(decision, RunError, "The work failed 3 times. the cause")


def test_a_mistake_in_the_job_stops_the_run_at_once():
    assert_stops(fail(policy_for(), Attempt(range(4)), Fault.BAD_JOB, "model.source: no"), JobError, "model.source: no")


@pytest.mark.parametrize("fault", [Fault.OUT_OF_MEMORY, Fault.SET_UP_OUT_OF_MEMORY])
def test_running_out_of_memory_stops_the_run_only_before_the_first_success(fault):
    policy = policy_for(proven=False)
    assert_stops(fail(policy, Attempt(range(4)), fault), RunError, "fewer --workers")
    policy.succeeded(seconds=0)
    assert isinstance(fail(policy, Attempt(range(4)), fault), Retry)


def test_pooled_work_that_runs_out_of_memory_tries_smaller_shards():
    _, halves = keep_failing(policy_for(proven=False, pooled=True), Attempt(range(4)), Fault.OUT_OF_MEMORY)
    assert ids_of(halves) == [range(2), range(2, 4)]


def fail_for_good(policy, input_id):
    return keep_failing(policy, Attempt(range(input_id, input_id + 1)), Fault.RAISED)[1]


def test_blame_waits_for_the_first_success_and_is_given_once():
    policy = policy_for(proven=False)
    assert [fail_for_good(policy, input_id) for input_id in range(3)] == [Defer()] * 3
    assert [failed.row.id for failed in policy.succeeded(seconds=1)] == [0, 1, 2]
    assert policy.succeeded(seconds=1) == []
    assert isinstance(fail_for_good(policy, 3), Blame)


def test_four_failed_inputs_and_no_success_are_the_jobs_fault():
    policy = policy_for(proven=False)
    *_, last = [fail_for_good(policy, input_id) for input_id in range(4)]
    assert_stops(last, RunError, "Each of the first 4 inputs failed: the cause")


@pytest.mark.parametrize(
    ("options", "shard_seconds", "timeout"),
    [
        ({}, [], 4 * 3600),
        ({}, [1], 600),
        ({}, [100, 50], 2000),
        ({"timeout": 5}, [100], 5),
        ({"timeout": 5, "splittable": False}, [100], None),
    ],
)
def test_the_timeout_follows_the_slowest_shard(options, shard_seconds, timeout):
    policy = policy_for(**options)
    for seconds in shard_seconds:
        policy.succeeded(seconds)
    assert policy.timeout == timeout


class Simulated(NamedTuple):
    done: list[int]
    blamed: list[Failed]
    attempts: int


def simulate(policy, n_inputs, shard_size, bad_inputs, seed=0, loss_rate=0.0):
    """Run all inputs on three workers that finish in any order. `bad_inputs` gives the fault that each one causes."""
    chance = random.Random(seed)
    queue = deque(Attempt(range(n_inputs)[start : start + shard_size]) for start in range(0, n_inputs, shard_size))
    running = []
    done = []
    blamed = []
    attempts = 0
    while queue or running:
        while queue and len(running) < 3:
            running.append(queue.popleft())
        attempt = running.pop(chance.randrange(len(running)))
        attempts += 1
        culprits = [input_id for input_id in attempt.ids if input_id in bad_inputs]
        if chance.random() < loss_rate:
            decision = fail(policy, attempt, Fault.NODE_LOST, "a spot node ended")
        elif culprits:
            decision = fail(policy, attempt, bad_inputs[culprits[0]], f"input {culprits[0]}")
        else:
            done += attempt.ids
            blamed += policy.succeeded(seconds=1)
            continue
        match decision:
            case Retry(retries):
                queue.extendleft(reversed(retries))
            case Blame(failed):
                blamed.append(failed)
            case Stop(error):
                raise error
    return Simulated(done, blamed + policy.suspects, attempts)


def assert_blames_exactly(simulated, n_inputs, bad_inputs):
    assert Counter(simulated.done) == Counter(set(range(n_inputs)) - set(bad_inputs))
    causes = sorted((failed.row.id, failed.cause) for failed in simulated.blamed)
    assert causes == [(input_id, f"input {input_id}") for input_id in sorted(bad_inputs)]


@given(
    bad_inputs=st.dictionaries(st.integers(0, 99), st.sampled_from(INPUT_FAULTS), max_size=30),
    shard_size=st.integers(1, 100),
    seed=st.integers(0, 1000),
    loss_rate=st.sampled_from([0, 0.1]),
)
def test_exactly_the_bad_inputs_are_blamed_while_nodes_come_and_go(bad_inputs, shard_size, seed, loss_rate):
    simulated = simulate(policy_for(), 100, shard_size, bad_inputs, seed, loss_rate)
    assert_blames_exactly(simulated, 100, bad_inputs)


@given(bad_ids=st.sets(st.integers(0, 4), max_size=3), n_inputs=st.integers(1, 12), shard_size=st.integers(1, 12))
def test_up_to_three_bad_inputs_are_blamed_in_a_first_run_too(bad_ids, n_inputs, shard_size):
    bad_inputs = {input_id: Fault.CRASHED for input_id in bad_ids if input_id < n_inputs}
    assert_blames_exactly(simulate(policy_for(proven=False), n_inputs, shard_size, bad_inputs), n_inputs, bad_inputs)


def test_an_input_that_ends_its_node_is_found_too():
    assert_blames_exactly(simulate(policy_for(), 64, 16, {21: Fault.NODE_LOST}), 64, [21])


def test_one_bad_input_among_1024_costs_two_attempts_for_each_halving():
    simulated = simulate(policy_for(), 1024, 1024, {700: Fault.CRASHED})
    assert simulated.attempts == 2 + 2 * 10 + 1


def test_a_model_that_fails_on_everything_stops_the_run():
    with pytest.raises(RunError, match="Each of the first 4 inputs failed"):
        simulate(policy_for(proven=False), 1000, 256, dict.fromkeys(range(1000), Fault.RAISED))
