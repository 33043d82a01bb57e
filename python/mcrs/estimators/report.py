"""From a sample to what users get: an estimate or a distribution, with its interval, verdict and diagnostics."""

import math

import numpy as np

from mcrs.core.table import Table
from mcrs.estimators.estimator import Estimator, PointEstimate, evidence, mean_of, mean_return
from mcrs.estimators.importance import Weighted
from mcrs.estimators.intervals import Uncertainty, basis_of, basis_of_returns, likelihood_interval, weight_bound
from mcrs.estimators.sample import Sample
from mcrs.estimators.support import Support, assumptions, doubts
from mcrs.estimators.terms import EpisodeTerms
from mcrs.estimators.weights import LARGEST_KEPT
from mcrs.results.distribution import Distribution, Knots
from mcrs.results.estimate import Diagnostics, Estimate, Interval
from mcrs.results.verdict import IN_RANGE, Basis, Verdict, verdict

MAX_KNOTS = 200


def point_and_interval(
    sample: Sample, name: str, estimator: Estimator, uncertainty: Uncertainty
) -> tuple[PointEstimate, Interval | None]:
    point, method = estimator.estimate(sample), uncertainty.method
    if name in sample.resamples:
        point = point._replace(resamples=sample.resamples[name])
    return point, None if method is None else method.interval(point, sample, uncertainty.level)


def estimate(sample: Sample, name: str, estimator: Estimator, uncertainty: Uncertainty) -> Estimate:
    point, interval = point_and_interval(sample, name, estimator, uncertainty)
    reasons = []
    if uncertainty.method is not None:
        low, high = likelihood_interval(sample, uncertainty.level)
        if not low <= point.value <= high and not math.isnan(point.value):
            reasons.append(f"the estimate lies outside the interval that the weights support, {low:.4g} to {high:.4g}")
    reasons += estimator.reasons(sample, point)
    mantissas = sample[EpisodeTerms].mantissas
    if sample.query.clip is not None and not np.array_equal(mantissas, evidence(sample).weights.mantissas):
        reasons.append("clip has lowered some weights, and the standard error leaves out the bias of that")
    is_robust = uncertainty.method is not None and uncertainty.method.allows_for_weights
    basis = basis_of_returns(sample) if point is mean_return(sample) else basis_of(point, sample)
    found = _verdict(sample, basis, is_robust).adding(*reasons, undermine_interval=not is_robust)
    subject = "Value of the policy that made the log" if sample.query.policy is None else "Policy value"
    diagnostics = estimator.diagnosed(sample, _diagnostics(sample, point))
    details = uncertainty.level, f"{subject} ({name}, gamma = {sample.estimand.gamma:g})", sample.time_limit
    numbers = point.value, point.spread.standard_error, interval, len(mantissas), diagnostics
    return Estimate(*numbers, found.reasons, *details, assumptions(sample) + estimator.assumptions, doubts=found.doubts)


def improvement(sample: Sample, uncertainty: Uncertainty, candidates: int) -> Estimate:
    """wis minus the log's mean return. Bonferroni's correction makes the intervals hold for all the `candidates`."""
    new, old = Weighted().estimate(sample), mean_of(sample[EpisodeTerms].returns)
    differences = np.subtract(new.deviations * (new.unit / old.unit), old.deviations, out=old.deviations)
    gain, method = PointEstimate(new.value - old.value, differences, old.unit), uncertainty.method
    interval = None if method is None else method.improvement(gain, sample, 1 - (1 - uncertainty.level) / candidates)
    found = _verdict(sample, basis_of(gain, sample, paired=True))
    description = f"Improvement on the policy that made the log (wis, gamma = {sample.estimand.gamma:g})"
    numbers = gain.value, gain.spread.standard_error, interval, len(differences), _diagnostics(sample, gain)
    details = uncertainty.level, description, sample.time_limit
    return Estimate(*numbers, found.reasons, *details, assumptions(sample), doubts=found.doubts)


def _verdict(sample: Sample, basis: Basis, allows_for_weights: bool = True) -> Verdict:
    found = verdict(basis._replace(pareto_k=evidence(sample).weights.pareto_k), allows_for_weights=allows_for_weights)
    return found.adding(*doubts(sample, sample.horizon.is_finished_by_tail), undermine_interval=True)


def _diagnostics(sample: Sample, point: PointEstimate) -> Diagnostics:
    terms, weights = sample[EpisodeTerms], evidence(sample).weights
    influential = {terms.id_of(it): float(point.deviations[it] * point.unit) for it in point.spread.influential}
    largest = weights.largest[: -LARGEST_KEPT - 1 : -1] / (weights.total or 1)
    of_weights = weights.effective_sample_size, *weights.mean, weights.pareto_k
    return Diagnostics(*of_weights, point.spread.support, terms.by_step.effective_sample_size, influential, largest)


def distribution(sample: Sample, confidence_level: float) -> Distribution:
    """At x, the CDF is the `wis` value of [G ≤ x]."""
    if isinstance(sample.estimand.tail, Table) and sample.horizon.is_finished_by_tail:
        raise ValueError(
            "tail gives the mean of what follows a cut, which says nothing of its distribution. Ask for the return "
            "within a time_limit that all episodes reach"
        )
    seen, weights = evidence(sample), evidence(sample).weights
    returns, which = np.unique(seen.returns, return_inverse=True)
    masses = np.bincount(which, weights.relative)
    returns, masses = (returns[masses > 0], masses[masses > 0]) if weights.total else (returns[:1], np.full(1, np.nan))
    cumulative = masses.cumsum() / masses.cumsum()[-1]

    # The likelihood interval at some knots, with Bonferroni's correction. A CDF cannot fall, which fills in the rest.
    # The first knot is just under the least return: it bounds the mass of returns worse than any seen.
    count = min(MAX_KNOTS, 2 * math.isqrt(int(weights.effective_sample_size)) + 2)
    spaced = np.searchsorted(cumulative, np.linspace(0, 1, count)).clip(max=len(returns) - 1)
    chosen = returns if len(returns) <= count else np.unique(returns[spaced])
    knots = np.unique(np.concatenate([chosen, np.nextafter(chosen if len(returns) <= count else chosen[:1], -np.inf)]))
    level = 1 - (1 - confidence_level) / len(knots)
    indicators = (
        seen._replace(returns=(seen.returns <= knot).astype(float), return_range=(0.0, 1.0)) for knot in knots
    )
    low, high = np.array([it.interval("likelihood", level, weight_bound(sample)) for it in indicators]).clip(0, 1).T
    low, high = np.maximum.accumulate(low), np.minimum.accumulate(high[::-1])[::-1].copy()

    # The band rests on no range of returns. So the verdict is that of the CDF where it is least sure, at a half.
    size, half = weights.effective_sample_size, 0.5 if weights.total else math.nan
    basis = Basis(half, 0.5 / math.sqrt(size or 1), size - 1, size, room_below=0.5, room_above=0.5, is_bounded=True)
    basis = basis._replace(mean_weight=weights.mean[0], mean_weight_error=weights.mean[1])
    basis = sample[Support].with_gaps(basis)
    reasons = _verdict(sample, basis).reasons
    if basis.unsupported and not reasons:
        reasons = (f"some of the target's episodes go where the log cannot follow: {basis.gap}",)
    details = len(seen.returns), confidence_level, sample.estimand.return_range, sample.time_limit, reasons
    assumed = tuple(it for it in assumptions(sample) if it != IN_RANGE)
    return Distribution(returns, cumulative, Knots(knots, low, high), *details, assumed)
