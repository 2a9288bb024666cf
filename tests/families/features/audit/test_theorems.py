"""The theorems and lemmas of "A Formal Approach to Explainability", by enumeration on small finite spaces.

A distribution is a vector of probabilities, and a random variable a tuple of values, one for each point.
"""

from collections import Counter
from functools import cache
from itertools import combinations, product
from math import log2, prod, sqrt

import duckdb
import numpy as np
import pyarrow as pa
import pytest

from fpray.store.views import ANALYSIS

SLACK = 1e-9
ON_FOUR = [(0.25, 0.25, 0.25, 0.25), (0.3, 0.3, 0.2, 0.2), (0.49, 0.49, 0.01, 0.01), (0.7, 0.2, 0.09, 0.01)]


@cache
def entropy(p, *variables):
    masses = Counter()
    for mass, *values in zip(p, *variables, strict=True):
        masses[tuple(values)] += mass
    return -sum(mass * log2(mass) for mass in masses.values() if mass)


def binary_entropy(q):
    return entropy((q, max(0, 1 - q)), (0, 1))


def information(p, a, b):
    return entropy(p, a) + entropy(p, b) - entropy(p, a, b)


def error(p, guess, truth):
    return sum(mass for mass, a, b in zip(p, guess, truth, strict=True) if a != b)


@cache
def least_error(p, shown, truth):
    """Of any function of `shown`: the best one guesses the likeliest truth."""
    masses = Counter()
    for mass, *both in zip(p, shown, truth, strict=True):
        masses[tuple(both)] += mass
    return max(0, 1 - sum(max(masses[value, t] for t in truth) for value in set(shown)))


@cache
def variables(points):
    """Every random variable, up to the names of its values."""
    return [
        v
        for v in product(range(points), repeat=points)
        if all(v[i] <= max(v[:i], default=-1) + 1 for i in range(points))
    ]


def binary(points):
    return list(product((0, 1), repeat=points))


def joined(*parts):
    return tuple(zip(*parts, strict=True))


def completeness(p, g, h, epsilon):
    """Definition 5: the largest alpha."""
    return min(least_error(p, rest, h) for rest in variables(len(p)) if information(p, g, rest) <= epsilon + SLACK)


def intersections(p, g1, g2, epsilon):
    """Definition 6: every (e1, u, e2)."""

    def completing(g, u, other):
        whole = (e for e in variables(len(p)) if abs(entropy(p, e, u) - entropy(p, g)) < SLACK)
        parts = (e for e in whole if abs(entropy(p, e, u, g) - entropy(p, g)) < SLACK)
        return [e for e in parts if information(p, e, other) <= epsilon + SLACK]

    for u in variables(len(p)):
        yield from ((e1, u, e2) for e1, e2 in product(completing(g1, u, g2), completing(g2, u, g1)))


def modulus(given, values, epsilon):
    """Definitions 1 and 2: the least beta or gamma."""
    pairs = product(range(len(given)), repeat=2)
    return max(abs(values[a] - values[b]) for a, b in pairs if abs(given[a] - given[b]) <= epsilon + SLACK)


def test_theorems_1_and_2_hold_and_can_be_tight():
    line, tight = (0, 1, 3), Counter()
    for f, g, images in product(product(line, repeat=3), repeat=3):
        layer = dict(zip(line, images, strict=True))
        constant = max(abs(layer[a] - layer[b]) / abs(a - b) for a, b in combinations(line, 2))
        deeper = [layer[value] for value in f]
        for epsilon in (1, 2):
            one = modulus(g, deeper, epsilon), constant * modulus(g, f, epsilon)
            two = modulus(f, g, epsilon), modulus(deeper, g, constant * epsilon)
            assert one[0] <= one[1] + SLACK and two[0] <= two[1]
            tight.update({1: one[0] == one[1] > 0, 2: two[0] == two[1] > 0})
    assert tight[1] and tight[2]


def test_theorem_3_holds_within_a_class_and_fails_across_a_boundary():
    # f(x) = x and c(u) = (sin u, 1), with m = (1, 0) and (-1, 0): all is smooth, and |p| is at least 1.
    for step in (0.1, 0.01, 0.001):
        x = (np.arange(-200, 200) + 0.5) * step / 2
        h = np.sign(np.sin(x))
        g = h * np.cos(x)
        # The Jacobian of f is constant, so epsilon1 is 0.
        epsilon0, change, same = abs(x - x[:, None]), abs(g - g[:, None]), h == h[:, None]
        assert (change[same] <= epsilon0[same] + SLACK).all()
        assert change[~same & (epsilon0 < step)].max() > 1.99
        # Step 12 would keep the two logits |m1 - m2| = 2 apart.
        assert abs(2 * np.sin(x)).min() < step


def theorem4_alpha(cases):
    """From the macro that users get, for rows of (p, epsilon0, epsilon)."""
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.execute((ANALYSIS / "_macros.sql").read_text())
    connection.register("cases", pa.table(dict(zip("abc", np.array(cases, float).T, strict=True))))
    return [alpha for (alpha,) in connection.sql("SELECT theorem4_alpha(a, b, c) FROM cases").fetchall()]


def test_theorem_4_holds_with_the_square_and_not_as_printed():
    cases, errors = [], []
    for p in (*ON_FOUR, (0.34, 0.16, 0.16, 0.34), (0.3, 0.2, 0.25, 0.24, 0.01)):
        for h, g, epsilon in product(binary(len(p))[1:-1], variables(len(p)), (0.001, 0.1, 0.5)):
            cases.append((float(np.dot(p, h)), least_error(p, g, h), epsilon))
            errors.append(completeness(p, g, h, epsilon))
    spoken = [(alpha, least) for alpha, least in zip(theorem4_alpha(cases), errors, strict=True) if alpha is not None]
    assert len(spoken) > 1000
    assert all(least >= alpha for alpha, least in spoken)
    assert any(least < sqrt(alpha) for alpha, least in spoken)


def test_theorem_4s_printed_alpha_is_the_root_of_what_solves_its_inequality():
    p, h, flipped = (0.34, 0.16, 0.16, 0.34), (0, 0, 1, 1), (0, 1, 0, 1)
    shared = information(p, h, flipped)
    balanced, skewed, silent = theorem4_alpha([(0.5, 0, shared), (0.1, 0.01, 0.05), (0.1, 0.06, 0)])
    assert (shared, sqrt(balanced)) == pytest.approx((0.096, 0.379), abs=1e-3)
    assert balanced < error(p, flipped, h) < sqrt(balanced)
    assert (1 - skewed) * binary_entropy(0.1) - 2 * sqrt(skewed) == pytest.approx(0.05 + 2 * sqrt(0.01))
    assert silent is None


def test_theorem_5_fails_where_the_class_is_an_exclusive_or():
    # Two independent bits, of which a is 1 for 40%.
    p, a, b, h = (0.3, 0.3, 0.2, 0.2), (0, 0, 1, 1), (0, 1, 0, 1), (0, 1, 1, 0)
    g1, g2, epsilon, epsilon0 = joined(a, b), b, 0.01, 1e-4
    assert [u for _, u, _ in intersections(p, g1, g2, epsilon)] == [b]
    assert least_error(p, g1, h) <= epsilon0
    alpha = completeness(p, g2, h, epsilon)
    promised = 1 - 2 ** (-epsilon0 - 2 * sqrt(epsilon0) - entropy(p, h)) / (1 - alpha)
    assert (alpha, promised, least_error(p, b, h)) == pytest.approx((0.5, 0.014, 0.4), abs=1e-3)
    # Step 23.
    assert information(p, g1, h) > information(p, a, h) + information(p, b, h) + 0.9


@pytest.mark.parametrize(("p", "epsilon"), [(ON_FOUR[0], 0), (ON_FOUR[1], 0.05), (ON_FOUR[3], 0.3)])
def test_lemma_1_and_the_first_half_of_lemma_6_hold(p, epsilon):
    unions = 0
    for g1, g2 in product(variables(4), repeat=2):
        found = list(intersections(p, g1, g2, epsilon))
        for one, other in product({u for _, u, _ in found}, repeat=2):
            assert least_error(p, one, other) <= 1 - 2**-epsilon + SLACK
        for union, h in product({joined(*parts) for parts in found}, binary(4)[1:8]):
            assert least_error(p, union, h) <= least_error(p, g1, h) + SLACK
            assert completeness(p, union, h, 0.1) >= completeness(p, g1, h, 0.1) - SLACK
            unions += 1
    assert unions > 100


def test_the_second_half_of_lemma_6_fails():
    p, a, b, either = ON_FOUR[0], (0, 0, 1, 1), (0, 1, 0, 1), (0, 1, 1, 0)
    assert {e1 for e1, _, _ in intersections(p, joined(a, b), b, 0)} == {a, either}
    assert least_error(p, a, either) == 0.5  # The lemma says 0.


def test_lemma_2_holds_for_two_values_and_fails_for_six():
    for p, x, y in product(ON_FOUR, binary(4), variables(4)):
        q = 1 - least_error(p, y, x)
        assert information(p, x, y) >= q * entropy(p, x) - binary_entropy(q) - SLACK
    p, x, y = (0.5, 0.1, 0.1, 0.1, 0.1, 0.1), tuple(range(6)), (0,) * 6
    q = 1 - least_error(p, y, x)
    assert q == 0.5 and information(p, x, y) < q * entropy(p, x) - binary_entropy(q) - 0.08


def test_lemmas_3_4_and_5_hold():
    for p, x, y, z in product(ON_FOUR, variables(4), binary(4), binary(4)):
        assert abs(information(p, x, y) - information(p, x, z)) <= binary_entropy(error(p, y, z)) + SLACK
    for q in np.linspace(0, 1, 201).tolist():
        assert binary_entropy(q) <= 2 * sqrt(q * (1 - q)) + SLACK
    for p, x, y in product(ON_FOUR, variables(4), variables(4)):
        assert least_error(p, y, x) <= 1 - 2 ** (information(p, x, y) - entropy(p, x)) + SLACK


def test_sets_of_features_meet_definition_6_only_if_they_are_fixed_and_the_features_independent():
    points = binary(3)
    a, b, c = zip(*points, strict=True)
    independent = tuple(prod(0.3 if bit else 0.7 for bit in point) for point in points)
    copied = tuple(0.25 * (point[0] == point[2]) for point in points)
    # The masks {a, b} and {b, c} leave e1 = a, u = b and e2 = c.
    assert max(information(independent, a, joined(b, c)), information(independent, c, joined(a, b))) < SLACK
    assert information(copied, a, joined(b, c)) == pytest.approx(1)
    # One mask keeps b if a is 0, and the other always. Their union is just b, and has lost what the first told of a.
    first = tuple(None if bit else value for bit, value in zip(a, b, strict=True))
    assert least_error(independent, first, a) < SLACK and least_error(independent, b, a) == pytest.approx(0.3)
