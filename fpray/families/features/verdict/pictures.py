"""What the verdict's measurements show: each class's mean fixed point, and the mean deletion and insertion curves."""

import io
import json
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image, ImageOps

from fpray.core.rows import Numbers
from fpray.core.work import Record
from fpray.families.pictures import Figure, Frame, Lines, Panel, Queries, Strip, Strips
from fpray.families.picturing import class_name, joined, of_experiments, series
from fpray.inputs.cutting import IMAGE_FEATURES
from fpray.inputs.image.patches import patch_numbers

MOST_CLASSES = 20
MOST_PLACES = 8
HEAT_MAP_SIDE = 128
HEAT_COLOURS = {"black": "#000000", "mid": "#d55e00", "white": "#ffffff"}
"""For shares of 0, a half and 1. They get lighter, so that the order holds in grey too."""
BRIGHTEST = 255
EXPERIMENTS_PER_CHART = 6


def verdict_figures(queries: Queries, experiments: Sequence[Record]) -> Iterator[Figure]:
    """Those of the measurements that are whole."""
    for experiment in experiments:
        if queries.query(f"SELECT verdict FROM _lifts WHERE {of_experiments(experiment)}"):
            yield from _mean_fixed_points(queries, experiment)
    if queries.query("curves"):
        note = "The mean areas under the curves. A lower deletion is better, and a higher insertion."
        yield queries.named("curves", "Deletion and insertion", note)
        yield from _mean_curves(queries, experiments)


def _mean_fixed_points(queries: Queries, experiment: Record) -> Iterator[Figure]:
    features = json.loads(experiment["settings"])["explainer"]["features"]
    is_of_images = features in IMAGE_FEATURES
    sql = _mean_masks_sql(experiment, features) if is_of_images else _most_kept_sql(experiment)
    rows = queries.query(sql)
    if not rows:
        return

    draw = _heat_map if is_of_images else _most_kept
    strips = [Strip([draw(experiment, row)], _label(experiment, row)) for row in rows]
    note = "By predicted class, over the verdict's sample, certified or not. "
    if is_of_images:
        note += "How often each pixel is kept: black is never, orange half the time, and white always."
    else:
        note += f"The {features} most often kept, each with the share of the class's inputs that keep it."
    if rows[0]["classes"] > MOST_CLASSES:
        note += f" These are the {MOST_CLASSES} commonest of {rows[0]['classes']:,} classes."
    yield Figure(f"Mean fixed points: {experiment['name']}", Strips(strips), sql, note)


def _shown_classes_sql(experiment: Record) -> str:
    """The start of a query: `shown` has the commonest classes, and a NULL `class` for all inputs."""
    return f"""\
WITH shown AS (
  SELECT class, inputs, count(class) OVER () AS classes
  FROM _mean_fixed_points WHERE {of_experiments(experiment)} GROUP BY class, inputs
  ORDER BY inputs DESC, class NULLS FIRST LIMIT {MOST_CLASSES + 1}
)"""


def _mean_masks_sql(experiment: Record, features: str) -> str:
    # Each input has superpixels of its own, so those masks can be averaged only by pixel.
    mask = "list_select(mask, [segment + 1 FOR segment IN segments])" if features == "superpixels" else "mask"
    return f"""\
{_shown_classes_sql(experiment)}, finals AS (
  SELECT traces.prediction, {mask} AS final_mask
  FROM (SELECT experiment, input_id, prediction, n_steps, segments FROM traces) AS traces
  JOIN steps USING (experiment, input_id) SEMI JOIN kept_places USING (experiment, input_id)
  WHERE {of_experiments(experiment)} AND step = n_steps
), counts AS (
  SELECT prediction, number, count_if(is_kept) AS times_kept
  FROM (SELECT prediction, generate_subscripts(final_mask, 1) AS number, unnest(final_mask) AS is_kept FROM finals)
  GROUP BY ROLLUP (prediction), number
)
SELECT class, inputs, classes, list(times_kept / inputs ORDER BY number) AS kept
FROM shown JOIN counts ON class IS NOT DISTINCT FROM prediction
GROUP BY class, inputs, classes ORDER BY class NULLS FIRST"""


def _most_kept_sql(experiment: Record) -> str:
    return f"""\
{_shown_classes_sql(experiment)}
SELECT shown.class, shown.inputs, classes,
  (list({{place: place, kept: kept}} ORDER BY kept DESC, place) FILTER (kept > 0))[:{MOST_PLACES}] AS most_kept
FROM shown JOIN _mean_fixed_points AS means ON shown.class IS NOT DISTINCT FROM means.class
WHERE {of_experiments(experiment)}
GROUP BY shown.class, shown.inputs, classes ORDER BY shown.class NULLS FIRST"""


def _label(experiment: Record, row: Record) -> str:
    name = "all classes" if row["class"] is None else class_name(experiment, row["class"])
    noun = "input" if row["inputs"] == 1 else "inputs"
    return f"{name}\n{row['inputs']:,} {noun}"


def _most_kept(experiment: Record, row: Record) -> Frame:
    if not row["most_kept"]:
        return Frame([("nothing", "")], "most often kept")
    pieces = [(f"{one['place']} ({one['kept']:.0%})", "") for one in row["most_kept"]]
    return Frame(joined(pieces, ", "), "most often kept")


def _heat_map(experiment: Record, row: Record) -> Frame:
    settings = json.loads(experiment["settings"])
    _, height, width = settings["model"]["input_shape"]
    numbers = patch_numbers(height, width, settings["explainer"]["patch_size"] or 1)
    return Frame(_heat_png(np.array(row["kept"])[numbers]))


def _heat_png(shares: Numbers) -> bytes:
    """The scale is fixed, so that classes and experiments compare."""
    grey = Image.fromarray(np.round(BRIGHTEST * shares).astype(np.uint8))
    grey.thumbnail((HEAT_MAP_SIDE, HEAT_MAP_SIDE), Image.Resampling.BOX)
    picture = ImageOps.colorize(grey, HEAT_COLOURS["black"], HEAT_COLOURS["white"], HEAT_COLOURS["mid"])
    buffer = io.BytesIO()
    picture.save(buffer, "PNG")
    return buffer.getvalue()


def _mean_curves(queries: Queries, experiments: Sequence[Record]) -> Iterator[Figure]:
    table = queries.named("mean-curves", "")
    points = queries.query("mean-curves")
    measured = {point["name"] for point in points}
    names = [experiment["name"] for experiment in experiments if experiment["name"] in measured]
    for start in range(0, len(names), EXPERIMENTS_PER_CHART):
        charted = [point for point in points if point["name"] in names[start : start + EXPERIMENTS_PER_CHART]]
        panels = [
            Panel("% of the input deleted", "probability", series(charted, "percent", "deletion"), "share"),
            Panel("% of the input inserted", "probability", series(charted, "percent", "insertion"), "share"),
        ]
        title = "Deletion and insertion curves"
        if start:
            title += ", continued"
        note = "The mean probability of the predicted class, with the best features first. Bands are 95% intervals."
        yield Figure(title, Lines(panels), table.sql, note)
