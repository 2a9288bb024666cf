"""From a shard of images to its rows of `traces`, `steps` and `samples`."""

from collections.abc import Collection, Sequence

import numpy as np
import torch
from torch import Tensor

from fpray.data.images import Floats, decode, to_png
from fpray.families.features.cut import Cut, cut
from fpray.families.features.explainers import EXPLAINERS
from fpray.families.features.settings import FeaturesJob
from fpray.families.features.system import Masking
from fpray.models.classifier import Classifier
from fpray.recursion.loop import Outcome, recurse
from fpray.recursion.verdict import error_row, judge, record
from fpray.seeds import input_seed
from fpray.work import Columns, Failure, Row, Tables

COLUMNS: dict[str, Columns] = {
    "traces": {"kept_share": float, "final_kept_share": float, "n_features": int, "segments": list[int]},
    "steps": {"confidence": float, "kept_share": float},
    "samples": {"image": bytes, "baseline": bytes},
}


class Experiment:
    def __init__(
        self,
        model: Classifier,
        job: FeaturesJob,
        *,
        background: Floats | None = None,
        mean: Floats | None = None,
        sampled: Collection[int] = (),
    ) -> None:
        self.model, self.job, self.sampled = model, job, sampled
        self.mean = None if mean is None else torch.from_numpy(mean)
        engine = EXPLAINERS[job.explainer.name][job.explainer.engine]
        self.explainer = engine(model, job.explainer, None if background is None else model.tensor(background))

    def __call__(self, rows: Sequence[Row]) -> Tables:
        tables: Tables = {name: [] for name in COLUMNS}
        images = {}
        for row in rows:
            image = decode(row.input, self.model.inputs.shape, self.model.inputs.fit)
            if isinstance(image, Failure):
                tables["traces"].append(error_row(row.id, image.cause))
            else:
                images[row.id] = image
        if not images:
            return tables

        batch = self.cut(list(images.values()))
        logits = self.model.logits(batch.x)
        finite = logits.isfinite().all(1)
        ids = [i for i, usable in zip(images, finite.tolist(), strict=True) if usable]
        tables["traces"] += [error_row(i, "the model's logits are not finite") for i in images.keys() - ids]
        if ids:
            self._trace(ids, batch[finite], logits[finite].argmax(1), tables)
        return tables

    def cut(self, images: Sequence[Floats]) -> Cut:
        pixels = torch.from_numpy(np.stack(images)).to(self.model.device, self.model.dtype)
        return cut(pixels, self.model.inputs, self.job.explainer, self.mean)

    def _trace(self, ids: Sequence[int], batch: Cut, target: Tensor, tables: Tables) -> None:
        system = Masking(self.explainer, batch, target, [input_seed(self.job.seed, i) for i in ids])
        traces = recurse(system, list(batch.live().numpy()), self.job.max_steps)
        observed = system.observe([trace.path for trace in traces])
        for row, (input_id, trace, steps) in enumerate(zip(ids, traces, observed, strict=True)):
            if trace.outcome == Outcome.ERROR:
                tables["traces"].append(error_row(input_id, trace.error))
                continue
            verdict = judge(trace, steps) | {
                "kept_share": steps[0]["kept_share"],
                "final_kept_share": steps[-1]["kept_share"],
                "n_features": len(steps[0]["mask"]),
            }
            if self.job.explainer.features == "superpixels":
                verdict["segments"] = batch.segments[row].flatten().cpu().numpy()
            record(tables, input_id, verdict, steps)
            if input_id in self.sampled:
                image, baseline = (self._png(x[row]) for x in (batch.x, batch.baseline))
                tables["samples"].append({"input_id": input_id, "image": image, "baseline": baseline})

    def _png(self, x: Tensor) -> bytes:
        return to_png(self.model.inputs.pixels(x).cpu().numpy())
