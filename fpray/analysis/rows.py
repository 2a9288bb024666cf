"""The rows of the view `experiments`, which is made from a run's manifest and not stored."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from fpray.core.rows import Row
from fpray.families import FAMILIES, family
from fpray.families.plans import PARTS
from fpray.store.manifest import Entry, Manifest


@dataclass(kw_only=True)
class ExperimentRow(Row):
    """One point of a job's sweep."""

    table = "experiments"

    experiment: str
    """Its id. Every other view has this column too."""
    run: str | None
    """The run folder that it is from."""
    name: str
    """Its name: by default, the values that the sweep gave it."""
    kind: str
    """Its family."""
    explainer: str | None
    """Its explainer's name."""
    position: int = 0
    """Its place in the job, from 0."""
    inputs: int
    """How many inputs it has."""
    done: int
    """How many of them are committed."""
    errors: int
    """How many of those are errors."""
    settings: str
    """JSON, with the defaults written out: `settings->>'$.explainer.keep'`."""
    versions: str
    """JSON: the libraries that it ran on. A run that was resumed under other versions lists both."""
    device: str | None
    """The device that it ran on, or all of them."""
    dtype: str | None
    """The model's floating-point type."""
    data_digest: str
    """It is equal where two experiments read the same rows."""
    parts_digest: str | None
    """It is equal where two experiments cut a row into the same inputs. It is NULL where each row is one input."""
    model_digest: str
    """It is equal where two experiments have the same model."""
    classes: list[str] | None
    """The model's class names, if it has any: `classes[prediction + 1]`."""
    notes: list[str] | None
    """What the summary says of its data: that the model is near chance, or that a `limit` took no fair sample."""


def experiment_rows(title: str | None, manifest: Manifest) -> Iterator[ExperimentRow]:
    """A row for each experiment of the run that has this title. Later stages are no experiments."""
    for experiment_id, entry in manifest.recursions.items():
        yield ExperimentRow(
            experiment=experiment_id,
            run=title,
            name=entry.name,
            kind=manifest.kind,
            explainer=entry.facts.explainer,
            inputs=entry.inputs,
            done=manifest.done(experiment_id),
            errors=manifest.errors(experiment_id),
            settings=json.dumps(entry.settings),
            versions=json.dumps(_versions(entry)),
            device=_listed(ran_on["device"] for ran_on in entry.ran_on),
            dtype=entry.facts.dtype,
            data_digest=entry.identity["content"]["data"],
            parts_digest=entry.identity["content"].get(PARTS),
            model_digest=_model_digest(manifest.kind, entry.identity["content"]),
            classes=entry.facts.classes,
            notes=entry.facts.notes,
        )


def _listed(values: Iterable[str]) -> str | None:
    return ", ".join(dict.fromkeys(values)) or None


def _versions(entry: Entry) -> dict[str, str | None]:
    by_library: dict[str, list[str]] = {}
    for ran_on in entry.ran_on:
        for library, version in ran_on["versions"].items():
            by_library.setdefault(library, []).append(version)
    return {library: _listed(versions) for library, versions in by_library.items()}


def _model_digest(kind: str, digests: dict[str, str]) -> str:
    names = family(kind).model_digests if kind in FAMILIES else ("model",)
    return "".join(digests[name] for name in names)
