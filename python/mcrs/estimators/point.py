"""A point estimate with each episode's influence on it, and how far such influences leave it in doubt."""

import math
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from mcrs import _native
from mcrs.core.record import Record
from mcrs.core.types import Floats, Ints
from mcrs.engine.records import Spread
from mcrs.estimators.bulk import NO_BULK, Bulk
from mcrs.results.estimate import Interval
from mcrs.results.verdict import normal_quantile, t_quantile

INFLUENTIAL = 5  # episodes that are listed


class Design(Record):
    """How the episodes were sampled. A *unit* is what is independent: a cluster, or else an episode."""

    weights: Floats | None = None
    clusters: Ints | None = None
    """Each episode's, numbered from 0 with no gaps."""
    bulk: Bulk = NO_BULK

    @property
    def is_simple(self) -> bool:
        return self.weights is None and self.clusters is None

    def weighted(self, values: Floats) -> Floats:
        return values if self.weights is None else self.weights * values

    def total(self, episodes: int) -> float:
        return episodes if self.weights is None else self._total

    @cached_property
    def _total(self) -> float:
        return 0.0 if self.weights is None else self.bulk.sum(self.weights)

    @cached_property
    def typical_weight(self) -> float:
        """That of an episode drawn from the population."""
        return 1.0 if self.weights is None else self.bulk.sum_of_squares(self.weights) / self._total

    def by_unit(self, values: Floats) -> Floats:
        return values if self.clusters is None else np.asarray(np.bincount(self.clusters, values), float)

    @cached_property
    def variance_shares(self) -> tuple[Floats, Floats]:
        """Each cluster's share of a variance: if its episodes are independent, and if they are all alike."""
        assert self.clusters is not None
        weights = self.weighted(np.ones(len(self.clusters)))
        apart, alike = self.by_unit(weights**2), self.by_unit(weights) ** 2
        return apart / apart.sum(), alike / alike.sum()


SIMPLE = Design()


class Exposure(NamedTuple):
    """What the episodes that a sample lacks could do to an estimate."""

    weight: float
    """The most that one of them can weigh, as a share of all the sampling weight."""
    below: float
    above: float
    """How far its outcome can lie from what the estimator expects."""
    lost_below: float = 0.0
    lost_above: float = 0.0
    """How far those that the log cannot show at all can move the value."""
    is_fitted: bool = False
    """Whether the weights are. The likelihood does not know their error, so the heaviest always gets some room."""


class PointEstimate(Record):
    """A value, and each episode's influence on it: the variance is about the sum of the units' squared influences."""

    value: float
    deviations: Floats
    unit: float = 1.0
    """What turns the deviations into influences."""
    weights: Floats | None = None
    """For a weighted mean, whose bootstrap must divide by each resample's own total."""
    design: Design = SIMPLE

    @property
    def influence(self) -> Floats:
        return self.deviations * self.unit

    @property
    def episodes(self) -> int:
        return self.design.bulk.episodes(self.deviations)

    @property
    def units(self) -> int:
        return self.design.bulk.episodes(self.by_unit)

    @property
    def for_covariances(self) -> Floats:
        """Its dot product with another estimate's is their covariance."""
        return self.design.bulk.for_products(self.by_unit * self.unit)

    def minus(self, other: PointEstimate) -> PointEstimate:
        deviations = other.deviations * (-other.unit / self.unit)
        deviations += self.deviations
        return PointEstimate(self.value - other.value, deviations, self.unit, design=self.design)

    @cached_property
    def by_unit(self) -> Floats:
        return self.design.by_unit(self.deviations)

    @cached_property
    def spread(self) -> Spread:
        """Over episodes."""
        return Spread(**_native.spread(self.deviations, self.design.bulk, self.unit, self.value, INFLUENTIAL))

    @cached_property
    def _spread_of_units(self) -> Spread:
        if self.design.clusters is None:
            return self.spread
        return Spread(**_native.spread(self.by_unit, self.design.bulk, self.unit, self.value, 1))

    @property
    def standard_error(self) -> float:
        return self._spread_of_units.standard_error

    @cached_property
    def design_effect(self) -> float:
        """How many episodes of a cluster act as one. Without a spread, all may."""
        if self.design.clusters is None:
            return 1.0
        effect = (self.standard_error / self.spread.standard_error) ** 2
        return max(effect, 1.0) if math.isfinite(effect) else self.episodes / self.units

    @cached_property
    def degrees_of_freedom(self) -> float:
        """Satterthwaite's, for clusters of unequal size."""
        if self.design.clusters is None:
            return self.episodes - 1
        apart, alike = self.design.variance_shares
        shares = alike + (apart - alike) / self.design_effect
        return max(1 / float(shares @ shares) - 1, min(len(shares) - 1, 1))

    def margin(self, side: Literal[-1, 1], pull: float, level: float) -> float:
        """How far the truth may lie to one `side`, by empirical likelihood, if one more episode could move the value
        that way by `pull`."""
        units, spread, bulk = self.units, self._spread_of_units, self.design.bulk
        threshold = normal_quantile(level) ** 2
        if self.design.clusters is not None:
            threshold = float(t_quantile(level, self.degrees_of_freedom)) ** 2 * units / max(units - 1, 1)
        floor = units * max(pull * self.design_effect, spread.most if side > 0 else -spread.least) * (1 + 1e-12)
        if not math.isfinite(floor + threshold):
            return math.inf
        return floor - _native.lower_bound(
            self.by_unit, bulk, -side * self.unit * units, floor, "likelihood", threshold
        )

    def interval(self, exposure: Exposure, level: float) -> Interval:
        if not math.isfinite(exposure.weight + exposure.below + exposure.above + self.value):
            return Interval(-math.inf, math.inf)
        pulls, z = (exposure.weight * exposure.below, exposure.weight * exposure.above), normal_quantile(level)
        margins = [self.margin(-1, pulls[0], level), self.margin(1, pulls[1], level)]
        if exposure.is_fitted:
            margins = [
                max(it, math.hypot(z * self.standard_error, z * z / 2 * pull))
                for it, pull in zip(margins, pulls, strict=True)
            ]
        return Interval(self.value - margins[0] - exposure.lost_below, self.value + margins[1] + exposure.lost_above)


def mean_of(terms: Floats, design: Design = SIMPLE, shift: float = 0.0) -> PointEstimate:
    """Of `terms` that have their sampling weights in them, plus a `shift`."""
    with np.errstate(invalid="ignore", over="ignore"):
        total = design.total(design.bulk.episodes(terms))
        value = design.bulk.sum(terms) / total
        deviations = terms - (value if design.weights is None else value * design.weights)
        return PointEstimate(value + shift, deviations, 1 / total, design=design)
