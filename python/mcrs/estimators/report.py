"""From a sample to what users get: an estimate, with its interval, its verdict and its diagnostics."""

import math

import numpy as np

from mcrs.estimators.estimator import Estimator, PointEstimate, evidence, mean_of
from mcrs.estimators.importance import Weighted
from mcrs.estimators.intervals import Uncertainty, basis_of, likelihood_interval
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
    (point, interval), reasons = point_and_interval(sample, name, estimator, uncertainty), []
    if uncertainty.method is not None:
        low, high = likelihood_interval(sample, uncertainty.level)
        if not low <= point.value <= high and not math.isnan(point.value):
            reasons.append(f"the estimate lies outside the interval that the weights support, {low:.4g} to {high:.4g}")
    reasons += estimator.reasons(sample, point)
    mantissas = sample[EpisodeTerms].mantissas
    if sample.query.clip is not None and not np.array_equal(mantissas, evidence(sample).weights.mantissas):
        reasons.append("clip has lowered some weights, and the standard error leaves out the bias of that")
    is_robust = uncertainty.method is not None and uncertainty.method.allows_for_weights
    found = verdict_on(sample, basis_of(point, sample), is_robust).adding(*reasons, undermine_interval=not is_robust)
    subject = "Value of the policy that made the log" if sample.query.policy is None else "Policy value"
    description = f"{subject} ({name}, gamma = {sample.estimand.gamma:g})"
    return _estimate(sample, estimator, point, interval, found, uncertainty.level, description)


def improvement(sample: Sample, uncertainty: Uncertainty, candidates: int) -> Estimate:
    """wis minus the log's mean return. Bonferroni's correction makes the intervals hold for all the `candidates`."""
    new, old = Weighted().estimate(sample), mean_of(sample[EpisodeTerms].returns)
    differences = np.subtract(new.deviations * (new.unit / old.unit), old.deviations, out=old.deviations)
    gain, method = PointEstimate(new.value - old.value, differences, old.unit), uncertainty.method
    interval = None if method is None else method.improvement(gain, sample, 1 - (1 - uncertainty.level) / candidates)
    found = verdict_on(sample, basis_of(gain, sample, paired=True))
    description = f"Improvement on the policy that made the log (wis, gamma = {sample.estimand.gamma:g})"
    return _estimate(sample, Weighted(), gain, interval, found, uncertainty.level, description)


def verdict_on(sample: Sample, basis: Basis, allows_for_weights: bool = True) -> Verdict:
    found = verdict(basis._replace(pareto_k=evidence(sample).weights.pareto_k), allows_for_weights=allows_for_weights)
    return found.adding(*doubts(sample, sample.horizon.is_finished_by_tail), undermine_interval=True)


def _estimate(
    sample: Sample,
    estimator: Estimator,
    point: PointEstimate,
    interval: Interval | None,
    found: Verdict,
    level: float,
    title: str,
) -> Estimate:
    terms, weights = sample[EpisodeTerms], evidence(sample).weights
    diagnostics = Diagnostics(
        weights.effective_sample_size,
        *weights.mean,
        weights.pareto_k,
        point.spread.support,
        terms.by_step.effective_sample_size,
        {terms.id_of(it): float(point.deviations[it] * point.unit) for it in point.spread.influential},
        weights.largest[: -LARGEST_KEPT - 1 : -1] / (weights.total or 1),
    )
    return Estimate(
        point.value,
        point.spread.standard_error,
        interval,
        len(terms.returns),
        estimator.diagnosed(sample, diagnostics),
        found.reasons,
        level,
        title,
        sample.time_limit,
        assumptions(sample) + estimator.assumptions,
        doubts=found.doubts,
    )
