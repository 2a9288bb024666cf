"""Ray's errors as faults, and the words that end up in `error` rows."""

import pytest
from ray import exceptions

from fpray.cluster.diagnosis import diagnose
from fpray.cluster.retry import Fault, Incident
from fpray.core.errors import JobError, RunError

CRASH = "the input crashed its worker"
NO_ROOM = "A worker could not set up: RuntimeError: CUDA out of memory"


def raised(error):
    """What `ray.get` raises for a task that raised this."""
    return exceptions.RayTaskError("task", "a traceback", error, ip="127.0.0.1").as_instanceof_cause()


@pytest.mark.parametrize(
    ("error", "fault", "cause"),
    [
        (exceptions.WorkerCrashedError(), Fault.CRASHED, CRASH),
        (exceptions.ActorDiedError(), Fault.CRASHED, CRASH),
        (exceptions.NodeDiedError("gone"), Fault.NODE_LOST, CRASH),
        (exceptions.ObjectLostError("00", None, ""), Fault.NODE_LOST, CRASH),
        (exceptions.RayActorError(error_msg="The actor is dead because its node has died."), Fault.NODE_LOST, CRASH),
        (exceptions.OutOfMemoryError("killed"), Fault.OUT_OF_MEMORY, "the input's worker ran out of memory"),
        (raised(MemoryError("no more")), Fault.OUT_OF_MEMORY, "MemoryError: no more"),
        (raised(ValueError("my node has died")), Fault.RAISED, "ValueError: my node has died"),
        (raised(RunError("no model")), Fault.SET_UP, "no model"),
        (raised(RunError(NO_ROOM)), Fault.SET_UP_OUT_OF_MEMORY, NO_ROOM),
        (raised(JobError("model.source: no")), Fault.BAD_JOB, "model.source: no"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_each_error_has_its_fault_and_its_words(error, fault, cause):
    assert diagnose(error, None) == (fault, cause)


def test_a_workers_note_explains_a_crash_and_hides_no_mistake_in_the_job():
    note = Incident(Fault.HUNG, "for long")
    assert diagnose(exceptions.WorkerCrashedError(), note) == note
    assert diagnose(raised(JobError("no")), note).fault is Fault.BAD_JOB
