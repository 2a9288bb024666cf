"""The theorems and lemmas of "A Formal Approach to Explainability" on small finite spaces, and fpray's audit of them.

Each statement is tried on the exact quantities of `enumeration.py`, and on what fpray measures of the same spaces.
"""

from collections import Counter
from itertools import combinations, product
from math import hypot, prod, sqrt

import audited
import numpy as np
import pytest
import torch
from audited import BIAS, Bits, bits_of_all_variables, probe_error
from enumeration import (
    SLACK,
    binary,
    binary_entropy,
    completeness,
    entropy,
    error,
    information,
    intersections,
    joined,
    least_error,
    modulus,
    variables,
)
from support import first_system
from torch import nn

from fpray.families.features.audit import curves, lipschitz, pairs
from fpray.families.features.audit.layers import INPUT, LOGITS, Layer

ON_FOUR = [(0.25, 0.25, 0.25, 0.25), (0.3, 0.3, 0.2, 0.2), (0.49, 0.49, 0.01, 0.01), (0.7, 0.2, 0.09, 0.01)]
A = (0, 0, 1, 1)
B = (0, 1, 0, 1)
A_XOR_B = (0, 1, 1, 0)
LINE = (0, 1, 3)


def audited_constant(layer):
    """fpray's Lipschitz bound for a network that takes `LINE` where `layer` does, with a kink at the middle point."""
    net = nn.Sequential(nn.Linear(1, 2), nn.ReLU(), nn.Linear(2, 1)).double().requires_grad_(False)
    net[0].weight.copy_(torch.tensor([[-1], [1]]))
    net[0].bias.copy_(torch.tensor([1, -1]))
    slopes = (layer[0] - layer[1], (layer[3] - layer[1]) / 2)
    net[2].weight.copy_(torch.tensor([slopes]))
    net[2].bias.fill_(layer[1])
    x = torch.tensor(LINE, dtype=torch.float64)[:, None]
    assert net(x).flatten().tolist() == list(layer.values())
    (stretch,) = lipschitz.between(net, x, [INPUT, LOGITS])
    # The norm of a matrix with one row or one column is that vector's length.
    assert stretch["lipschitz"] == pytest.approx(hypot(-1, 1) * hypot(*slopes))
    return stretch["lipschitz"]


def test_theorems_1_and_2_hold_and_can_be_tight():
    tight = Counter()
    functions = list(product(LINE, repeat=3))
    for images in functions:
        layer = dict(zip(LINE, images, strict=True))
        constant = max(abs(layer[a] - layer[b]) / abs(a - b) for a, b in combinations(LINE, 2))
        bound = audited_constant(layer)
        assert constant <= bound

        for f, g, epsilon in product(functions, functions, (1, 2)):
            deeper = tuple(layer[value] for value in f)
            beta = audited.beta(g, f, epsilon)
            deeper_beta = audited.beta(g, deeper, epsilon)
            assert (beta, deeper_beta) == (modulus(g, f, epsilon), modulus(g, deeper, epsilon))
            assert deeper_beta <= constant * beta + SLACK

            gamma = audited.gamma(g, f, epsilon)
            deeper_gamma = audited.gamma(g, deeper, constant * epsilon)
            assert (gamma, deeper_gamma) == (modulus(f, g, epsilon), modulus(deeper, g, constant * epsilon))
            assert gamma <= deeper_gamma <= audited.gamma(g, deeper, bound * epsilon)

            tight.update({1: deeper_beta == constant * beta > 0, 2: gamma == deeper_gamma > 0})
    assert tight[1] and tight[2]


class Sine(nn.Module):
    """f(x) = x and c(u) = (sin u, 1), with m = (1, 0) and (-1, 0): all is smooth, and |p| is at least 1."""

    def forward(self, x):
        return torch.cat([x.sin(), -x.sin()], 1)


@pytest.mark.parametrize("step", [0.1, 0.01, 0.001])
def test_theorem_3_holds_within_a_class_and_fails_across_a_boundary(step):
    x = (np.arange(-200, 200) + 0.5) * step / 2
    h = np.sign(np.sin(x))
    g = h * np.cos(x)
    every_pair = audited.all_pairs(len(x))
    first, second = every_pair.T
    # The Jacobian of f is constant, so epsilon1 is 0.
    epsilon0 = abs(x[first] - x[second])
    change = abs(g[first] - g[second])
    same = h[first] == h[second]
    assert (change[same] <= epsilon0[same] + SLACK).all()
    assert change[~same & (epsilon0 < step)].max() > 1.99
    # Step 12 would keep the two logits |m1 - m2| = 2 apart.
    assert abs(2 * np.sin(x)).min() < step

    system = first_system(Sine(), x[:, None], {"name": "random"}, range(len(x)), dtype="float64")
    model = system.explainer.model
    layer = Layer(INPUT, width=1, directions=1)
    gradient = pairs.distances(model.gradients(system.cut.x, system.target).flatten(1), every_pair)
    f = pairs.distances(layer.activations(model, system.cut.x), every_pair)
    jacobian = pairs.distances(layer.jacobians(model, system.cut.x, seed=0), every_pair)
    slopes = {row.same_class: row.slope for row in curves.slopes(gradient, f, jacobian, same)}
    exact = change / epsilon0
    assert slopes == pytest.approx({True: exact[same].max(), False: exact[~same].max()})
    assert slopes[True] <= 1 and slopes[False] > 1.99 / step

    second_order = [row for row in curves.curves(gradient, f, jacobian) if row.curve == "second order"]
    assert {row.epsilon1 for row in second_order} == {0}
    assert max(row.value for row in second_order if row.epsilon < step) > 1.99


def test_theorem_4_holds_with_the_square_and_not_as_printed():
    cases = []
    errors = []
    for p in (*ON_FOUR, (0.34, 0.16, 0.16, 0.34), (0.3, 0.2, 0.25, 0.24, 0.01)):
        for h, g, epsilon in product(binary(len(p))[1:-1], variables(len(p)), (0.001, 0.1, 0.5)):
            cases.append((float(np.dot(p, h)), least_error(p, g, h), epsilon))
            errors.append(completeness(p, g, h, epsilon))
    alphas = audited.theorem4_alpha(cases)
    spoken = [(alpha, least) for alpha, least in zip(alphas, errors, strict=True) if alpha is not None]
    assert len(spoken) > 1000
    assert all(least >= alpha for alpha, least in spoken)
    assert any(least < sqrt(alpha) for alpha, least in spoken)


def test_theorem_4s_printed_alpha_is_the_root_of_what_solves_its_inequality():
    p = (0.34, 0.16, 0.16, 0.34)
    h = A
    flipped = B  # Under this p it differs from h 32% of the time.
    shared = information(p, h, flipped)
    balanced, skewed, silent = audited.theorem4_alpha([(0.5, 0, shared), (0.1, 0.01, 0.05), (0.1, 0.06, 0)])
    assert (shared, sqrt(balanced)) == pytest.approx((0.096, 0.379), abs=1e-3)
    assert balanced < error(p, flipped, h) < sqrt(balanced)
    assert (1 - skewed) * binary_entropy(0.1) - 2 * sqrt(skewed) == pytest.approx(0.05 + 2 * sqrt(0.01))
    assert silent is None

    assert Bits(p, [h, flipped]).information(h, flipped) == pytest.approx(0.096, abs=BIAS)
    assert balanced < probe_error(p, flipped, h) < sqrt(balanced)


def test_theorem_5_fails_where_the_class_is_an_exclusive_or():
    p = (0.3, 0.3, 0.2, 0.2)  # A and B are independent, and A is 1 for 40%.
    h = A_XOR_B
    g1 = joined(A, B)
    g2 = B
    epsilon = 0.01
    epsilon0 = 1e-4
    assert [u for _, u, _ in intersections(p, g1, g2, epsilon)] == [B]
    assert least_error(p, g1, h) <= epsilon0
    alpha = completeness(p, g2, h, epsilon)
    promised = 1 - 2 ** (-epsilon0 - 2 * sqrt(epsilon0) - entropy(p, h)) / (1 - alpha)
    assert (alpha, promised, least_error(p, B, h)) == pytest.approx((0.5, 0.014, 0.4), abs=1e-3)
    # Step 23.
    assert information(p, g1, h) > information(p, A, h) + information(p, B, h) + 0.9

    assert probe_error(p, g1, h) <= epsilon0
    assert probe_error(p, B, h) == pytest.approx(0.4)
    bits = bits_of_all_variables(p)
    assert bits.information(g1, h) > bits.information(A, h) + bits.information(B, h) + 0.9


@pytest.mark.parametrize(("p", "epsilon"), [(ON_FOUR[0], 0), (ON_FOUR[1], 0.05), (ON_FOUR[3], 0.3)])
def test_lemma_1_and_the_first_half_of_lemma_6_hold(p, epsilon):
    bits = bits_of_all_variables(p)
    n_unions = 0
    for g1, g2 in product(variables(4), repeat=2):
        ways = list(intersections(p, g1, g2, epsilon))
        for one, other in product({u for _, u, _ in ways}, repeat=2):
            assert least_error(p, one, other) <= 1 - 2**-epsilon + SLACK
            # That follows from this, by Lemma 5.
            assert bits.entropy(other) - bits.information(one, other) <= epsilon + 2 * BIAS

        unions = {joined(*parts) for parts in ways}
        for union, h in product(unions, binary(4)[1:8]):
            assert least_error(p, union, h) <= least_error(p, g1, h) + SLACK
            assert completeness(p, union, h, 0.1) >= completeness(p, g1, h, 0.1) - SLACK
            assert bits.information(union, h) >= bits.information(g1, h) - 2 * BIAS
            n_unions += 1
        for union in unions:  # Probes are slow, so they get just one h.
            assert probe_error(p, union, A_XOR_B) <= probe_error(p, g1, A_XOR_B) + SLACK
    assert n_unions > 100


def test_the_second_half_of_lemma_6_fails():
    p = ON_FOUR[0]
    assert {e1 for e1, _, _ in intersections(p, joined(A, B), B, 0)} == {A, A_XOR_B}
    assert least_error(p, A, A_XOR_B) == 0.5  # The lemma says 0.
    assert probe_error(p, A, A_XOR_B) == 0.5
    assert bits_of_all_variables(p).information(A, A_XOR_B) == 0


def test_lemma_2_holds_for_two_values_and_fails_for_six():
    for p, x, y in product(ON_FOUR, binary(4), variables(4)):
        bits = bits_of_all_variables(p)
        q = 1 - least_error(p, y, x)
        assert information(p, x, y) >= q * entropy(p, x) - binary_entropy(q) - SLACK
        assert bits.information(x, y) >= q * bits.entropy(x) - audited.binary_entropy(q) - 2 * BIAS

    p = (0.5, 0.1, 0.1, 0.1, 0.1, 0.1)
    x = (0, 1, 2, 3, 4, 5)
    y = (0, 0, 0, 0, 0, 0)
    q = 1 - least_error(p, y, x)
    assert q == 0.5 == 1 - probe_error(p, y, x)
    assert information(p, x, y) < q * entropy(p, x) - binary_entropy(q) - 0.08
    bits = Bits(p, [x, y])
    assert bits.information(x, y) < q * bits.entropy(x) - audited.binary_entropy(q) - 0.08


def test_lemma_3_holds():
    for p, x, y, z in product(ON_FOUR, variables(4), binary(4), binary(4)):
        bits = bits_of_all_variables(p)
        differing = error(p, y, z)
        assert abs(information(p, x, y) - information(p, x, z)) <= binary_entropy(differing) + SLACK
        assert abs(bits.information(x, y) - bits.information(x, z)) <= audited.binary_entropy(differing) + 2 * BIAS


def test_lemma_4_holds():
    for q in np.linspace(0, 1, 201).tolist():
        assert binary_entropy(q) <= 2 * sqrt(q * (1 - q)) + SLACK
        assert audited.binary_entropy(q) <= 2 * sqrt(q * (1 - q)) + SLACK


def test_lemma_5_holds():
    for p, x, y in product(ON_FOUR, variables(4), variables(4)):
        bits = bits_of_all_variables(p)
        assert least_error(p, y, x) <= 1 - 2 ** (information(p, x, y) - entropy(p, x)) + SLACK
        assert least_error(p, y, x) <= 1 - 2 ** (bits.information(x, y) - bits.entropy(x) - 2 * BIAS)


def test_sets_of_features_meet_definition_6_only_if_they_are_fixed_and_the_features_independent():
    points = binary(3)
    a, b, c = zip(*points, strict=True)
    independent = tuple(prod(0.3 if bit else 0.7 for bit in point) for point in points)
    copied = tuple(0.25 if point[0] == point[2] else 0 for point in points)

    # The masks {a, b} and {b, c} leave e1 = a, u = b and e2 = c.
    g1 = joined(a, b)
    g2 = joined(b, c)
    assert max(information(independent, a, g2), information(independent, c, g1)) < SLACK
    assert information(copied, a, g2) == pytest.approx(1)
    bits = Bits(independent, [a, c, g1, g2])
    assert max(bits.information(a, g2), bits.information(c, g1)) < SLACK
    assert Bits(copied, [a, g2]).information(a, g2) == pytest.approx(1, abs=BIAS)

    # One mask keeps b if a is 0, and the other always. Their union is just b, and has lost what the first told of a.
    first = tuple(None if bit else value for bit, value in zip(a, b, strict=True))
    for error_of in (least_error, probe_error):
        assert error_of(independent, first, a) < SLACK
        assert error_of(independent, b, a) == pytest.approx(0.3)
