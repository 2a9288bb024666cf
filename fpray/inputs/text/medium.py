"""Text, as words. A removed word's tokens keep their places, so the sentence keeps its shape."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from fpray.core.errors import JobError
from fpray.core.work import Columns, Record
from fpray.inputs.cut import Cut
from fpray.inputs.medium import Medium, Room
from fpray.models.classifiers.classifier import Classifier
from fpray.models.classifiers.text import Tokens

GAP = "_"


class Text(Medium):
    title = "text"
    features = ("words",)
    baselines = ("mask", "zero")
    explainers = ("lime", "shap", "integrated-gradients", "captum")
    columns: ClassVar[dict[str, Columns]] = {"traces": {"text": str, "features": list[str]}, "steps": {"text": str}}

    def cut(self, model: Classifier, inputs: Sequence[Tokens]) -> Cut:
        ids, words = (
            torch.from_numpy(np.stack([getattr(t, n) for t in inputs])).to(model.device) for n in ("ids", "words")
        )
        net: Any = model.net
        x, blank = net.embed(ids), net.embed(torch.full_like(ids, model.inputs.mask))
        baseline = torch.where(words[:, None] < 0, x, blank * (self.settings.baseline == "mask"))
        return Cut.of(x, baseline, words.clamp_min(0))

    def room(self, model: Classifier, x: Tensor) -> Room:
        raise JobError("properties: a word can't be moved a little, so `robust` and `stable` are not for text.")

    def natural(self, model: Classifier, given: Tokens, x: Tensor | None, mask: Any) -> str:
        text = given.text
        for (start, stop), kept in reversed(list(zip(given.spans, mask, strict=False))):
            if not kept:  # Some tokenizers count the space before a word as part of it.
                text = text[: stop - len(text[start:stop].lstrip())] + GAP + text[stop:]
        return text

    def describe(
        self, model: Classifier, given: Tokens, cut: Cut, row: int, trace: Record, steps: list[Record]
    ) -> None:
        trace |= {"text": given.text, "features": [given.text[start:stop].strip() for start, stop in given.spans]}
        for step in steps:
            step["text"] = self.natural(model, given, None, step["mask"])
