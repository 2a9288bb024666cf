"""The definitions of "A Formal Approach to Explainability", exactly, on small finite spaces. It uses no fpray code.

A distribution `p` is a tuple of probabilities, and a random variable a tuple of values, one for each point.
"""

from collections import Counter
from functools import cache
from itertools import product
from math import log2

SLACK = 1e-9


def masses(p, *variables):
    """The probability of each combination of these variables' values."""
    counter = Counter()
    for mass, *values in zip(p, *variables, strict=True):
        counter[tuple(values)] += mass
    return +counter


@cache
def entropy(p, *variables):
    return -sum(mass * log2(mass) for mass in masses(p, *variables).values())


def binary_entropy(q):
    return entropy((q, max(0, 1 - q)), (0, 1))


def information(p, a, b):
    return entropy(p, a) + entropy(p, b) - entropy(p, a, b)


def error(p, guess, truth):
    return sum(mass for mass, a, b in zip(p, guess, truth, strict=True) if a != b)


@cache
def least_error(p, shown, truth):
    """Of any function of `shown`: the best one guesses the likeliest truth."""
    joint = masses(p, shown, truth)
    right = sum(max(joint[value, guess] for guess in truth) for value in set(shown))
    return max(0, 1 - right)


def renumbered(variable):
    """The same variable, with its values called 0, 1, 2 and so on in the order of their first points."""
    values = list(dict.fromkeys(variable))
    return tuple(values.index(value) for value in variable)


@cache
def variables(points):
    """Every random variable, up to the names of its values."""
    return tuple(variable for variable in product(range(points), repeat=points) if variable == renumbered(variable))


def binary(points):
    return list(product((0, 1), repeat=points))


def joined(*parts):
    return tuple(zip(*parts, strict=True))


def completeness(p, g, h, epsilon):
    """Definition 5: the largest alpha."""
    remainders = [rest for rest in variables(len(p)) if information(p, g, rest) <= epsilon + SLACK]
    return min(least_error(p, rest, h) for rest in remainders)


def intersections(p, g1, g2, epsilon):
    """Definition 6: every (e1, u, e2)."""

    def completing(g, u, other):
        """Each e that with u is just g, and says next to nothing of the other explanation."""
        whole = (e for e in variables(len(p)) if abs(entropy(p, e, u) - entropy(p, g)) < SLACK)
        parts = (e for e in whole if abs(entropy(p, e, u, g) - entropy(p, g)) < SLACK)
        return [e for e in parts if information(p, e, other) <= epsilon + SLACK]

    for u in variables(len(p)):
        for e1, e2 in product(completing(g1, u, g2), completing(g2, u, g1)):
            yield e1, u, e2


@cache
def modulus(causes, effects, epsilon):
    """Definitions 1 and 2: the farthest apart that two effects are, whose causes are within epsilon."""
    pairs = product(range(len(causes)), repeat=2)
    return max(abs(effects[a] - effects[b]) for a, b in pairs if abs(causes[a] - causes[b]) <= epsilon + SLACK)
