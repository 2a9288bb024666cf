"""From the errors that Ray raises to the faults that the retry policy knows."""

from ray.exceptions import NodeDiedError, ObjectLostError, OutOfMemoryError, RayError, RayTaskError

from fpray.cluster import ray_internals
from fpray.cluster.retry import Fault, Incident
from fpray.core.errors import JobError, RunError, describe, out_of_memory


def diagnose(error: RayError, note: Incident | None) -> Incident:
    """How a task failed. `note` is what a worker left behind if it ended itself, which Ray sees only as a crash."""
    fault = _fault_of(error)
    if note is not None and fault is not Fault.BAD_JOB:
        return note
    return Incident(fault, cause_of(error))


def cause_of(error: RayError) -> str:
    """The words for an `error` row, or for a message."""
    if isinstance(error, OutOfMemoryError):
        return "the input's worker ran out of memory"
    if not isinstance(error, RayTaskError):
        return "the input crashed its worker"
    if isinstance(error.cause, JobError | RunError):
        return str(error.cause)
    return describe(error.cause)


def _fault_of(error: RayError) -> Fault:
    if isinstance(error, NodeDiedError | ObjectLostError):
        return Fault.NODE_LOST
    if isinstance(error, OutOfMemoryError):
        return Fault.OUT_OF_MEMORY
    if isinstance(error, RayTaskError):
        return _fault_of_exception(error.cause)
    if ray_internals.died_with_its_node(error):
        return Fault.NODE_LOST
    return Fault.OUT_OF_MEMORY if out_of_memory(error) else Fault.CRASHED


def _fault_of_exception(raised: BaseException) -> Fault:
    """For an exception that was raised in the worker, which lives on."""
    if isinstance(raised, JobError):
        return Fault.BAD_JOB
    if isinstance(raised, RunError):
        return Fault.SET_UP_OUT_OF_MEMORY if out_of_memory(raised) else Fault.SET_UP
    return Fault.OUT_OF_MEMORY if out_of_memory(raised) else Fault.RAISED
