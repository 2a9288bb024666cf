"""The real explainers, the blind ones and the truth on one planted model, and whether the verdicts are right."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import stats

import fpray

HERE = Path(__file__).parent
BLIND = ("all_but_one", "centre", "bright", "blue", "confident", "edges", "flickering")
FINAL_MASKS = "SELECT mask FROM traces JOIN steps USING (input_id) WHERE step = n_steps ORDER BY input_id"
PATCH_SIDE = 4


class Entrant(NamedTuple):
    """One explainer's results."""

    name: str
    sort: str
    """`real`, `blind` or `truth`."""
    verdict: str
    lifts: np.ndarray
    """For each input."""
    iou: float
    certified: float
    deletion: float | None
    insertion: float | None
    accuracy: float

    @property
    def lift(self):
        return self.lifts.mean()


def iou(mask, truth):
    mask = np.array(mask)
    if mask.size < truth.size:  # It is of patches.
        grid = mask.reshape(len(truth) // PATCH_SIDE, -1)
        mask = grid.repeat(PATCH_SIDE, 0).repeat(PATCH_SIDE, 1)
    mask = mask.reshape(truth.shape)
    return (mask & truth).sum() / (mask | truth).sum()


def enter(planted, name, sort, explainer, seed, curves):
    verdict = {"curves": curves}
    traced = fpray.trace(
        planted.model, planted.inputs, explainer, labels=planted.labels, seed=seed, controls=[], verdict=verdict
    )
    (summary,) = traced.sql("summary").to_arrow_table().to_pylist()
    masks = [mask for (mask,) in traced.sql(FINAL_MASKS).fetchall()]
    ((deletion, insertion),) = traced.sql("SELECT avg(deletion), avg(insertion) FROM curves").fetchall()
    return Entrant(
        name=name,
        sort=sort,
        verdict=summary["verdict"],
        lifts=traced.sql("SELECT lift FROM lifts ORDER BY input_id").fetchnumpy()["lift"],
        iou=np.mean([iou(mask, truth) for mask, truth in zip(masks, planted.truth, strict=True)]),
        certified=summary["certified"],
        deletion=deletion,
        insertion=insertion,
        accuracy=summary["accuracy"],
    )


def contest(planted, seed, curves=False):
    """All entrants, with the truth first."""
    entries = [("the truth", "truth", f"{HERE / 'oracles.py'}:{planted.oracle}")]
    for block in planted.explainers:
        name = " ".join(str(value) for key, value in block.items() if key != "samples")
        entries.append((name, "real", block))
    entries += [(name, "blind", f"{HERE / 'blind.py'}:{name}") for name in BLIND]
    entries.append(("random", "blind", "random"))
    return [enter(planted, name, sort, explainer, seed, curves) for name, sort, explainer in entries]


def ahead_of_the_truth(entrants):
    """The names of those whose lift is higher than the truth's, by a paired 95% interval."""
    truth, *others = entrants
    ahead = [other for other in others if other.lift > truth.lift]
    return [other.name for other in ahead if stats.ttest_rel(other.lifts, truth.lifts).pvalue < 0.05]


def informative_though_blind(entrants):
    return [entrant.name for entrant in entrants if entrant.sort == "blind" and entrant.verdict == "informative"]


def correlation(entrants, measure):
    """Spearman's, between one of the entrants' measures and their IoU with the truth."""
    values = [getattr(entrant, measure) for entrant in entrants]
    return stats.spearmanr(values, [entrant.iou for entrant in entrants]).statistic
