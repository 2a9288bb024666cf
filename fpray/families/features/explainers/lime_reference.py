"""LIME by the lime library itself, for `engine: reference`."""

import io
from collections.abc import Callable
from contextlib import redirect_stderr
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fpray.families.features.explainers.base import Query
from fpray.families.features.explainers.lime import LimeExplainer
from fpray.families.features.explainers.responses import probabilities

DEFAULT_NUM_FEATURES = 100_000
"""How many features lime's image explainer scores, unless it is told to score more."""
TEXT_DISTANCE_SCALE = 100
"""For text, lime's distances are in hundredths."""
KEPT_WORD = "word"
REMOVED_WORD = "gone"

Classify = Callable[[Tensor], NDArray[np.float64]]
"""From a batch as the network receives it, to probabilities."""
Weights = list[tuple[int, float]]
"""lime's answer: each feature's number and its score, in any order."""


class LibraryLime(LimeExplainer):
    """Hands lime each input as a picture or a text, with a function that runs the model on what lime makes of it."""

    def score(self, query: Query) -> Tensor:
        batches: list[Tensor] = []

        def classify(x: Tensor) -> NDArray[np.float64]:
            batches.append(probabilities(self.model.net(x)))
            # scikit-learn would raise at a NaN, which should be the error of one input only.
            return batches[-1].nan_to_num().numpy()

        explain = self._explain_words if self.settings.features == "words" else self._explain_picture
        with redirect_stderr(io.StringIO()):  # Its progress bar has no switch.
            weights = explain(query, classify)
        scores = torch.tensor([weight for _, weight in sorted(weights)], dtype=torch.float64)

        y = torch.cat(batches)[:, int(query.target)]
        if not y.isfinite().all():
            return torch.full_like(scores, torch.nan)
        if (y == y[0]).all():  # The scores are then nothing but rounding.
            return torch.zeros_like(scores)
        return scores

    def _explain_picture(self, query: Query, classify: Classify) -> Weights:
        """A table's row goes this way too, as a picture one pixel high."""
        from lime.lime_image import LimeImageExplainer

        x = query.x
        segments = _as_picture(query.cut.segments[:, None])[..., 0]

        def classify_pictures(pictures: NDArray[np.floating]) -> NDArray[np.float64]:
            channels_first = torch.from_numpy(pictures).to(x).permute(0, 3, 1, 2)
            return classify(channels_first.contiguous().view(-1, *x.shape[1:]))

        library = LimeImageExplainer(self.settings.kernel_width, random_state=query.seeds[0])
        explanation = library.explain_instance(
            _as_picture(x),
            classify_pictures,
            top_labels=None,
            hide_color=_as_picture(query.cut.baseline),
            segmentation_fn=lambda _: segments,
            random_seed=0,
            **self._options(query),
        )
        return explanation.local_exp[int(query.target)]

    def _explain_words(self, query: Query, classify: Classify) -> Weights:
        """lime gets a stand-in for each word, so that it cuts the text where the tokenizer does."""
        from lime.lime_text import LimeTextExplainer

        def classify_texts(texts: list[str]) -> NDArray[np.float64]:
            masks = torch.tensor([_mask_of(text) for text in texts]) & query.masks.cpu()
            batches = masks.split(self.model.batch_size)
            return np.concatenate([classify(query.cut.support(batch)) for batch in batches])

        library = LimeTextExplainer(
            TEXT_DISTANCE_SCALE * self.settings.kernel_width,
            feature_selection="none",
            bow=False,
            mask_string=REMOVED_WORD,
            random_state=query.seeds[0],
        )
        text = " ".join([KEPT_WORD] * query.cut.width)
        explanation = library.explain_instance(text, classify_texts, **self._options(query))
        return explanation.local_exp[int(query.target)]

    def _options(self, query: Query) -> dict[str, Any]:
        """The arguments that lime's explainers of pictures and of texts have in common."""
        return {
            "labels": [int(query.target)],
            "num_features": max(DEFAULT_NUM_FEATURES, query.cut.width),
            "num_samples": self.settings.samples,
        }


def _as_picture(x: Tensor) -> NDArray[Any]:
    """From a batch of one input to (height, width, channels)."""
    n_channels = x.shape[1]
    width = x.shape[-1]
    return x[0].reshape(n_channels, -1, width).permute(1, 2, 0).cpu().numpy()


def _mask_of(text: str) -> list[bool]:
    return [word != REMOVED_WORD for word in text.split()]
