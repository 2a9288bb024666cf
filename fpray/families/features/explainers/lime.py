"""LIME (Ribeiro et al., 2016): a weighted ridge regression from random masks to the class's probability."""

import io
from contextlib import redirect_stderr

import numpy as np
import torch
from torch import Tensor

from fpray.families.features.explainers.base import OneByOne, Query

RIDGE = 1.0


def probabilities(logits: Tensor) -> Tensor:
    # In float32 a confident model gives exactly 1 for every sample, and every score would be zero.
    return logits.cpu().double().softmax(1)


class Lime(OneByOne):
    @property
    def passes(self) -> int:
        return self.settings.samples

    def check(self, query: Query) -> None:
        """Any model will do."""

    def score(self, query: Query) -> Tensor:
        # The draw that lime makes, with the untouched image first.
        z = np.random.RandomState(query.seeds[0]).randint(0, 2, (self.settings.samples, query.cut.width))
        z[0] = 1
        y = self.responses(query, z.astype(bool) & query.masks.cpu().numpy())
        return self.regress(torch.from_numpy(z).double(), y)

    def responses(self, query: Query, masks: np.ndarray) -> Tensor:
        """The target's probability under each mask.

        Samples that differ only in features that are gone are one image, within a step and across steps.
        """
        known = query.memory.setdefault(query.seeds[0], {})
        keys = [bytes(row) for row in np.packbits(masks, axis=1)]
        if new := {key: i for i, key in enumerate(keys) if key not in known}:
            batches = torch.from_numpy(masks[list(new.values())]).to(query.masks.device).split(self.model.batch_size)
            found = torch.cat([probabilities(self.model.logits(query.cut.support(batch))) for batch in batches])
            known.update(zip(new, found[:, int(query.target)].tolist(), strict=True))
        return torch.tensor([known[key] for key in keys], dtype=torch.float64)

    def regress(self, z: Tensor, y: Tensor) -> Tensor:
        distance = 1 - z.mean(1).sqrt()  # The cosine distance from the mask of all ones.
        weights = torch.exp(-((distance / self.settings.kernel_width) ** 2) / 2)
        mean, scale = weights / weights.sum(), weights.sqrt()
        # Less y[0] first, so that a constant y gives scores of exactly zero, not the signs of rounding.
        y = y - y[0]
        z, y = (z - mean @ z) * scale[:, None], (y - mean @ y) * scale
        ridge = RIDGE * torch.eye(min(z.shape), dtype=z.dtype)
        if z.shape[1] <= len(z):
            return torch.linalg.solve(z.T @ z + ridge, z.T @ y)
        return z.T @ torch.linalg.solve(z @ z.T + ridge, y)


class LibraryLime(Lime):
    def score(self, query: Query) -> Tensor:
        from lime.lime_image import LimeImageExplainer

        x, target, seen = query.x, int(query.target), []

        def classify(images: np.ndarray) -> np.ndarray:
            seen.append(probabilities(self.model.net(torch.from_numpy(images).to(x).permute(0, 3, 1, 2).contiguous())))
            return seen[-1].nan_to_num().numpy()  # scikit-learn would raise; a NaN is one input's error.

        explainer = LimeImageExplainer(self.settings.kernel_width, random_state=query.seeds[0])
        with redirect_stderr(io.StringIO()):  # Its progress bar has no switch.
            explanation = explainer.explain_instance(
                x[0].permute(1, 2, 0).cpu().numpy(),
                classify,
                labels=[target],
                top_labels=None,
                hide_color=query.cut.baseline[0].permute(1, 2, 0).cpu().numpy(),
                num_features=max(100_000, query.cut.width),
                num_samples=self.settings.samples,
                segmentation_fn=lambda _: query.cut.segments[0].cpu().numpy(),
                random_seed=0,
            )
        scores = torch.tensor([weight for _, weight in sorted(explanation.local_exp[target])], dtype=torch.float64)
        y = torch.cat(seen)[:, target]
        if not y.isfinite().all():
            return scores * torch.nan
        return scores if (y != y[0]).any() else scores * 0
