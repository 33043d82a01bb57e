"""The one verdict on every result: whether a value and its standard error can be trusted, and its interval.

A `Basis` holds floats for one estimate, or arrays for a table. The checks use only operators, which suit both.
"""

import functools
import math
from collections.abc import Callable, Iterator
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from mcrs.core.types import Floats
from mcrs.engine.moments import ModelSpread

type Numbers = Any
"""A float or a flag, or an array of them."""

MIN_EFFECTIVE_SAMPLE_SIZE = 100
AMPLE_SAMPLE_SIZE = 1000
MIN_FOR_A_RANGE_SEEN = 30  # effective episodes
MIN_WITH_BOUNDED_WEIGHTS = 30  # the same, out of at least MIN_EFFECTIVE_SAMPLE_SIZE episodes
MIN_CLUSTERS, MIN_CLUSTERS_FOR_AN_INTERVAL = 30, 10
MIN_EFFECTIVE_CLUSTERS = 8
MIN_VARIANCE_SUPPORT = 10
MAX_PARETO_K, FINITE_VARIANCE_K = 0.7, 0.5
MAX_PULL = 0.35  # standard errors, by which one episode moves the value
MAX_UNSEEN_PULL = 0.75  # the same, for one more episode that is as extreme as is known to be possible
MAX_GAP_PULL = 0.5  # the same, for the episodes that the log cannot have
MIN_SPREAD_SEEN = 0.8  # of the standard error that a model gives
ROUNDING = 1e-6  # of a mean weight, from probabilities in single precision

INDEPENDENT = "that episodes are independent"
INDEPENDENT_CLUSTERS = "that clusters are independent"
ENDED = "that episodes not flagged as cut ran to their end"
IN_RANGE = "that no return lies far outside those seen"
TRUE_PROBABILITIES = "that the behaviour probabilities are those with which the actions were really chosen"
ESTIMATED_BEHAVIOR = (
    "that the state holds all that the logged actions depended on, as the behaviour policy is estimated"
)
FITTED_BEHAVIOR = "that the estimated behaviour model saw all that the logged actions depended on, and fits it"
LIKE_LOGGERS = "that all the loggers met the same kind of episodes"
TRUE_TAIL = "that tail gives the true value of what follows each cut, under any policy judged"
MARKOV = "that the state holds all that the future depends on"


def departs_from_one(mean_weight: Numbers, error: Numbers, standard_errors: float) -> tuple[Numbers, Numbers]:
    """Whether the mean weight is that far under 1, and whether it is that far over."""
    margin = standard_errors * error + ROUNDING
    return mean_weight < 1 - margin, (mean_weight > 1 + margin) | (mean_weight == math.inf)


class Basis(NamedTuple):
    """What an estimate rests on."""

    value: Numbers
    standard_error: Numbers
    """NaN where there is no spread, and 0 where the value is known to be exact."""
    degrees_of_freedom: Numbers
    effective_sample_size: Numbers
    below: Numbers = 0.0
    above: Numbers = 0.0
    """How far the returns seen reach from the value."""
    room_below: Numbers = 0.0
    room_above: Numbers = 0.0
    """How far a declared range, or a model, says that they can reach."""
    is_bounded: bool = False
    """Whether that is by a declared range."""
    pull_down: Numbers = 0.0
    pull_up: Numbers = 0.0
    """How far the one most extreme episode moves the value, in standard errors."""
    variance_support: Numbers = math.inf
    mean_of_returns: Numbers = math.nan
    error_of_returns: Numbers = 1.0
    """The weighted mean of the returns, and its standard error."""
    model_error: Numbers = math.nan
    """The least that a model says it should be."""
    mean_weight: Numbers = 1.0
    mean_weight_error: Numbers = 0.0
    pareto_k: Numbers = -math.inf
    unsupported: Numbers = 0.0
    """The share of the target's episodes with an action that the behaviour policy never takes."""
    unseen: Numbers = 0.0
    """The same, for actions that an estimated behaviour policy has too few steps to show."""
    gap: str = ""
    """An example of either."""
    is_clipped: bool = False
    """Whether the weights are, so that they fall short of 1 though no episode is missing."""
    episodes_with_bounded_weights: int = 0
    """All of them, if no weight can be far above the typical one. Such weights hold no surprises."""
    has_weights_of_episodes: bool = True
    """Or else of steps."""
    clusters: Numbers = math.inf
    counts_clusters: bool = False
    """Whether the effective sample size does, as in a table."""

    @property
    def has_bounded_weights(self) -> bool:
        return self.episodes_with_bounded_weights >= MIN_EFFECTIVE_SAMPLE_SIZE

    def without_weights(self) -> Basis:
        return self._replace(mean_weight=1.0, mean_weight_error=0.0, unsupported=0.0, unseen=0.0)

    def weight_departs(self, standard_errors: float) -> tuple[Numbers, Numbers]:
        return departs_from_one(self.mean_weight, self.mean_weight_error, standard_errors)

    @property
    def lacks_returns(self) -> Numbers:
        """Whether episodes are missing whose returns could be anything."""
        lacks_weight = self.weight_departs(3)[0] & (not self.is_clipped)
        return (lacks_weight | (self.unsupported > 0)) & (not self.is_bounded)

    @property
    def has_ample_weight(self) -> Numbers:
        """Whether the weights have shown enough of themselves for the central limit theorem to hold."""
        is_low, is_high = self.weight_departs(3)
        is_large = self.effective_sample_size >= AMPLE_SAMPLE_SIZE
        return is_large & np.logical_not(is_low | is_high | self.is_clipped)

    @property
    def has_heavy_tail(self) -> Numbers:
        """In a small sample every episode pulls hard, so the episode must also stand out."""

        def is_hard(pull: Numbers) -> Numbers:
            return (pull >= MAX_PULL) & (pull * pull * self.effective_sample_size >= MAX_PULL**2 * 100)

        return is_hard(self.pull_down) | is_hard(self.pull_up)

    @property
    def lacks_spread(self) -> Numbers:
        return self.error_of_returns < MIN_SPREAD_SEEN * self.model_error

    @property
    def leaves_room(self) -> Numbers:
        """Whether one return that is possible, but unseen, would move the value far. A model's variance says more."""
        limit = MAX_UNSEEN_PULL * self.standard_error * self.effective_sample_size
        return ((self.room_below > limit) | (self.room_above > limit)) & _is_nan(self.model_error)


class Check(NamedTuple):
    fails: Numbers
    reason: Callable[[], str]
    undermines_interval: Numbers = False


class Verdict(NamedTuple):
    reasons: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()
    """Those of the reasons that undermine the interval too."""

    def adding(self, *reasons: str, undermine_interval: bool = False) -> Verdict:
        return self.merge(Verdict(reasons, reasons if undermine_interval else ())) if reasons else self

    def merge(self, other: Verdict) -> Verdict:
        return Verdict(*(tuple(dict.fromkeys(own + more)) for own, more in zip(self, other, strict=True)))


def verdict(basis: Basis, *, allows_for_weights: bool = True) -> Verdict:
    """For one estimate, whose interval may or may not widen where weight is missing."""
    if basis.standard_error == 0:
        return Verdict()
    failed = [it for it in (*_spread_checks(basis), *_weight_checks(basis, not allows_for_weights)) if it.fails]
    return Verdict(tuple(it.reason() for it in failed), tuple(it.reason() for it in failed if it.undermines_interval))


@np.errstate(invalid="ignore", over="ignore")
def table_verdict(basis: Basis) -> tuple[Numbers, Numbers]:
    """Which entries are reliable, and which have an interval that holds."""
    fails = is_undermined = np.zeros(np.shape(basis.value), bool)
    for check in (*_spread_checks(basis), *_weight_checks(basis, False)):
        fails = fails | check.fails
        is_undermined = is_undermined | (check.fails & check.undermines_interval)
    is_exact = basis.standard_error == 0
    return is_exact | ~fails, is_exact | ~is_undermined


def percent(share: float) -> str:
    return f"{100 * share:.2g}%" if share < 0.995 else "100%"


def _is_nan(numbers: Numbers) -> Numbers:
    return numbers != numbers


def _spread_checks(it: Basis) -> Iterator[Check]:
    has_value, size = it.value == it.value, it.effective_sample_size
    rests_on_sample = _is_nan(it.model_error) & (not it.is_bounded)
    no_weight = "this cannot tell: no episode that the policy could have had keeps any weight"
    yield Check(_is_nan(it.value), lambda: no_weight)
    no_spread = "the returns show no spread, which is no proof that they have none (return_range bounds the interval)"
    yield Check(has_value & (_is_nan(it.standard_error) | _is_nan(it.error_of_returns)), lambda: no_spread)
    yield Check(
        has_value & (it.clusters < MIN_CLUSTERS),
        lambda: f"this rests on {it.clusters:.3g} clusters, under {MIN_CLUSTERS}",
        it.clusters < MIN_CLUSTERS_FOR_AN_INTERVAL,
    )
    yield Check(
        (it.clusters >= MIN_CLUSTERS) & (it.clusters < math.inf) & (it.degrees_of_freedom < MIN_EFFECTIVE_CLUSTERS - 1),
        lambda: f"about {it.degrees_of_freedom + 1:.0f} large clusters make up the variance",
    )
    least_size = MIN_WITH_BOUNDED_WEIGHTS if it.has_bounded_weights else MIN_EFFECTIVE_SAMPLE_SIZE
    yield Check(
        has_value & (size < least_size) & (not it.counts_clusters),
        lambda: f"the effective sample size is {size:.3g}, under {least_size}",
        rests_on_sample & (size < MIN_FOR_A_RANGE_SEEN),
    )
    least_support = MIN_VARIANCE_SUPPORT * (min(size / MIN_EFFECTIVE_SAMPLE_SIZE, 1) if it.has_bounded_weights else 1)
    rests_on_few = (it.standard_error > 0) & (it.variance_support < least_support)
    yield Check(rests_on_few, lambda: f"the variance rests on about {it.variance_support:.0f} of the episodes")
    yield Check(
        it.has_heavy_tail,
        lambda: (
            f"one episode moves the value by {min(max(it.pull_down, it.pull_up), 1):.2f} standard errors: the returns "
            "are heavy-tailed, or their extremes are rare"
        ),
        rests_on_sample,
    )
    yield Check(
        it.lacks_spread,
        lambda: (
            f"the model has rare outcomes that these episodes lack: its standard error is {it.model_error:.2g}, "
            f"and theirs {it.error_of_returns:.2g}"
        ),
    )
    yield Check(
        it.leaves_room,
        lambda: (
            f"{'return_range' if it.is_bounded else 'the model'} allows returns "
            f"{max(it.room_below, it.room_above):.3g} from the value, and so few episodes cannot rule out rare ones"
        ),
    )


def _weight_checks(it: Basis, undermine: bool) -> Iterator[Check]:
    def mean_weight(finding: str) -> Callable[[], str]:
        return lambda: f"the mean weight is {it.mean_weight:.3g} ± {it.mean_weight_error:.2g}, {finding}"

    # Only unbounded weights of whole episodes make a slight shortfall a sign of heavy ones that are missing.
    suspicious = 2 if it.has_weights_of_episodes and not it.has_bounded_weights else 3
    (is_low, is_high), is_impossible = it.weight_departs(suspicious), it.weight_departs(3)[1]
    is_far_above = is_impossible | (it.mean_weight > 3)
    yield Check(is_low, mean_weight("not 1: the log lacks episodes that the target policy would have"), undermine)
    yield Check(is_far_above, mean_weight("far above 1: the behaviour probabilities may be wrong"), is_impossible)
    yield Check(is_high > is_far_above, mean_weight("more than two standard errors above 1"), undermine)
    yield Check(
        it.pareto_k >= MAX_PARETO_K,
        lambda: f"the weights have a heavy tail (Pareto k is {it.pareto_k:.2f}, not under {MAX_PARETO_K})",
        undermine,
    )
    may_lack_heaviest = (it.pareto_k >= FINITE_VARIANCE_K) & it.weight_departs(1)[0]
    finding = f"and the weights' tail is heavy (Pareto k is {it.pareto_k:.2f}): the heaviest may be missing"
    yield Check(may_lack_heaviest > is_low, mean_weight(finding), undermine)
    lost = it.unsupported + it.unseen
    below, above = (it.room_below, it.room_above) if it.is_bounded else (it.below, it.above)
    limit = MAX_GAP_PULL * it.standard_error
    matters = (lost * below > limit) | (lost * above > limit) | ((it.unsupported > 0) & (not it.is_bounded))
    yield Check(
        matters,
        lambda: f"{percent(min(lost, 1))} of the target's episodes go where the log cannot follow: {it.gap}",
        undermine,
    )
    unbounded = "the returns of the missing episodes could be anything: declare return_range to bound the interval"
    yield Check(it.lacks_returns, lambda: unbounded, undermine)


@functools.lru_cache(16)
def normal_quantile(level: float) -> float:
    """The half-width of an interval in standard errors."""
    return -NormalDist().inv_cdf((1 - level) / 2)


def t_quantile(level: float, degrees_of_freedom: Numbers) -> Floats:
    """The half-width of an interval in standard errors: NaN with under one degree of freedom."""
    from scipy.special import stdtrit

    if np.ndim(degrees_of_freedom) == 0:
        whole = np.floor(degrees_of_freedom + 1e-9)
        return np.asarray(stdtrit(whole, (1 + level) / 2) if whole >= 1 else np.nan)
    # Quantiles are slow, and a large table has few distinct degrees once they are rounded down.
    distinct, which = np.unique(np.floor(np.asarray(degrees_of_freedom) + 1e-9), return_inverse=True)
    quantiles = np.where(distinct >= 1, stdtrit(np.maximum(distinct, 1), (1 + level) / 2), np.nan)[which]
    return np.reshape(quantiles, np.shape(degrees_of_freedom))


@np.errstate(all="ignore")
def t_margins(it: Basis, level: float) -> tuple[Numbers, Numbers]:
    """How far Student's interval reaches below and above the value, widened for what the episodes may lack.

    docs/methods.md has the formula. With the defaults of `Basis`, it is the plain t interval.
    """
    t = t_quantile(level, it.degrees_of_freedom)
    is_modelled = np.isfinite(it.model_error)
    raised = it.standard_error * np.fmax(1, np.divide(it.model_error, it.error_of_returns))
    error = np.where(it.lacks_spread, np.fmax(it.standard_error, it.model_error), raised)
    has_spread = np.isfinite(it.standard_error * t)
    unseen_share = -np.expm1(np.log((1 - level) / 2) / np.maximum(it.effective_sample_size, 1e-9))
    lost = np.maximum(1 - it.mean_weight - ROUNDING, it.unsupported + it.unseen).clip(0, 1)
    may_be_lost = np.fmin(np.where(has_spread, t, 2) * it.mean_weight_error / np.maximum(it.mean_weight, 1), 1)
    is_unbounded = it.lacks_returns | (~has_spread & (not it.is_bounded))

    def margin(seen: Numbers, room: Numbers, skew: Numbers) -> Numbers:
        lean = np.where(is_modelled | it.is_bounded, 0, 3 * (t * np.minimum(np.fmax(skew, 0), 1)) ** 2)
        sampled = np.where(has_spread, error * (lean + np.hypot(lean, t)), 0)
        rare = np.where(is_modelled & has_spread, 0, unseen_share * room)
        reach = room if it.is_bounded else seen
        total = np.hypot(np.hypot(sampled, rare), may_be_lost * reach) + lost * reach
        return np.where(it.standard_error == 0, 0, np.where(is_unbounded, np.inf, total))

    skew = it.pull_up - it.pull_down
    return margin(it.below, it.room_below, -skew), margin(it.above, it.room_above, skew)


@np.errstate(invalid="ignore")
def t_interval(it: Basis, level: float, return_range: tuple[float, float] | None) -> tuple[Numbers, Numbers]:
    below, above = t_margins(it, level)
    least, most = return_range or (-math.inf, math.inf)
    return (it.value - below).clip(least, most), (it.value + above).clip(least, most)


def room(value: Numbers, bounds: tuple[float, float] | None, model: ModelSpread | None) -> tuple[Numbers, Numbers]:
    """How far below and above `value` unseen returns can lie."""
    if bounds is not None:
        return abs(value - bounds[0]), abs(bounds[1] - value)
    return (0.0, 0.0) if model is None else (model.reward_span, model.reward_span)


def check_range(return_range: tuple[float, float] | None, least: float, most: float) -> None:
    """The slack allows for a tail that discounting has made negligible."""
    if return_range is not None:
        low, high = return_range
        if max(low - least, most - high) > 1e-8 * (high - low) + 1e-15 * abs(high):
            raise ValueError(f"return_range is {return_range}, but the returns run from {least:.6g} to {most:.6g}")
