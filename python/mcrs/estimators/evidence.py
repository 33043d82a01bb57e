"""The weighted returns of whole episodes, and the bounds on a policy's value that rest on nothing else."""

import math
from functools import cached_property
from typing import Literal

import numpy as np

from mcrs import _native
from mcrs.core.record import Record
from mcrs.core.types import Floats
from mcrs.estimators.point import Design, Exposure, PointEstimate, mean_of
from mcrs.estimators.sample import Sample, once
from mcrs.estimators.support import Support, largest_ratio
from mcrs.estimators.terms import design_of, unclipped_terms
from mcrs.estimators.weights import EpisodeWeights, weighted_mean_of
from mcrs.models.support import SURELY_SEEN
from mcrs.results.estimate import Interval
from mcrs.results.verdict import Basis, check_range, departs_from_one, normal_quantile, room

NEAR_THE_BOUND = 3  # times the typical weight
COMMON = 5  # episodes


class Evidence(Record):
    weights: EpisodeWeights
    returns: Floats
    design: Design
    mean_weight: tuple[float, float]
    """With its standard error."""
    return_range: tuple[float, float] | None
    weight_bound: float
    """The most that a weight can be when it first passes all those seen."""
    lost: float
    """The share of the target's episodes that no bound on the weights accounts for."""
    is_fitted: bool = False
    """Whether the behaviour probabilities are a model's predictions, whose noise raises the mean weight."""
    is_one_step: bool = False

    @cached_property
    def mean_return(self) -> PointEstimate:
        return weighted_mean_of(self.weights, self.returns, self.design)

    @property
    def total(self) -> float:
        """Of the sampling weights."""
        return self.design.total(self.weights.episodes)

    @cached_property
    def seen_range(self) -> tuple[float, float]:
        returns = self.design.bulk.real(self.returns)
        return float(returns.min()), float(returns.max())

    @cached_property
    def bounds(self) -> tuple[float, float]:
        low, high = self.return_range or self.seen_range
        return min(low, self.seen_range[0]), max(high, self.seen_range[1])

    @cached_property
    def has_common_extremes(self) -> bool:
        """As clicks do. The range seen is then no tail that goes on."""
        return all(np.count_nonzero(self.design.bulk.real(self.returns) == end) >= COMMON for end in self.seen_range)

    @property
    def lacks_spread(self) -> bool:
        least, most = self.seen_range
        return self.return_range is None and most - least <= 1e-13 * abs(most)

    @cached_property
    def is_unbounded(self) -> bool:
        """The range of the returns seen is only a guess at that of the returns that are missing."""
        return self.lacks_spread or (self.return_range is None and departs_from_one(*self.mean_weight, 3)[0])

    def exposure(self, centre: float, *, may_fall_short: bool = False) -> Exposure:
        """Of an estimator that puts missing weight at the `centre`, and for which the mean weight `may_fall_short`."""
        below, above = max(centre - self.bounds[0], 0), max(self.bounds[1] - centre, 0)
        is_low, is_high = departs_from_one(*self.mean_weight, 3)
        is_in_doubt = self.lacks_spread or (is_low and not may_fall_short) or (is_high and not self.is_fitted)
        weight = math.inf if is_in_doubt else self.weight_bound / self.total
        exposure = Exposure(weight, below, above, self.lost * below, self.lost * above)
        is_tempered = self.is_fitted and self.is_one_step and self.return_range is None
        return self.tempered(exposure, self.returns - centre) if is_tempered else exposure

    def tempered(self, exposure: Exposure, residuals: Floats) -> Exposure:
        """Where its weight is one that has a single chance in the log. One more episode may have so rare a weight, with
        a residual like those of the heavy episodes, or else the most extreme residual; but hardly both."""
        if not (0 < exposure.weight < math.inf and self.weights.total):
            return exposure
        lighter = min(1 / self.weights.effective_sample_size / exposure.weight, 1)
        weights = self.design.bulk.for_products(self.weights.relative)
        typical = math.sqrt(np.average(residuals**2, weights=weights**2))
        below, above = (min(it, max(it * lighter, typical)) for it in (exposure.below, exposure.above))
        return exposure._replace(below=below, above=above)

    def weighted_distances(self, end: float, out: Floats | None = None) -> Floats:
        """Of the returns from one `end` of their range. Dividing by a mean weight over 1 keeps the weighted estimate
        inside an interval, and its ends apart."""
        higher, lower = (self.returns, end) if end <= self.bounds[0] else (end, self.returns)
        terms: Floats = np.subtract(higher, lower, out=out)
        if self.mean_weight[0] > 1:
            terms *= self.total / self.weights.total
            terms *= self.weights.relative
        else:
            terms *= self.weights.in_range
        return terms

    def plain_interval(
        self, method: Literal["likelihood", "betting"], level: float, other: Evidence | None = None
    ) -> Interval:
        """For the value, less that of any `other` policy on the same episodes.

        With d the distance of a return from one end of the range, W d cannot be negative, so its mean has a lower
        bound whatever the weights' tail: weight that the log lacks counts as being at that end.
        """
        if self.is_unbounded or (other is not None and other.is_unbounded):
            return Interval(-math.inf, math.inf)
        low, high = self.bounds
        buffer, means = np.empty(len(self.returns)), []
        for near, far in ((low, high), (high, low)):
            terms = self.weighted_distances(near, buffer)
            if other is not None:
                terms += other.weighted_distances(far)
            means.append(self._least_mean(terms, method, level))
        if other is None:
            return Interval(low + means[0], high - means[1])
        return Interval(means[0] - (high - low), (high - low) - means[1])

    def _least_mean(self, terms: Floats, method: Literal["likelihood", "betting"], level: float) -> float:
        bulk, total = self.design.bulk, self.total
        if method == "betting" or self.design.is_simple:
            by_unit = self.design.by_unit(terms)
            threshold = (1 - level) / 2 if method == "betting" else normal_quantile(level) ** 2
            return _native.lower_bound(by_unit, bulk, bulk.episodes(by_unit) / total, 0.0, method, threshold)
        mean = mean_of(terms, self.design)
        return max(mean.value - mean.margin(-1, mean.value * self.design.typical_weight / total, level), 0.0)


def _mean_weight(weights: EpisodeWeights, design: Design) -> tuple[float, float]:
    if design.is_simple:
        return weights.mean
    mean = mean_of(weights.in_range, design)
    return mean.value, float(np.nan_to_num(mean.standard_error, nan=0 if mean.units > 1 else np.inf))


def weight_differences(first: Evidence, second: Evidence) -> Floats:
    return np.abs(first.weights.in_range - second.weights.in_range)


@once
def evidence(sample: Sample) -> Evidence:
    terms, support, design = unclipped_terms(sample), sample[Support], design_of(sample)
    returns, (ratio, is_loose) = terms.whole_returns, largest_ratio(sample)
    bound = max(terms.heaviest, design.typical_weight) * ratio
    if is_loose and sample.horizon.longest == 1 and support.episodes >= SURELY_SEEN * ratio:
        # Each action has been offered often enough to show its ratio.
        bound = min(bound, terms.weights.greatest)
    has_bound = math.isfinite(ratio)
    if has_bound and support.heavy is not None:
        bound = min(bound, support.heavy.mean * support.largest_staying)
    is_estimated = support.is_estimated or support.is_fitted
    lost = min(support.unseen / support.episodes, 1) if has_bound and is_estimated else 0.0
    kind = support.is_fitted, support.steps == support.episodes
    mean_weight = _mean_weight(terms.weights, design)
    seen = Evidence(terms.weights, returns, design, mean_weight, sample.estimand.return_range, bound, lost, *kind)
    if has_bound and support.hides_gaps:
        seen = seen._replace(lost=max(lost, 1 - seen.mean_weight[0]))
    check_range(seen.return_range, *seen.seen_range)
    return seen


@once
def basis_of_weights(sample: Sample) -> Basis:
    """All of a `Basis` that does not depend on the estimate."""
    seen = evidence(sample)
    returns, (least, most), weights = seen.mean_return, seen.seen_range, seen.weights
    centre, size = (least + most) / 2 if math.isnan(returns.value) else returns.value, weights.effective_sample_size
    variance = math.nan if sample.known is None or sample.known.variance is None else float(sample.known.variance)
    typical_weight = seen.mean_weight[0] * seen.total / (size or 1)
    heaviest = seen.weight_bound if seen.design.weights is None else max(seen.weight_bound, weights.greatest)
    basis = Basis(
        returns.value,
        returns.standard_error,
        returns.degrees_of_freedom,
        size,
        centre - least,
        most - centre,
        *room(centre, seen.return_range, sample.known),
        is_bounded=seen.return_range is not None,
        mean_of_returns=centre,
        error_of_returns=returns.standard_error,
        model_error=math.sqrt(variance / weights.episodes),
        mean_weight=seen.mean_weight[0],
        mean_weight_error=seen.mean_weight[1],
        episodes_with_bounded_weights=weights.episodes * (heaviest <= NEAR_THE_BOUND * typical_weight),
        clusters=math.inf if seen.design.clusters is None else returns.units,
    )
    return sample[Support].with_gaps(basis)
