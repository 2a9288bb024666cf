"""Film strips from an input to its fixed point (Figures 2 to 4), and certified fixed points by class (Figure 7)."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fpray.core.work import Record
from fpray.families.features.audit.pictures import audit_figures
from fpray.families.features.verdict.pictures import verdict_figures
from fpray.families.pictures import Figure, Frame, Pictures, Piece, Queries, StoredTrace, Strip, Strips
from fpray.families.picturing import class_name, film, joined, of_experiments, of_inputs
from fpray.inputs.cutting import IMAGE_FEATURES
from fpray.inputs.image.patches import patch_numbers
from fpray.inputs.image.tinting import tinted_png

THUMBNAIL_SIDE = 128
GALLERY_CLASSES = 20
GALLERY_WIDTH = 3
BETWEEN_FEATURES = {"words": " ", "columns": ", "}


def example(queries: Queries, stored: StoredTrace) -> Iterator[Figure]:
    """The input at each step, with its class and the confidence in step 0's."""

    def draw(step: Record) -> Frame:
        caption = class_name(stored.experiment, step["prediction"])
        if step["confidence"] is not None:
            caption += f"\np = {step['confidence']:.2f}"
        return Frame(_state(stored, step["mask"]), caption)

    note = ""
    if _is_of_images(stored.experiment) and stored.sample is None:
        note = "The run keeps no image of this input: white is what is left."
    yield Figure("", film(stored, draw), note=note)


def overview(queries: Queries, experiments: Sequence[Record]) -> Iterator[Figure]:
    """Each experiment's gallery, then the verdict's figures, any audit, and any checks of the theory."""
    for experiment in experiments:
        yield _gallery(queries, experiment)
    yield from verdict_figures(queries, experiments)
    if queries.query("truth"):
        yield queries.named("truth", "The explanations against the truth")
    yield from audit_figures(queries, experiments)
    if queries.query("theory"):
        yield queries.named("theory", "Monotonicity and minimality")


PICTURES = Pictures(example=example, overview=overview)


def _settings(experiment: Record) -> dict[str, Any]:
    return json.loads(experiment["settings"])


def _is_of_images(experiment: Record) -> bool:
    return _settings(experiment)["explainer"]["features"] in IMAGE_FEATURES


def _gallery(queries: Queries, experiment: Record) -> Figure:
    title = f"Certified fixed points: {experiment['name']}"
    is_of_images = _is_of_images(experiment)
    sql = _gallery_sql(experiment, is_of_images)
    classes = queries.query(sql)
    shown_ids = [input_id for row in classes for input_id in row["shown"] or ()]
    if not shown_ids:
        return Figure(title, Strips([]), sql, "There is none to show.")

    stored = _stored_traces(queries, experiment, shown_ids, is_of_images)
    strips = []
    for row in classes:
        frames = [Frame(_state(stored[i], stored[i].steps[-1]["mask"]), f"input {i}") for i in row["shown"] or ()]
        if not frames and is_of_images and row["certificates"]:
            frames = [Frame(None, "not kept")]
        label = f"{class_name(experiment, row['class'])}\n{row['certificates']:,} of {row['inputs']:,}"
        strips.append(Strip(frames, label))

    note = "By predicted class, with how many of its inputs are certified."
    if is_of_images:
        note += " What was removed is tinted blue."
    if classes[0]["classes"] > len(classes):
        note += f" These are {len(classes)} of {classes[0]['classes']:,} classes."
    return Figure(title, Strips(strips), sql, note)


def _gallery_sql(experiment: Record, is_of_images: bool) -> str:
    can_be_shown = "certified"
    if is_of_images:
        can_be_shown += f" AND input_id IN (SELECT input_id FROM samples WHERE {of_experiments(experiment)})"
    return (
        "SELECT prediction AS class, count(*) OVER () AS classes, count(*) AS inputs,\n"
        "  count_if(certified) AS certificates,\n"
        f"  min(input_id, {GALLERY_WIDTH}) FILTER ({can_be_shown}) AS shown\n"
        "FROM (SELECT experiment, input_id, prediction, certified, error FROM traces)\n"
        f"WHERE {of_experiments(experiment)} AND error IS NULL\n"
        f"GROUP BY 1 ORDER BY certificates > 0 AND shown IS NULL, 1 LIMIT {GALLERY_CLASSES}"
    )


def _stored_traces(
    queries: Queries, experiment: Record, ids: Sequence[int], is_of_images: bool
) -> dict[int, StoredTrace]:
    chosen = of_inputs(experiment, ids)
    samples = {}
    if is_of_images:
        samples = {sample["input_id"]: sample for sample in queries.query(f"FROM samples WHERE {chosen}")}
    steps = defaultdict(list)
    for step in queries.query(f"SELECT input_id, mask FROM steps WHERE {chosen} ORDER BY step"):
        steps[step["input_id"]].append(step)
    traces = {trace["input_id"]: trace for trace in queries.query(f"FROM traces WHERE {chosen}")}
    return {i: StoredTrace(experiment, trace, steps[i], samples.get(i)) for i, trace in traces.items()}


def _state(stored: StoredTrace, mask: list[bool]) -> bytes | list[Piece]:
    """The input under a mask: a PNG, or its features in words with the removed ones struck out."""
    settings = _settings(stored.experiment)
    features = settings["explainer"]["features"]
    if features not in IMAGE_FEATURES:
        pieces = [(text, "" if kept else "gone") for text, kept in zip(stored.trace["features"], mask, strict=True)]
        return joined(pieces, BETWEEN_FEATURES[features])

    _, height, width = settings["model"]["input_shape"]
    if features == "superpixels":
        segments = np.reshape(stored.trace["segments"], (height, width))
    else:
        segments = patch_numbers(height, width, settings["explainer"]["patch_size"] or 1)
    snapshot = (stored.sample["image"], stored.sample["baseline"]) if stored.sample else None
    longest_side = None if stored.full_size else THUMBNAIL_SIDE
    return tinted_png(snapshot, segments, stored.steps[0]["mask"], mask, longest_side)
