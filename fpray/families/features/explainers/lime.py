"""LIME (Ribeiro et al., 2016): a weighted ridge regression from random masks to the class's probability."""

import io
from contextlib import redirect_stderr
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fpray.families.features.explainers.base import Explainer, OneByOne, Query, probabilities, responses

RIDGE = 1.0
WORTH_KEEPING = 100_000
"""Samples times features. A batch holds that many floats for each of its inputs."""


class Lime(OneByOne):
    needs_gradient = False

    def passes(self, n_features: int) -> int:
        return self.settings.samples

    def trial(self) -> Explainer:
        return self.with_samples(4)

    def score(self, query: Query) -> Tensor:
        # An input's masks are the same at every step, and so is the regression on them.
        if (known := query.memory.get(key := (query.seeds[0], self.settings))) is None:
            z = self.draw(np.random.RandomState(query.seeds[0]), query.cut.width)
            known = z, self.regression(torch.from_numpy(z).double())
            if z.size <= WORTH_KEEPING:
                query.memory[key] = known
        z, regression = known
        y = responses(self.model, query, z, probabilities)
        # Less y[0], so that a constant y gives scores of exactly zero, not the signs of rounding.
        return regression @ (y - y[0])

    def draw(self, stream: np.random.RandomState, width: int) -> NDArray[np.bool_]:
        """The masks that lime draws, with the untouched input first."""
        count = self.settings.samples
        if self.settings.features != "words":
            return stream.randint(0, 2, (count, width)).astype(bool) | (np.arange(count) == 0)[:, None]
        z = np.ones((count, width), bool)
        for row, size in enumerate(stream.randint(1, width + 1, count - 1), 1):
            z[row, stream.choice(width, size, replace=False)] = False
        return z

    def regression(self, z: Tensor) -> Tensor:
        """The matrix that takes responses to scores."""
        distance = 1 - z.mean(1).sqrt()  # The cosine distance from the mask of all ones.
        weights = torch.exp(-((distance / self.settings.kernel_width) ** 2) / 2)
        scale = weights.sqrt()
        # With z centred, the intercept takes the responses' mean by itself.
        z, ridge = (z - weights @ z / weights.sum()) * scale[:, None], RIDGE * torch.eye(min(z.shape), dtype=z.dtype)
        if z.shape[1] <= len(z):
            return torch.linalg.solve(z.T @ z + ridge, z.T) * scale
        return torch.linalg.solve(z @ z.T + ridge, z).T * scale


class LibraryLime(Lime):
    def score(self, query: Query) -> Tensor:
        target, seen = int(query.target), []

        def classify(x: Tensor) -> NDArray[np.float64]:
            seen.append(probabilities(self.model.net(x)))
            return seen[-1].nan_to_num().numpy()  # scikit-learn would raise; a NaN is one input's error.

        explain = self._words if self.settings.features == "words" else self._picture
        options = {
            "labels": [target],
            "num_features": max(100_000, query.cut.width),
            "num_samples": self.settings.samples,
        }
        with redirect_stderr(io.StringIO()):  # Its progress bar has no switch.
            weights = explain(query, classify, options).local_exp[target]
        scores, y = (
            torch.tensor([weight for _, weight in sorted(weights)], dtype=torch.float64),
            torch.cat(seen)[:, target],
        )
        if not y.isfinite().all():
            return scores * torch.nan
        return scores if (y != y[0]).any() else scores * 0

    def _picture(self, query: Query, classify: Any, options: dict[str, Any]) -> Any:
        """A table's row is a picture one pixel high."""
        from lime.lime_image import LimeImageExplainer

        x = query.x

        def as_picture(tensor: Tensor) -> NDArray[Any]:
            return tensor[0].reshape(tensor.shape[1], -1, tensor.shape[-1]).permute(1, 2, 0).cpu().numpy()

        return LimeImageExplainer(self.settings.kernel_width, random_state=query.seeds[0]).explain_instance(
            as_picture(x),
            lambda found: classify(
                torch.from_numpy(found).to(x).permute(0, 3, 1, 2).contiguous().view(-1, *x.shape[1:])
            ),
            top_labels=None,
            hide_color=as_picture(query.cut.baseline),
            segmentation_fn=lambda _: as_picture(query.cut.segments[:, None])[..., 0],
            random_seed=0,
            **options,
        )

    def _words(self, query: Query, classify: Any, options: dict[str, Any]) -> Any:
        """lime gets a stand-in for each word, so that it cuts the text where the tokenizer does."""
        from lime.lime_text import LimeTextExplainer

        def from_texts(texts: list[str]) -> NDArray[np.float64]:
            masks = torch.tensor([[word != "gone" for word in text.split()] for text in texts]) & query.masks.cpu()
            return np.concatenate([classify(query.cut.support(some)) for some in masks.split(self.model.batch_size)])

        width = 100 * self.settings.kernel_width  # For text, lime's distances are in hundredths.
        explainer = LimeTextExplainer(
            width, feature_selection="none", bow=False, mask_string="gone", random_state=query.seeds[0]
        )
        return explainer.explain_instance(" ".join(["word"] * query.cut.width), from_texts, **options)
