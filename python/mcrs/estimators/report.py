"""From a sample to what users get: an estimate, with its interval, its verdict and its diagnostics."""

import math

import numpy as np

from mcrs.estimators.estimator import Estimator, PointEstimate, evidence, mean_of, mean_return
from mcrs.estimators.importance import Weighted
from mcrs.estimators.intervals import Uncertainty, basis_of, basis_of_returns, likelihood_interval
from mcrs.estimators.sample import Sample
from mcrs.estimators.support import assumptions, doubts
from mcrs.estimators.terms import EpisodeTerms
from mcrs.estimators.weights import LARGEST_KEPT
from mcrs.results.estimate import Diagnostics, Estimate, Interval
from mcrs.results.verdict import Basis, Verdict, verdict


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
    found = verdict_on(sample, basis, is_robust).adding(*reasons, undermine_interval=not is_robust)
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
    found = verdict_on(sample, basis_of(gain, sample, paired=True))
    description = f"Improvement on the policy that made the log (wis, gamma = {sample.estimand.gamma:g})"
    numbers = gain.value, gain.spread.standard_error, interval, len(differences), _diagnostics(sample, gain)
    details = uncertainty.level, description, sample.time_limit
    return Estimate(*numbers, found.reasons, *details, assumptions(sample), doubts=found.doubts)


def verdict_on(sample: Sample, basis: Basis, allows_for_weights: bool = True) -> Verdict:
    found = verdict(basis._replace(pareto_k=evidence(sample).weights.pareto_k), allows_for_weights=allows_for_weights)
    return found.adding(*doubts(sample, sample.horizon.is_finished_by_tail), undermine_interval=True)


def _diagnostics(sample: Sample, point: PointEstimate) -> Diagnostics:
    terms, weights = sample[EpisodeTerms], evidence(sample).weights
    influential = {terms.id_of(it): float(point.deviations[it] * point.unit) for it in point.spread.influential}
    largest = weights.largest[: -LARGEST_KEPT - 1 : -1] / (weights.total or 1)
    of_weights = weights.effective_sample_size, *weights.mean, weights.pareto_k
    return Diagnostics(*of_weights, point.spread.support, terms.by_step.effective_sample_size, influential, largest)
