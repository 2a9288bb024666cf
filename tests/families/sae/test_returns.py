"""The search for a return, against comparing every state with all before it."""

import math
from itertools import pairwise
from unittest.mock import patch

import numpy as np
import pytest
import torch
from language import Linear
from scipy.linalg import block_diag

from fpray.families.sae import returns
from fpray.families.sae.autoencoder import Foreign, Sae
from fpray.families.sae.system import Reconstructing


def rotation(*turns, damping=1.0):
    angles = [2 * math.pi * turn for turn in turns]
    return damping * block_diag(*([[math.cos(a), math.sin(a)], [-math.sin(a), math.cos(a)]] for a in angles))


def random_sae(seed):
    torch.manual_seed(seed)
    W_enc, W_dec = torch.randn(2, 12, 6) / 2.5
    return Sae(
        activation="topk",
        k=2,
        W_enc=W_enc,
        W_dec=W_dec,
        b_enc=torch.rand(12),
        b_dec=torch.randn(6),
        shift=torch.zeros(6),
    )


def by_the_manual(sae, z, max_steps):
    """Each row's outcome, steps and period. All rows take all steps, so the batch rounds as the real one begins."""
    vectors, sets = [z.numpy()], [[None] * len(z)]
    for _ in range(max_steps):
        z, latents, values = sae(z)
        vectors.append(z.numpy())
        sets.append([set(its[value != 0].tolist()) for its, value in zip(latents, values, strict=True)])
    return [fate([step[row] for step in vectors], [step[row] for step in sets]) for row in range(len(z))]


def fate(path, sets):
    def length(vector):
        return np.linalg.norm(vector.astype(float))

    moves = [None, *(length(new - old) for old, new in pairwise(path))]
    for step in range(1, len(path)):
        if not length(path[step]) <= 1000 * length(path[0]):
            return "diverged"
        tolerance = 1e-5 * max(length(path[step]), length(path[0]))
        for earlier in reversed(range(step)):
            bound = tolerance if earlier == step - 1 else min(tolerance, 1e-3 * min(moves[earlier + 1 : step + 1]))
            if length(path[step] - path[earlier]) <= bound and sets[earlier] in (None, sets[step]):
                return step - 1, step - earlier
    return len(path) - 1, None


LINEAR = [
    rotation(1 / 7, 1 / 3, 0),
    rotation(1 / 97, 0, 1 / 2),
    rotation(2**-0.5, 0.1, 0.2),
    rotation(1 / 2, 1 / 3, 1 / 5, damping=0.9),
    block_diag(rotation(1 / 5), 0.8 * np.eye(4)),
]


def test_the_outcomes_are_those_of_comparing_all_states():
    periods = set()
    for sae in [*(Foreign(Linear(W)) for W in LINEAR), *map(random_sae, range(20))]:
        z = torch.randn(3, 6, generator=torch.Generator().manual_seed(0))
        traces = Reconstructing(sae, z).run(140)
        found = ["diverged" if trace.diverged_step else (trace.n_steps, trace.period) for trace in traces]
        assert found == by_the_manual(sae, z, 140)
        periods |= {trace.period for trace in traces}
    assert periods >= {None, 1, 2, 5, 21}


WIDE = 1024
LONG = {
    "turning": rotation(2**-0.5, 3**-0.5, 5**-0.5),
    "spiralling": rotation(2**-0.5, 3**-0.5, 5**-0.5, damping=0.999),
    "flipping as it drifts": np.diag([-1.0, 1 - 1e-5] * (WIDE // 2)),
}


@pytest.mark.parametrize("name", LONG)
def test_a_step_looks_at_next_to_no_earlier_state_however_long_the_trace(name):
    sae = Foreign(Linear(LONG[name]))
    with patch.object(returns, "_are_alike", wraps=returns._are_alike) as compared:
        (trace,) = Reconstructing(sae, torch.ones(1, len(LONG[name]))).run(2000)
    assert trace.n_steps == 2000 and compared.call_count < 5 * 2000
