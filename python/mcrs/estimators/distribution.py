"""The distribution of a policy's return."""

import math

import numpy as np

from mcrs.core.table import Table
from mcrs.estimators.estimator import evidence
from mcrs.estimators.intervals import weight_bound
from mcrs.estimators.report import verdict_on
from mcrs.estimators.sample import Sample
from mcrs.estimators.support import Support, assumptions
from mcrs.results.distribution import Distribution, Knots
from mcrs.results.verdict import IN_RANGE, Basis

MAX_KNOTS = 200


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
    reasons = verdict_on(sample, basis).reasons
    if basis.unsupported and not reasons:
        reasons = (f"some of the target's episodes go where the log cannot follow: {basis.gap}",)
    details = len(seen.returns), confidence_level, sample.estimand.return_range, sample.time_limit, reasons
    assumed = tuple(it for it in assumptions(sample) if it != IN_RANGE)
    return Distribution(returns, cumulative, Knots(knots, low, high), *details, assumed)
