"""A job that deletes or changes a folder's results does so only once its own work has begun to succeed."""

from collections.abc import Sequence
from dataclasses import dataclass

from fpray.core.errors import RunError
from fpray.families.plans import LaterStage, RunPlan
from fpray.job.experiment import Experiment
from fpray.runner.errors import HOPELESS_ERRORS
from fpray.runner.stages import in_rounds
from fpray.store.manifest import Manifest
from fpray.store.revision import ERROR
from fpray.store.writer import Result, Writer


def to_succeed_first(unfinished: Sequence[Experiment[RunPlan]], manifest: Manifest) -> list[Experiment[RunPlan]]:
    """The work whose success shows that the job can replace other results: what is new in it, if anything is."""
    # A later stage goes through even where every trace is an error.
    candidates = [experiment for experiment in unfinished if not isinstance(experiment.plan, LaterStage)]
    candidates = candidates or in_rounds(unfinished)[0]
    return [experiment for experiment in candidates if not manifest.done(experiment.id)] or candidates


@dataclass
class Takeover:
    """Confirms a tentative writer's changes when the time has come."""

    writer: Writer
    awaited: Sequence[Experiment[RunPlan]] = ()
    """One of these must succeed on some input. Without any, nothing is overwritten, and the first result will do."""
    errors: int = 0
    """How many the awaited work has given so far."""
    first_cause: str | None = None

    def in_order(self, experiments: Sequence[Experiment[RunPlan]]) -> list[Experiment[RunPlan]]:
        """The awaited work first, as nothing can be committed before it."""
        awaited_ids = {experiment.id for experiment in self.awaited}
        return sorted(experiments, key=lambda experiment: experiment.id not in awaited_ids)

    def note(self, key: str, result: Result) -> None:
        """Take note of a result that has been added to the writer."""
        if not self.writer.is_tentative:
            return
        is_awaited = any(experiment.id == key for experiment in self.awaited)
        has_succeeded = result.errors < len(result.ids)
        if not self.awaited or (is_awaited and has_succeeded):
            self.writer.confirm()
        elif is_awaited:
            self.first_cause = self.first_cause or _a_cause(result)
            self.errors += result.errors
            if self.errors >= HOPELESS_ERRORS:
                self.refuse_failure()

    def refuse_failure(self) -> None:
        """Stop a run whose work has had its chance, if that has given only errors."""
        if self.writer.is_tentative:
            raise RunError(
                f"No input of this job has succeeded, so {self.writer.folder} keeps the results that it had. "
                f"The first error: {self.first_cause}"
            )


def _a_cause(result: Result) -> str:
    with_errors = [rows for rows in result.tables.values() if ERROR in rows.column_names]
    return next(cause for rows in with_errors for cause in rows[ERROR].to_pylist() if cause is not None)
