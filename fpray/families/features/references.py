"""What an experiment holds its inputs against: its baseline and SHAP's background."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fpray.core.errors import JobError
from fpray.families.features.contrast import NO_CLASS, ClassifiedRows, Contrast, Rows, classes_of
from fpray.families.features.explainers.base import BackgroundKey
from fpray.families.features.explainers.settings import DEFAULT_BACKGROUND, Captum, Explaining, Shap
from fpray.families.features.preflight import probe_rows
from fpray.families.planning import Planner
from fpray.inputs.cutting import Cutting
from fpray.inputs.table.medium import TableMedium
from fpray.models.classifiers.classifier import Classifier

FEWEST_OWN_INPUTS = 5
"""With fewer, each input is too much of a sample that is drawn from the inputs themselves."""
ROWS_FOR_CONTRAST = 10_000
GIVE_BACKGROUND = "Give other inputs as `data.background`, or in `trace` as `background=`"


class References(NamedTuple):
    """`FeatureTracer` says what each is."""

    cutting: Cutting
    backgrounds: Mapping[BackgroundKey, Sequence[Any]]
    contrast: Contrast | None = None


def draw_references(explainer: Explaining, model: Classifier, planner: Planner) -> References:
    """Draw all that the explainer needs. An experiment in which an input would be its own background is refused."""
    _check_given_background(model, planner)
    shaps = [part for part in explainer.parts if isinstance(part, Shap)]
    sizes = [part.background for part in shaps if part.needs_background(explainer.features)]
    if isinstance(model.medium, TableMedium):
        if explainer.baseline == "contrast":
            references = _of_contrast(explainer.cutting, sizes, model, model.medium, planner)
            _refuse_gaps_for_captum(explainer, references.contrast)
            return references
        if explainer.baseline != "median":
            return _of_users_row(explainer.cutting, sizes, model.medium)
        _refuse_few_inputs(planner, "median")

    backgrounds = {BackgroundKey(size): _shap_background(size, model, planner) for size in sizes}
    cutting = model.medium.fitted(explainer.cutting, partial(_draw_others, planner))
    return References(cutting, backgrounds)


def _check_given_background(model: Classifier, planner: Planner) -> None:
    if planner.given_background is None:
        return
    rows = probe_rows(planner.background, len(planner.background))
    if not model.medium.decodable(row.input for row in rows):
        cause = model.medium.decode(rows[0].input).cause
        raise JobError(f"data.background: none of {len(rows)} inputs tried can be used. Input {rows[0].id}: {cause}.")
    if max(len(planner.background), len(planner.source)) < FEWEST_OWN_INPUTS:
        for own in planner.source.scan(planner.ids):
            if any(np.array_equal(own.input, row.input) for row in rows):
                raise JobError(f"data.background: it would explain input {own.id} against itself. {GIVE_BACKGROUND}.")


def _refuse_few_inputs(planner: Planner, purpose: str) -> None:
    n_inputs = len(planner.source)
    if planner.given_background is None and n_inputs < FEWEST_OWN_INPUTS:
        raise JobError(
            f"data.background: the {purpose} is taken from the inputs themselves, and with fewer than "
            f"{FEWEST_OWN_INPUTS} (here {n_inputs}) an input would be explained against itself. {GIVE_BACKGROUND}."
        )


def _draw_others(planner: Planner, count: int, purpose: str) -> list[Any]:
    _refuse_few_inputs(planner, purpose)
    return planner.draw(count, purpose)


def _shap_background(size: int, model: Classifier, planner: Planner) -> list[Any]:
    if planner.given_background is None and size < FEWEST_OWN_INPUTS:
        raise JobError(
            f"explainer.background: so few of the inputs would be explained against themselves. {GIVE_BACKGROUND}, "
            f"or draw {FEWEST_OWN_INPUTS} or more."
        )
    background = model.medium.decodable(_draw_others(planner, size, "background"))
    if not background:
        key = "data.source" if planner.given_background is None else "data.background"
        raise JobError(f"{key}: none of the inputs drawn for the explainer's background can be read.")
    return background


def _of_users_row(cutting: Cutting, sizes: Sequence[int], medium: TableMedium) -> References:
    """SHAP explains against that one row."""
    if any(size != DEFAULT_BACKGROUND for size in sizes):
        raise JobError("explainer.background: it has no effect where `baseline` is a row. Leave this key out.")
    return References(cutting, {BackgroundKey(size): [medium.baseline_of(cutting)] for size in sizes})


def _of_contrast(
    cutting: Cutting, sizes: Sequence[int], model: Classifier, medium: TableMedium, planner: Planner
) -> References:
    """SHAP explains against rows of other classes. An input is never among those, however few there are."""
    rows = _usable_rows(medium, planner.draw(ROWS_FOR_CONTRAST, "contrast"))
    classes = classes_of(model, rows) if len(rows) else np.zeros(0, np.int64)
    has_class = classes != NO_CLASS
    classified = ClassifiedRows(model, medium.layout, rows[has_class], classes[has_class], planner.seed)
    _refuse_one_class(classified, medium, planner)

    backgrounds = {}
    for size in sizes:
        for own_class in range(model.n_classes):
            backgrounds[BackgroundKey(size, own_class)] = list(classified.sample_without(own_class, size))
    all_that_decides = ("contrast", model.digest, planner.seed, *planner.source.digests.values())
    return References(cutting, backgrounds, planner.workspace.once(all_that_decides, classified.contrast))


def _refuse_gaps_for_captum(explainer: Explaining, contrast: Contrast | None) -> None:
    """captum mixes an input with its baseline by multiplying, which would put the baseline's gap in every sample."""
    uses_captum = any(isinstance(part, Captum) for part in explainer.parts)
    if uses_captum and contrast and np.isnan(contrast.baselines).any():
        raise JobError(
            "explainer.baseline: on this model a `contrast` row has a missing value, which captum can't take. "
            "Use `lime` or `shap`, or give a row as `{column: value, ...}`."
        )


def _usable_rows(medium: TableMedium, stored: Sequence[Any]) -> Rows:
    return np.array(medium.decodable(stored)).reshape(-1, len(medium.layout.names))


def _refuse_one_class(classified: ClassifiedRows, medium: TableMedium, planner: Planner) -> None:
    """Background rows of a single class will do, as long as no input is in it."""
    model = classified.model
    classes = np.unique(classified.classes)
    if len(classes) > 1:
        return
    if len(classes) == 0:
        key = "data.source" if planner.given_background is None else "data.background"
        raise JobError(f"{key}: the model can classify none of the rows drawn for `explainer.baseline: contrast`.")
    inputs = _usable_rows(medium, [row.input for row in planner.source.scan(planner.ids)])
    (only_class,) = classes.tolist()
    if len(inputs) and only_class in classes_of(model, inputs):
        name = model.classes[only_class] if model.classes else only_class
        raise JobError(
            f"data.background: an input of class `{name}` is held against rows that the model puts in another class, "
            f"and there is none among the {len(classified.rows):,} drawn. {GIVE_BACKGROUND}, "
            "or a row as `explainer.baseline: {column: value, ...}`."
        )
