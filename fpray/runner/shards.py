"""How an experiment's inputs are dealt out to workers."""

from collections.abc import Iterable, Iterator, Sequence

from fpray.families.plans import RunPlan
from fpray.job.experiment import Experiment
from fpray.runner.options import Options


def shards(gaps: Iterable[range], size: int) -> Iterator[range]:
    """Cut these ids at multiples of `size`, so that a resumed run makes the batches that a whole one would."""
    for gap in gaps:
        first_start = gap.start - gap.start % size
        for start in range(first_start, gap.stop, size):
            yield range(max(start, gap.start), min(start + size, gap.stop))


def cores_for(experiments: Sequence[Experiment[RunPlan]], options: Options) -> int | None:
    """The cores of an embedded Ray, or None for all. A pool of actors shares the machine's cores out by itself."""
    if experiments[0].plan.program.pooled or not options.workers:
        return None
    cores_per_worker = max(experiment.plan.settings.resources.cpus or 1 for experiment in experiments)
    return options.workers * cores_per_worker
