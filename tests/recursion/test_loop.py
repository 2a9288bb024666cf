"""The one loop, on systems whose answer is known."""

from hypothesis import given
from hypothesis import strategies as st

from fpray.core.work import Failure
from fpray.recursion.loop import Outcome, System, Trace, recurse


class Mapped(System):
    def __init__(self, function):
        self.function, self.batches = function, []

    def step(self, rows, states):
        self.batches.append(list(rows))
        return [self.function(state) for state in states]

    def empty(self, state):
        return state == frozenset()

    def diverged(self, path):
        return isinstance(path[-1], float) and path[-1] > 1000 * path[0]


tables = st.integers(1, 30).flatmap(lambda n: st.lists(st.integers(0, n - 1), min_size=n, max_size=n))


@given(st.frozensets(st.integers(0, 40)), st.integers())
def test_a_shrinking_map_always_ends(start, salt):
    def shrink(kept):
        return frozenset(feature for feature in kept if hash((salt, feature, len(kept))) % 5)

    (trace,) = recurse(Mapped(shrink), [start], max_steps=len(start) + 1)
    final = trace.path[-1]
    assert shrink(final) == final
    assert trace.outcome == ("empty" if not final else "unchanged" if final == start else "fixed_point")


@given(st.integers(0, 20), st.integers(2, 20))
def test_a_cycle_is_found_with_its_period(tail, period):
    (trace,) = recurse(Mapped(lambda k: k + 1 if k + 1 < tail + period else tail), [0], max_steps=100)
    assert (trace.outcome, trace.period, trace.path) == ("cycle", period, list(range(tail + period)))


@given(tables, st.integers(1, 12), st.randoms())
def test_batching_changes_nothing(table, max_steps, random):
    starts = random.choices(range(len(table)), k=10)
    system = Mapped(table.__getitem__)
    assert recurse(system, starts, max_steps) == [recurse(system, [start], max_steps)[0] for start in starts]


def test_the_documented_path():
    (trace,) = recurse(Mapped({"x": "A", "A": "B", "B": "A"}.get), ["x"], 100)
    assert (trace.n_steps, trace.period, trace.path[-1]) == (2, 2, "B")


def test_finished_rows_leave_the_batch():
    system = Mapped(lambda n: max(n - 1, 0))
    recurse(system, [0, 2, 1], 100)
    assert system.batches == [[0, 1, 2], [1, 2], [1]]


def test_a_fixed_point_needs_the_application_that_shows_it():
    def outcome(max_steps):
        return recurse(Mapped(lambda n: max(n - 1, 0)), [3], max_steps)[0].outcome

    assert (outcome(3), outcome(4)) == ("step_limit", "fixed_point")


def test_a_diverged_path_ends_at_the_crossing_unless_the_family_follows_it():
    system = Mapped(lambda x: 4 * x)
    assert recurse(system, [1.0], 100) == [Trace([4.0**k for k in range(6)], Outcome.DIVERGED, diverged_step=5)]
    system.follow = lambda path: True
    (trace,) = recurse(system, [1.0], 8)
    assert (trace.outcome, trace.diverged_step, trace.n_steps) == ("diverged", 5, 8)


def test_a_failure_ends_only_its_own_row():
    failed, fine = recurse(Mapped(lambda n: Failure("odd") if n == 5 else n // 2), [10, 4], 100)
    assert (failed.outcome, failed.error, fine.outcome) == ("error", "step 2: odd", "fixed_point")
