"""The level at which each of the differences among some estimates must hold, for all of them to hold together."""

import itertools
import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from mcrs.core.types import Floats
from mcrs.results.verdict import normal_quantile

MOST_CORRELATED = 20  # estimates


def bonferroni_level(level: float, estimates: int) -> float:
    return 1 - (1 - level) / max(math.comb(estimates, 2), 1)


def simultaneous_level(level: float, influences: Sequence[Floats]) -> float:
    """Differences that move together need less than Bonferroni's correction. Along a spanning tree of them, the chance
    that one is out while the one before is in has a bound from their angle alone (Hunter, 1976; Worsley, 1982)."""
    if len(influences) <= 2:
        return level
    with np.errstate(all="ignore"):
        covariance = np.array([[np.einsum("i,i", left, right) for right in influences] for left in influences])
        contrasts = np.array([a - b for a, b in itertools.combinations(np.eye(len(influences)), 2)])
        covariance = contrasts @ covariance @ contrasts.T
        scales = np.sqrt(covariance.diagonal())
        angles = _spanning_tree(np.arccos(np.nan_to_num(np.abs(covariance / scales / scales[:, None])).clip(max=1)))

    def chance_of_error(z: float) -> float:
        steps = sum(math.erf(z * angle / 2 / math.sqrt(2)) for angle in angles) * 2 * NormalDist().pdf(z) / z
        return math.erfc(z / math.sqrt(2)) + steps

    low, high = (normal_quantile(it) for it in (level, bonferroni_level(level, len(influences))))
    for _ in range(20):
        middle = (low + high) / 2
        low, high = (middle, high) if chance_of_error(middle) > 1 - level else (low, middle)
    return math.erf(high / math.sqrt(2))


def _spanning_tree(distances: Floats) -> list[float]:
    """The lengths of the edges of the shortest one, by Prim's algorithm."""
    lengths, nearest, is_out = [], distances[0], np.arange(len(distances)) > 0
    while is_out.any():
        node = int(np.where(is_out, nearest, np.inf).argmin())
        lengths.append(float(nearest[node]))
        nearest, is_out[node] = np.minimum(nearest, distances[node]), False
    return lengths
