"""The scheduler and its workers on a real Ray, with toy programs.

Ray's workers can't import this file, so all that they run is a lambda or a nested function.
"""

import os
import time
import tracemalloc
import uuid
from types import SimpleNamespace

import pytest
import torch

from fpray.cluster.events import Done, Failed, Progress
from fpray.cluster.pickling import put_pickled
from fpray.cluster.scheduler import Scheduler
from fpray.core.errors import JobError
from fpray.core.settings import Resources
from fpray.core.work import InputRow, Program, Work

pytestmark = pytest.mark.usefixtures("ray_cluster")


def toy_work(key, start, shards, model_key="model", pooled=False, untried=False, timeout=None, **options):
    """Its model is a name that differs at each load."""
    program = Program(
        model_key=model_key, load=lambda device: uuid.uuid4(), start=start, pooled=pooled, untried=untried
    )
    reader = SimpleNamespace(read=lambda ids: [InputRow(input_id, None, {}) for input_id in ids])
    resources = Resources(timeout=timeout)
    return Work(key=key, program=program, reader=reader, shards=shards, resources=resources, **options)


def execute(*works):
    return [event for event in Scheduler(workers=1, embedded=True).execute(works) if event is not None]


def test_a_worker_keeps_its_model_through_a_sweep():
    def start(model):
        set_up = uuid.uuid4()
        return lambda rows: (model, set_up)

    shards = [range(1), range(1, 2)]
    points = {"first": "model", "second": "model", "third": "another model"}
    events = execute(*(toy_work(key, start, shards, model_key, pooled=True) for key, model_key in points.items()))
    assert [event.key for event in events] == ["first", "first", "second", "second", "third", "third"]
    models, set_ups = zip(*(event.result for event in events), strict=True)
    assert [models.index(model) for model in models] == [0, 0, 0, 0, 4, 4]
    assert [set_ups.index(set_up) for set_up in set_ups] == [0, 0, 2, 2, 4, 4]


def test_a_large_tensor_reaches_a_worker_whole_and_writable_and_is_not_copied_on_the_way():
    weights = torch.arange(2**23, dtype=torch.float32).view(2**11, -1).bfloat16()
    (done,) = execute(toy_work("work", lambda model: lambda rows: weights.neg_().T[5], [range(1)]))
    assert torch.equal(done.result, -weights[:, 5])
    tracemalloc.start()
    put_pickled(weights)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < weights.nbytes / 10


def test_an_input_that_raises_is_the_only_one_to_fail():
    def process(rows):
        if any(row.id == 0 for row in rows):
            raise ValueError("no luck")
        return [row.id for row in rows]

    notice, failed, *done = execute(toy_work("work", lambda model: process, [range(5)]))
    assert notice.message == "A shard of 5 inputs failed, and runs in pieces: ValueError: no luck"
    assert failed == Failed("work", InputRow(0, None, {}), "ValueError: no luck")
    assert [(list(event.ids), event.result) for event in done] == [([1], [1]), ([2, 3, 4], [2, 3, 4])]


def test_a_later_round_does_not_report_an_earlier_ones_failures_again():
    scheduler = Scheduler(workers=1, embedded=True)
    rounds = [
        toy_work("failing", lambda model: lambda rows: 1 / 0, [range(1)]),
        toy_work("sound", lambda model: len, [range(1)]),
    ]
    keys = [[event.key for event in scheduler.execute([work]) if event is not None] for work in rounds]
    assert keys == [["failing"], ["sound"]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("hang", "the input hung its worker for 1 s"),
        ("crash", "the input crashed its worker"),
        ("cuda", "RuntimeError: CUDA error: device-side assert"),
    ],
)
def test_an_actor_that_ends_is_replaced_and_the_cause_is_reported(fault, cause):
    def process(rows):
        if rows[-1].id == 0:
            return
        if fault == "hang":
            time.sleep(1000)
        if fault == "crash":
            os._exit(1)
        raise RuntimeError("CUDA error: device-side assert")

    _, done, failed = execute(toy_work("work", lambda model: process, [range(2)], pooled=True, timeout=1))
    assert (done.ids, failed.row.id, failed.cause) == (range(1), 1, cause)


def test_a_mistake_in_the_last_work_comes_out_before_any_input_runs(tmp_path):
    def refuse(model):
        raise JobError("explainer.hookpoint: no such layer")

    good = toy_work("good", lambda model: lambda rows: (tmp_path / "ran").touch(), [range(1)], untried=True)
    with pytest.raises(JobError, match="no such layer"):
        execute(good, toy_work("bad", refuse, [range(1)], untried=True))
    assert not (tmp_path / "ran").exists()


def test_work_that_cannot_be_split_reports_its_progress(tmp_path):
    def process(rows):
        from fpray.core.work import progress

        progress.get()(0.5)
        while not (tmp_path / "seen").exists():
            time.sleep(0.05)

    work = toy_work("work", lambda model: process, [range(3)], splittable=False)
    events = filter(None, Scheduler(workers=1, embedded=True).execute([work]))
    try:
        assert next(events) == Progress("work", 0.5)
    finally:
        (tmp_path / "seen").touch()
    assert [type(event) for event in events] == [Done]
