"""The interval methods, and what they go by: a `Basis`, or resamples of whole episodes."""

import abc
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from mcrs import _native
from mcrs.core.arguments import MAX_SIZE
from mcrs.core.types import Floats
from mcrs.engine.records import Host, Records, ResamplingSpec
from mcrs.engine.run import Run
from mcrs.estimators.estimator import Estimator, PointEstimate, evidence, mean_return
from mcrs.estimators.sample import Part, Sample, once
from mcrs.estimators.support import Support, largest_ratio
from mcrs.estimators.terms import EpisodeTerms, unclipped_terms
from mcrs.results.estimate import Interval
from mcrs.results.verdict import Basis, room, t_interval, t_margins


class IntervalMethod(abc.ABC):
    needs_return_range = needs_resamples = False
    needs_episodes = True
    """Without them, it can go by a simulation's moments."""
    allows_for_weights = False
    """Whether it widens where weight is missing or heavy-tailed."""

    @abc.abstractmethod
    def interval(self, point: PointEstimate, sample: Sample, level: float) -> Interval | None: ...

    def improvement(self, gain: PointEstimate, sample: Sample, level: float) -> Interval:
        """For the `gain` over the policy that made the log."""
        paired = evidence(sample).interval("likelihood", level, weight_bound(sample), paired=True)
        return _widened(paired, basis_of(gain, sample, paired=True), level)


class Uncertainty(NamedTuple):
    method: IntervalMethod | None
    level: float
    n_resamples: int
    is_automatic: bool


class Likelihood(IntervalMethod):
    """Empirical likelihood bounds from the weighted returns, whatever the estimator."""

    allows_for_weights = True

    def interval(self, point: PointEstimate, sample: Sample, level: float) -> Interval:
        return likelihood_interval(sample, level)


class Betting(IntervalMethod):
    """The same by betting, which holds at every sample size."""

    allows_for_weights = needs_return_range = True

    def interval(self, point: PointEstimate, sample: Sample, level: float) -> Interval:
        return evidence(sample).interval("betting", level, weight_bound(sample))

    def improvement(self, gain: PointEstimate, sample: Sample, level: float) -> Interval:
        return evidence(sample).interval("betting", level, weight_bound(sample), paired=True)


class Student(IntervalMethod):
    """As the textbooks have it, unless a range or a model says what the sample lacks."""

    needs_episodes = False

    def interval(self, point: PointEstimate, sample: Sample, level: float) -> Interval:
        basis = _without_weights(basis_of(point, sample))._replace(pull_down=0.0, pull_up=0.0)
        return Interval(*map(float, t_interval(basis, level, sample.estimand.return_range)))


class Bootstrap(IntervalMethod):
    """By percentiles. A resample with no weight has no estimate, so it counts as extreme on both sides."""

    needs_resamples = True

    def interval(self, point: PointEstimate, sample: Sample, level: float) -> Interval | None:
        basis, student = basis_of(point, sample), Student().interval(point, sample, level)
        if math.isnan(basis.standard_error):
            return student
        if (estimates := point.resamples) is None or not len(estimates):
            return None
        with np.errstate(all="ignore"):
            ends = [
                np.quantile(np.where(np.isnan(estimates), side * np.inf, estimates), (1 + side * level) / 2)
                for side in (-1, 1)
            ]
        interval = Interval(*np.where(np.isnan(ends), [-np.inf, np.inf], ends).tolist())
        if basis.leaves_room or basis.lacks_spread:
            interval = _hull(interval, student)
        return Interval(*np.clip(interval, *(sample.estimand.return_range or (-math.inf, math.inf))).tolist())


@once
def likelihood_interval(sample: Sample, level: float) -> Interval:
    interval = evidence(sample).interval("likelihood", level, weight_bound(sample))
    if math.isfinite(interval.low) and sample.estimand.return_range is None:
        return _widened(interval, basis_of_returns(sample), level)
    return interval


@once
def basis_of_returns(sample: Sample) -> Basis:
    return basis_of(mean_return(sample), sample)


def weight_bound(sample: Sample) -> float:
    return unclipped_terms(sample).totals.heaviest * largest_ratio(sample)


def basis_of(point: PointEstimate, sample: Sample, *, paired: bool = False) -> Basis:
    """If `paired`, of a difference from the log's own value, in which a return counts by its weight less 1."""
    seen, returns, own = evidence(sample), mean_return(sample), point.spread
    episodes, size, (least, most) = len(seen.returns), seen.weights.effective_sample_size, seen.seen_range
    centre = (least + most) / 2 if math.isnan(returns.value) else returns.value
    scale = min(math.sqrt(max(episodes / size - 1, 0)), 1) if paired and size else 1
    room_below, room_above = room(centre, seen.return_range, sample.known)

    # Its weight is chance, so an influential episode counts as it would with a typical one.
    pulls = [0.0, 0.0]
    if own.standard_error > 0 and size:
        for episode in own.influential:
            if influence := float(point.deviations[episode]):
                typical = scale * abs(float(seen.returns[episode]) - centre) / size
                pulls[influence > 0] = max(pulls[influence > 0], typical / own.standard_error)
    variance = math.nan if sample.known is None or sample.known.variance is None else float(sample.known.variance)
    basis = Basis(
        point.value,
        own.standard_error,
        episodes - 1,
        size,
        scale * (centre - least),
        scale * (most - centre),
        scale * room_below,
        scale * room_above,
        is_bounded=seen.return_range is not None,
        pull_down=pulls[0],
        pull_up=pulls[1],
        variance_support=own.support,
        error_of_returns=returns.spread.standard_error,
        model_error=math.sqrt(variance / episodes),
        mean_weight=seen.weights.mean[0],
        mean_weight_error=seen.weights.mean[1],
    )
    return sample[Support].with_gaps(basis)


def _without_weights(basis: Basis) -> Basis:
    return basis._replace(mean_weight=1.0, mean_weight_error=0.0, unsupported=0.0, unseen=0.0)


def _hull(first: Interval, second: Interval) -> Interval:
    return Interval(float(np.fmin(first.low, second.low)), float(np.fmax(first.high, second.high)))


def _widened(interval: Interval, basis: Basis, level: float) -> Interval:
    """A bound that rests on the range seen, with room for the returns that are known or likely to lie beyond it."""
    if basis.is_bounded:
        return interval
    if basis.lacks_returns:
        return Interval(-math.inf, math.inf)
    if not (basis.has_heavy_tail or basis.lacks_spread or basis.leaves_room):
        return interval
    below, above = t_margins(_without_weights(basis), level)
    return _hull(interval, Interval(basis.value - below, basis.value + above))


def resampled_estimates(
    estimator: Estimator, sample: Sample, parts: Iterable[Part], n_resamples: int, seed: int, run: Run
) -> Floats:
    """Means and ratios are recomputed in each resample. Any other estimator resamples its linear approximation."""
    terms, plan = sample[EpisodeTerms], (n_resamples, seed, run)
    if (signal := estimator.normalised_signal) is not None:
        records = (Records(**terms.totals.records(part.spec, signal)) for part in parts)
        sums = _sums(records, list(map(len, terms.ids)), terms.totals.record_width, *plan)
        return terms.totals.resampled_estimates(sums.ravel(), len(terms.returns))
    point = estimator.estimate(sample)
    if point.weights is None:
        return point.value + _sums([Records(point.influence)], [len(terms.returns)], 1, *plan).ravel()
    numbers = np.column_stack([point.influence, point.weights / (point.weights.sum() or 1)])
    influences, weights = _sums([Records(numbers.ravel())], [len(numbers)], 2, *plan).T
    with np.errstate(all="ignore"):
        return np.asarray(point.value + influences / weights)


def _sums(parts: Iterable[Records], sizes: Sequence[int], width: int, n_resamples: int, seed: int, run: Run) -> Floats:
    """Of the episodes' records, over each resample that is finished before any Ctrl-C."""
    if n_resamples * width > MAX_SIZE // 4:
        raise ValueError(
            f"{n_resamples:,} resamples of {width:,} sums each are too many: the limit is {MAX_SIZE // 4:,} sums"
        )
    sums, done = np.zeros((n_resamples, width)), np.zeros((len(sizes), 1), np.uint64)
    draws = np.random.default_rng(seed).multinomial(sum(sizes), np.array(sizes) / sum(sizes), n_resamples)
    run.total, run.unit, run.offset = n_resamples, "resamples", 0
    with run.until_interrupted():
        for place, records in enumerate(parts):
            run.advance(0)
            spec = ResamplingSpec(draws[:, place].copy(), (seed + place) % 2**64, run.threads, Host(run.advance))
            _native.resample(records, spec, sums.ravel(), done[place])
    return sums[: int(done.min())]
