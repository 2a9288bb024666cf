"""The quantities of `enumeration.py` as fpray's audit measures them, each held against the exact one on the way.

For the audit, a distribution is a table in which each point has just its share of the rows.
"""

from functools import cache
from itertools import combinations, product
from math import log

import enumeration
import numpy as np
import pytest
import torch
from enumeration import SLACK, renumbered
from support import ROOT

import fpray
from fpray.families.features.audit import curves, pairs
from fpray.families.features.audit.probes import Split, best_guesses

ROWS_FOR_BITS = 2000
BIAS = 0.002
"""The most, in bits, that Miller and Madow's correction adds to an entropy of up to six values on so many rows."""
ROWS_FOR_PROBES = 1000
GRID_STEP = 2**0.25


def all_pairs(count):
    return np.array(list(combinations(range(count), 2)))


@cache
def _cells(g, f):
    """The curves of an explanation and a layer that each give one number for each point."""
    every_pair = all_pairs(len(g))
    g_points, f_points = torch.tensor([g, f], dtype=torch.float64)[..., None]
    return list(curves.curves(pairs.distances(g_points, every_pair), pairs.distances(f_points, every_pair), None))


def _value_at(curve, g, f, epsilon):
    """A curve is the running maximum of its cells. Between two points of the grid, the next one counts."""
    within = epsilon * GRID_STEP * (1 - SLACK)
    return max((cell.value for cell in _cells(g, f) if cell.curve == curve and cell.epsilon <= within), default=0)


def beta(g, f, epsilon):
    return _value_at("beta", g, f, epsilon)


def gamma(g, f, epsilon):
    return _value_at("gamma", g, f, epsilon)


@cache
def _any_run():
    """It has the macros that users get."""
    return fpray.open(ROOT / "tests" / "released" / "0.2.0" / "runs" / "audit")


def _macro(name, cases):
    """A macro's value for each row of arguments."""
    columns = np.array(cases, float).T.tolist()
    arguments = ", ".join(f"(${number}::DOUBLE[])[i]" for number in range(1, len(columns) + 1))
    query = f"SELECT {name}({arguments}) FROM range(1, {len(cases) + 1}) AS cases(i) ORDER BY i"
    return [value for (value,) in _any_run().sql(query, columns).fetchall()]


def theorem4_alpha(cases):
    """For rows of (p, epsilon0, epsilon)."""
    return _macro("theorem4_alpha", cases)


@cache
def binary_entropy(q):
    (measured,) = _macro("binary_entropy", [[min(q, 1)]])
    assert measured == pytest.approx(enumeration.binary_entropy(q), abs=SLACK)
    return measured


def _row_counts(p, n_rows):
    counts = np.rint(np.array(p) * n_rows).astype(int)
    assert counts / n_rows == pytest.approx(p)
    return counts


class Bits:
    """What the macros `bits` and `shared_bits` make of some variables. Both are within `BIAS` of the truth."""

    QUERY = """
        WITH points AS (SELECT unnest($pair) AS pair, unnest($a) AS a, unnest($b) AS b, unnest($rows) AS n_rows)
        SELECT bits(a), shared_bits(a, b)
        FROM (SELECT pair, a, b, unnest(range(n_rows)) FROM points)
        GROUP BY pair ORDER BY pair
    """

    def __init__(self, p, variables):
        every_pair = list(product(set(map(renumbered, variables)), repeat=2))
        points = {
            "pair": np.arange(len(every_pair)).repeat(len(p)).tolist(),
            "a": [value for a, _ in every_pair for value in a],
            "b": [value for _, b in every_pair for value in b],
            "rows": np.tile(_row_counts(p, ROWS_FOR_BITS), len(every_pair)).tolist(),
        }
        self._entropies = {}
        self._informations = {}
        for (a, b), (bits, shared) in zip(every_pair, _any_run().sql(self.QUERY, points).fetchall(), strict=True):
            correction = (len(enumeration.masses(p, a)) - 1) / (2 * ROWS_FOR_BITS * log(2))
            assert bits == pytest.approx(enumeration.entropy(p, a) + correction, abs=SLACK)
            assert shared == pytest.approx(enumeration.information(p, a, b), abs=BIAS)
            self._entropies[a] = bits
            self._informations[a, b] = shared

    def entropy(self, a):
        return self._entropies[renumbered(a)]

    def information(self, a, b):
        return self._informations[renumbered(a), renumbered(b)]


@cache
def bits_of_all_variables(p):
    return Bits(p, enumeration.variables(len(p)))


def probe_error(p, shown, truth):
    """The held-out error of the audit's best probe, which on such a space is the least that there is."""
    return _probe_error(p, renumbered(shown), renumbered(truth))


@cache
def _probe_error(p, shown, truth):
    # Each of the three parts of the split is a whole copy of the table.
    points = np.tile(np.arange(len(p)).repeat(_row_counts(p, ROWS_FOR_PROBES)), 3)
    split = Split(*np.arange(len(points)).reshape(3, -1))
    one_hot = np.eye(len(p))[np.array(shown)[points]]
    classes = np.array(truth)[points]

    _, guesses = best_guesses(one_hot, classes, split, seed=0)
    measured = np.mean(guesses != classes[split.held_out])
    assert measured == pytest.approx(enumeration.least_error(p, shown, truth), abs=SLACK)
    return measured
