"""The weights of whole episodes, with their sampling weights in them, and what they say about a log."""

import math
from functools import cached_property

import numpy as np

from mcrs.core.record import Record
from mcrs.core.types import Floats
from mcrs.estimators.bulk import NO_BULK, Bulk
from mcrs.estimators.point import Design, PointEstimate
from mcrs.results.verdict import ROUNDING

LARGEST_KEPT, LONGEST_TAIL = 100, 2000
FINITE_SKEWNESS_K, FEWEST_LEVELS = 1 / 3, 10
SCALE_BITS = 128


class EpisodeWeights(Record):
    """Each is mantissa × 2^(128 scale), which no horizon can take out of range."""

    mantissas: Floats
    scales: Floats | None
    """`None` if all are 0."""
    bulk: Bulk = NO_BULK

    def times(self, values: Floats | float) -> Floats:
        """The products as floats, which may overflow."""
        return self._shifted(self.mantissas * values, 0.0)

    def _shifted(self, mantissas: Floats, scale: float) -> Floats:
        if self.scales is None:
            return mantissas
        with np.errstate(over="ignore"):
            return np.asarray(np.ldexp(mantissas, SCALE_BITS * (self.scales - scale).clip(-20, 20).astype(int)))

    @cached_property
    def top(self) -> float:
        """The greatest scale."""
        if self.scales is None or not self.mantissas.any():
            return 0.0
        return float(self.scales[self.mantissas > 0].max(initial=-np.inf))

    @cached_property
    def episodes(self) -> int:
        return self.bulk.episodes(self.mantissas)

    @cached_property
    def relative(self) -> Floats:
        """In proportion to the weights, with the largest in range."""
        return self._shifted(self.mantissas, self.top)

    @property
    def in_range(self) -> Floats:
        """The weights, unless they pass the range of floats: then any that have a mean far above 1 will do."""
        return self.relative * 2.0**200 if self.top > 0 else self._shifted(self.mantissas, 0.0)

    @property
    def greatest(self) -> float:
        """Of those `in_range`."""
        return float(self.bulk.real(self.in_range).max())

    @cached_property
    def total(self) -> float:
        """Of the relative weights."""
        return self.bulk.sum(self.relative)

    @cached_property
    def _squares(self) -> float:
        return self.bulk.sum_of_squares(self.relative)

    @property
    def effective_sample_size(self) -> float:
        return self.total**2 / self._squares if self.total else 0.0

    @cached_property
    def mean(self) -> tuple[float, float]:
        """With its standard error."""
        n = self.episodes
        error = math.sqrt(max(self._squares - self.total**2 / n, 0) / (n * (n - 1))) if n > 1 else math.inf
        if self.scales is None:
            return self.total / n, error
        mean, error = EpisodeWeights(np.array([self.total / n, error]), np.full(2, self.top)).times(1.0).tolist()
        return mean, error

    @cached_property
    def largest(self) -> Floats:
        """Enough of the largest relative weights for their tail to be fitted, in rising order."""
        kept = min(self.episodes, max(_tail_length(self.episodes) + 1, LARGEST_KEPT))
        return np.sort(np.partition(self.bulk.real(self.relative), -kept)[-kept:])

    @cached_property
    def pareto_k(self) -> float:
        """The shape of a generalised Pareto fit to the tail, as in Pareto-smoothed importance sampling
        (Vehtari and others, 2024): Zhang and Stephens's (2009) estimate, drawn a little towards 0.5."""
        tail = self.largest[-_tail_length(self.episodes) - 1 :]
        excess = tail[tail > tail[0] * (1 + ROUNDING)] - tail[0]
        if len(excess) == 0 or (len(excess) >= 5 and excess[0] > excess[-1] * (1 - ROUNDING)):
            return -math.inf
        if len(excess) < 5:
            return math.inf if excess[-1] > tail[0] else -math.inf
        size, points = len(excess), 30 + math.isqrt(len(excess))
        excess = excess / excess[-1]
        thetas = 1 + (1 - np.sqrt(points / (np.arange(points) + 0.5))) / (3 * excess[int(size / 4 + 0.5) - 1])
        products = np.outer(-thetas, excess)
        shapes = np.log1p(products, out=products).mean(axis=1)
        with np.errstate(invalid="ignore", divide="ignore"):
            likelihoods = np.nan_to_num(size * (np.log(-thetas / shapes) - shapes - 1), nan=-np.inf)
        theta = np.average(thetas, weights=np.exp(likelihoods - likelihoods.max()))
        return float((np.log1p(-theta * excess).sum() + 5) / (size + 10))

    @property
    def has_light_tail(self) -> bool:
        """Weights that take only a few values, such as the powers of 2 in a trial, make any tail look light."""
        steps = int(np.count_nonzero(self.largest[1:] > self.largest[:-1] * (1 + ROUNDING)))
        return self.pareto_k < FINITE_SKEWNESS_K and (steps >= FEWEST_LEVELS or self.pareto_k == -math.inf)


def _tail_length(n: int) -> int:
    return math.ceil(min(n / 5, 3 * math.sqrt(n), LONGEST_TAIL))


def weighted_mean_of(weights: EpisodeWeights, values: Floats, design: Design) -> PointEstimate:
    if weights.total == 0:
        return PointEstimate(math.nan, np.zeros(len(values)), 1.0, weights.relative, design)
    # Measuring from one of the values keeps equal values exactly equal.
    bulk = design.bulk
    shift = values[bulk.real(weights.relative).argmax()]
    influence = values - shift
    excess = bulk.sum_of_products(weights.relative, influence) / weights.total
    influence -= excess
    influence *= weights.relative
    return PointEstimate(float(shift + excess), influence, 1 / weights.total, weights.relative, design)
