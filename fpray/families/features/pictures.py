"""Film strips from an input to its fixed point (Figures 2 to 4), and certified fixed points by class (Figure 7)."""

import io
import json
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from fpray.core.work import Record
from fpray.families.pictures import Figure, Frame, Query, Strip, Strips, class_name, film, literal

TINT, LARGEST = np.array([0, 114, 178]), 128
GALLERY_CLASSES, GALLERY_WIDTH = 20, 3


def example(query: Query, experiment: Record, trace: Record, steps: Sequence[Record]) -> Iterator[Figure]:
    def frame(step: Record) -> Frame:
        confidence = "" if step["confidence"] is None else f"\np = {step['confidence']:.2f}"
        content = _state(experiment, trace, steps[0]["mask"], step["mask"])
        return Frame(content, class_name(experiment, step["prediction"]) + confidence)

    unseen = trace.get("features") is None and not trace.get("sample")
    yield Figure(
        "", film(trace, steps, frame), note="The run keeps no image of this input: white is what is left." * unseen
    )


def overview(query: Query, experiments: Sequence[Record]) -> Iterator[Figure]:
    for experiment in experiments:
        own = f"experiment = {literal(experiment['experiment'])}"
        images = json.loads(experiment["settings"])["model"].get("input_shape") is not None
        sql = (
            "SELECT prediction AS class, count(*) OVER () AS classes, count(*) AS inputs,\n"
            "  count_if(certified) AS certificates,\n"
            f"  min(input_id, {GALLERY_WIDTH}) FILTER (certified"
            f"{f' AND input_id IN (SELECT input_id FROM samples WHERE {own})' * images}) AS shown\n"
            f"FROM traces WHERE {own} AND error IS NULL\n"
            f"GROUP BY 1 ORDER BY certificates > 0 AND shown IS NULL, 1 LIMIT {GALLERY_CLASSES}"
        )
        classes = query(sql)
        if not (ids := ", ".join(str(i) for row in classes for i in row["shown"] or ())):
            yield Figure(f"Certified fixed points: {experiment['name']}", Strips([]), sql, "There is none to show.")
            continue
        chosen = f"WHERE {own} AND input_id IN ({ids})"
        traces = {row["input_id"]: row for row in query(f"FROM traces {chosen}")}
        for row in query(f"FROM samples {chosen}") if images else ():
            traces[row["input_id"]]["sample"] = row
        masks = {
            (r["input_id"], r["step"]): r["mask"] for r in query(f"SELECT input_id, step, mask FROM steps {chosen}")
        }
        rows = []
        for row in classes:
            ends = [(i, masks[i, 0], masks[i, traces[i]["n_steps"]]) for i in row["shown"] or ()]
            frames = [Frame(_state(experiment, traces[i], first, last), f"input {i}") for i, first, last in ends]
            frames = frames or [Frame(None, "not kept")] * (images and row["certificates"] > 0)
            rows.append(
                Strip(frames, f"{class_name(experiment, row['class'])}\n{row['certificates']:,} of {row['inputs']:,}")
            )
        note = (
            "By predicted class, with how many of its inputs are certified."
            + " What was removed is tinted blue." * images
        )
        note += f" These are {len(classes)} of {classes[0]['classes']:,} classes." * (
            classes[0]["classes"] > len(classes)
        )
        yield Figure(f"Certified fixed points: {experiment['name']}", Strips(rows), sql, note)


def _state(experiment: Record, trace: Record, first: list[bool], mask: list[bool]) -> bytes | list[tuple[str, str]]:
    settings = json.loads(experiment["settings"])
    if not (shape := settings["model"].get("input_shape")):
        gap = ", " if settings["explainer"]["features"] == "columns" else " "
        pieces = [
            piece
            for text, kept in zip(trace["features"], mask, strict=True)
            for piece in ((text, "" if kept else "gone"), (gap, ""))
        ]
        return pieces[:-1]

    side, (height, width) = settings["explainer"].get("patch_size") or 1, shape[1:]
    grid = np.arange(height)[:, None] // side * ((width - 1) // side + 1) + np.arange(width) // side
    segments = np.reshape(trace["segments"], (height, width)) if trace.get("segments") else grid
    kept, gone = np.array(mask)[segments, None], (np.array(first) & ~np.array(mask))[segments, None]
    image, baseline = np.full(3, 255), np.zeros(3)
    if sample := trace.get("sample"):
        image, baseline = (
            np.asarray(Image.open(io.BytesIO(sample[name])).convert("RGB")) for name in ("image", "baseline")
        )
    picture = Image.fromarray(
        np.where(kept, image, np.where(gone, 0.55 * baseline + 0.45 * TINT, baseline)).astype(np.uint8)
    )
    if not experiment.get("full_size"):
        picture.thumbnail((LARGEST, LARGEST))
    picture.save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()
