"""Likelihood intervals where weights have a bound, and for differences between policies on the same episodes."""

import math
from itertools import combinations
from statistics import NormalDist

from .evaluation import likelihood_lower_bound


def bounded_interval(value, influences, below, above, chi_squared):
    """An episode's term is n times its influence. One that was not seen may be as much as `below` under the value, or
    `above` over it, so the terms' distances from there cannot be negative."""

    def margin(terms, reach):
        floor = max(reach, -min(terms))
        return floor - likelihood_lower_bound([floor + term for term in terms], chi_squared)

    terms = [len(influences) * influence for influence in influences]
    return value - margin(terms, below), value + margin([-term for term in terms], above)


def paired_interval(first, second, returns, low, high, chi_squared):
    """For one value less another, from their weights, with no bound. The weight that either lacks gets the return
    that is worst for the end in question."""
    first, second = ([it / max(1, sum(weights) / len(weights)) for it in weights] for weights in (first, second))

    def least_gain(own, other):
        terms = [a * (g - low) + b * (high - g) for a, b, g in zip(own, other, returns, strict=True)]
        return likelihood_lower_bound(terms, chi_squared) - (high - low)

    return least_gain(first, second), -least_gain(second, first)


def simultaneous_quantile(influences, level):
    """The z at which all the differences among some estimates hold together, by Hunter's bound: the chance that one
    is out, and along a spanning tree that each other is out while its neighbour is in. It is at most Bonferroni's."""
    differences = [[a - b for a, b in zip(*pair, strict=True)] for pair in combinations(influences, 2)]

    def angle(edge):
        left, right = (differences[it] for it in edge)
        cosine = sum(a * b for a, b in zip(left, right, strict=True)) / math.hypot(*left) / math.hypot(*right)
        return math.acos(min(abs(cosine), 1))

    joined, angles, normal = {0}, [], NormalDist()
    while len(joined) < len(differences):
        edge = min(((i, j) for i in joined for j in range(len(differences)) if j not in joined), key=angle)
        joined.add(edge[1])
        angles.append(angle(edge))

    low, high = 0, normal.inv_cdf(1 - (1 - level) / 2 / len(differences))
    for _ in range(40):
        z = (low + high) / 2
        error = 2 * normal.cdf(-z) + sum(2 * normal.pdf(z) / z * (2 * normal.cdf(z * it / 2) - 1) for it in angles)
        low, high = (z, high) if error > 1 - level else (low, z)
    return high
