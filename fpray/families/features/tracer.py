"""From a shard of inputs to its rows of `traces`, `steps`, `controls`, `checks` and `samples`."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from fpray.core.rows import Mask, Row
from fpray.core.seeds import input_seed
from fpray.core.work import Failure, InputRow
from fpray.families.features import controls
from fpray.families.features.checks import run_checks
from fpray.families.features.contrast import Contrast
from fpray.families.features.controls import RealTraces
from fpray.families.features.explainers.base import BackgroundKey, Explainer, Given
from fpray.families.features.explainers.registry import build
from fpray.families.features.explainers.settings import Explaining
from fpray.families.features.observer import Observer, trace_row
from fpray.families.features.rows import FeatureSample, FeatureStep, FeatureTrace
from fpray.families.features.settings import ControlName, FeaturesJob
from fpray.families.features.system import Masking, Subject
from fpray.inputs.cutting import Cutting
from fpray.models.classifiers.classifier import Classifier
from fpray.models.classifiers.untrained import with_shuffled_weights
from fpray.recursion.classes import NOT_FINITE
from fpray.recursion.loop import Trace, recurse
from fpray.recursion.properties import Property
from fpray.recursion.rows import ControlRow


class Batches(NamedTuple):
    """A shard's inputs, sorted into those that can be traced and those that can't."""

    systems: list[Masking]
    errors: list[FeatureTrace]


@dataclass
class FeatureTracer:
    """One features experiment, set up on a worker's model."""

    model: Classifier
    job: FeaturesJob
    cutting: Cutting
    properties: Sequence[Property[FeatureStep]]
    contrast: Contrast | None
    """For `baseline: contrast`, whose rows replace the cutting's baseline."""
    backgrounds: Mapping[BackgroundKey, Sequence[Any]]
    """The decoded samples of the background data that the explainers ask for."""
    functions: Mapping[str, Callable[..., Any]]
    """The user's own explainers, by their source."""
    kept_ids: Collection[int]
    controlled_ids: Collection[int]

    def __post_init__(self) -> None:
        self.explainer = self.explainer_of(self.model)
        self.observer = Observer(self.model, self.properties)

    @cached_property
    def untrained_explainer(self) -> Explainer[Explaining]:
        return self.explainer_of(with_shuffled_weights(self.model, self.job.seed))

    def explainer_of(self, model: Classifier) -> Explainer[Explaining]:
        """The job's explainer, set up on this model."""
        backgrounds = {key: model.cut(inputs, self.cutting).x for key, inputs in self.backgrounds.items()}
        return build(model, self.job.explainer, Given(backgrounds, self.functions))

    def __call__(self, shard: Sequence[InputRow]) -> list[Row]:
        batches = self.batches(shard)
        rows: list[Row] = [*batches.errors]
        for system in batches.systems:
            rows += self._trace(system)
        return rows

    def batches(self, shard: Sequence[InputRow]) -> Batches:
        """Decode the inputs, and put those that can share a batch into one system."""
        errors = []
        groups: dict[Hashable, list[Subject]] = defaultdict(list)
        for row in shard:
            decoded = self.model.medium.decode(row.input)
            if isinstance(decoded, Failure):
                errors.append(FeatureTrace.failed(row.id, decoded.cause))
                continue
            subject = Subject(row.id, decoded, input_seed(self.job.seed, row.id), row.columns.get("label"))
            groups[self.model.medium.batch_key(decoded)].append(subject)

        systems = []
        for subjects in groups.values():
            system, have_class = self.system_for(subjects)
            usable = [row for row, has_class in enumerate(have_class) if has_class]
            unusable = [subject for subject, has_class in zip(subjects, have_class, strict=True) if not has_class]
            errors += [FeatureTrace.failed(subject.input_id, NOT_FINITE) for subject in unusable]
            if usable:
                systems.append(system.only(usable) if unusable else system)
        return Batches(systems, errors)

    def system_for(self, subjects: Sequence[Subject]) -> tuple[Masking, list[bool]]:
        """The system that explains each input's prediction, and whether each has finite logits to predict from."""
        cut = self.model.cut([subject.decoded for subject in subjects], self.cutting)
        logits = self.model.logits(cut.x)
        predictions = logits.argmax(1)
        if self.contrast:
            cut = self.contrast.applied(cut, predictions, self.model)
        return Masking(self.explainer, subjects, cut, predictions), logits.isfinite().all(1).tolist()

    def _trace(self, system: Masking) -> Iterator[Row]:
        traces = recurse(system, system.first_masks(), self.job.max_steps)
        steps = self.observer.observe_paths(system, [trace.path for trace in traces])
        controlled = []
        for row, (subject, trace) in enumerate(zip(system.subjects, traces, strict=True)):
            if trace.error:
                yield FeatureTrace.failed(subject.input_id, trace.error)
                continue
            yield from self._describe(system, row, trace, steps[row])
            if subject.input_id in self.controlled_ids:
                controlled.append(row)

        if not controlled:
            return
        real = RealTraces(self.observer, system, traces, steps, self.job.max_steps)
        for name in self.job.controls:
            yield from self._control(name, real.only(controlled))
        if self.job.checks:
            yield from (run_checks(real.only([row]), self.job.checks) for row in controlled)

    def _describe(self, system: Masking, row: int, trace: Trace[Mask], steps: list[FeatureStep]) -> Iterator[Row]:
        """One input's rows, with what the medium has to say of it."""
        medium = self.model.medium
        subject = system.subjects[row]
        judged = trace_row(trace, steps)
        description = medium.describe(subject.decoded, self.cutting, system.cut.segments[row])
        judged.text = description.text
        judged.features = description.features
        judged.segments = description.segments
        yield judged

        for step in steps:
            step.text = medium.what_is_left(subject.decoded, step.mask)
        yield from steps

        if medium.pictured and subject.input_id in self.kept_ids:
            snapshot = medium.snapshot(system.cut.x[row], system.cut.baseline[row])
            yield FeatureSample(input_id=subject.input_id, image=snapshot.image, baseline=snapshot.baseline)

    def _control(self, name: ControlName, real: RealTraces) -> list[ControlRow]:
        match name:
            case "wrong_target":
                return controls.wrong_target(real)
            case "random_mask":
                return controls.random_mask(real)
            case "reseed":
                return controls.reseed(real)
            case "random_weights":
                return controls.random_weights(real, self.untrained_explainer)
