"""From a sample to what users get: an estimate, with its interval, verdict and diagnostics."""

import math
from dataclasses import replace

import numpy as np

from mcrs.estimators.evidence import evidence
from mcrs.estimators.intervals import Likelihood, Uncertainty
from mcrs.estimators.likelihood import hull, likelihood_interval
from mcrs.estimators.point import PointEstimate
from mcrs.estimators.quantity import Quantity
from mcrs.estimators.sample import Sample
from mcrs.estimators.support import Support, assumptions, doubts
from mcrs.estimators.terms import EpisodeTerms, Sampling
from mcrs.estimators.weights import LARGEST_KEPT
from mcrs.results.estimate import Diagnostics, Estimate, Interval
from mcrs.results.verdict import Basis, Verdict, normal_quantile, verdict

MAX_WIDENING = 2.5


def estimate(quantity: Quantity, subject: str, uncertainty: Uncertainty, own_level: float | None = None) -> Estimate:
    """An interval that must hold together with others has its `own_level`."""
    point, method, level = quantity.point, uncertainty.method, own_level or uncertainty.level_in_a_group
    interval = None if method is None else method.interval(quantity, level)
    if interval is not None and quantity.against is not None and quantity.rounding:
        interval = hull(interval, Interval(point.value - quantity.rounding, point.value + quantity.rounding))
    is_robust = method is not None and method.allows_for_weights
    found, remarks, assumed = Verdict(), list[str](), list[str]()
    for sample, basis, own in zip(quantity.judged, quantity.bases, quantity.points, strict=False):
        estimator = quantity.estimator_of(sample)
        found = found.merge(judged(sample, basis, is_robust, is_doubly_robust=estimator.takes_q))
        found = found.adding(*estimator.reasons(sample, own), undermine_interval=not is_robust)
        remarks += estimator.remarks(sample, point)
        assumed += assumptions(sample) + estimator.assumptions
    if method is not None and interval is not None:
        supported = interval if isinstance(method, Likelihood) else likelihood_interval(quantity, level)
        found = found.adding(*_conflicts(quantity, supported, level, found), undermine_interval=not is_robust)
        remarks += method.remarks(quantity, interval, level)
    if any(map(_is_clipped, quantity.judged)):
        clipped = "clip has lowered some weights, and the standard error leaves out the bias of that"
        found = found.adding(clipped, undermine_interval=not is_robust)

    scarcest, _ = min(zip(quantity.judged, quantity.bases, strict=True), key=lambda it: it[1].effective_sample_size)
    sample = quantity.sample if scarcest is quantity.sample.logged else scarcest
    return Estimate(
        point.value,
        point.standard_error,
        interval,
        point.episodes,
        quantity.estimator_of(sample).diagnosed(sample, _diagnostics(sample, point)),
        found.reasons,
        uncertainty.level,
        f"{subject} ({quantity.name}, gamma = {sample.estimand.gamma:g})",
        sample.time_limit,
        tuple(dict.fromkeys(assumed)),
        doubts=found.doubts,
        remarks=tuple(dict.fromkeys(remarks)),
    )


def _conflicts(quantity: Quantity, supported: Interval, level: float, so_far: Verdict) -> list[str]:
    """Of the value and its standard error with the interval that the weights support."""
    point, (low, high), seen = quantity.point, supported, evidence(quantity.sample)
    if not low <= point.value <= high and not math.isnan(point.value):
        return [f"the estimate lies outside the interval that the weights support, {low:.4g} to {high:.4g}"]
    if so_far.reasons or all(it.has_bounded_weights or not it.has_weights_of_episodes for it in quantity.bases):
        return []
    if all(evidence(it).weights.has_light_tail for it in quantity.judged):
        return []
    # A declared range widens the interval in proportion, and has a check of its own.
    normal = 2 * normal_quantile(level) * point.standard_error
    if not (high - low) * np.ptp(seen.seen_range) > MAX_WIDENING * normal * np.ptp(seen.bounds) > 0:
        return []
    return [
        f"heavy episodes that the log may lack make the interval {(high - low) / normal:.2g} times as wide as the "
        "standard error suggests"
    ]


def _is_clipped(sample: Sample) -> bool:
    if sample.query.clip is None:
        return False
    return not np.array_equal(sample[EpisodeTerms].mantissas, evidence(sample).weights.mantissas)


def judged(sample: Sample, basis: Basis, allows_for_weights: bool = True, *, is_doubly_robust: bool = False) -> Verdict:
    if basis.has_weights_of_episodes and not basis.has_bounded_weights:
        basis = basis._replace(pareto_k=evidence(sample).weights.pareto_k)
    found = verdict(basis, allows_for_weights=allows_for_weights)
    if (support := sample[Support]).is_fitted and support.gap and not any(support.gap in it for it in found.reasons):
        found = found.adding(support.gap)
    return found.adding(*doubts(sample, sample.horizon.is_finished_by_tail, is_doubly_robust), undermine_interval=True)


def _diagnostics(sample: Sample, point: PointEstimate) -> Diagnostics:
    terms, sampling, weights = sample[EpisodeTerms], sample[Sampling], evidence(sample).weights
    influential = {sampling.id_of(it): float(point.deviations[it] * point.unit) for it in point.spread.influential}
    largest = weights.largest[: -LARGEST_KEPT - 1 : -1] / (weights.total or 1)
    of_weights = weights.effective_sample_size, *evidence(sample).mean_weight, weights.pareto_k
    by_step, clusters = terms.by_step.effective_sample_size, point.units if sampling.clusters else None
    found = Diagnostics(*of_weights, point.spread.support, by_step, influential, largest, clusters=clusters)
    if (checks := sample[Support].balance) is None:
        return found
    return replace(found, overlap=checks.overlap, calibration=checks.calibration, balance=checks.differences)
