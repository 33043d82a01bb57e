"""From a sample to the distribution of its returns, with a band and a verdict."""

import math
from collections.abc import Iterator

import numpy as np

from mcrs.core.table import Table
from mcrs.core.types import Floats
from mcrs.estimators.bins import ReturnBins, condensed, stand_ins
from mcrs.estimators.bulk import Bulk
from mcrs.estimators.evidence import Evidence, basis_of_weights, evidence
from mcrs.estimators.likelihood import weighted_interval
from mcrs.estimators.point import Design
from mcrs.estimators.report import judged
from mcrs.estimators.sample import Sample
from mcrs.estimators.support import Support, assumptions
from mcrs.estimators.terms import EpisodeTerms
from mcrs.estimators.weights import EpisodeWeights
from mcrs.results.distribution import Distribution, Knots
from mcrs.results.verdict import IN_RANGE, Basis

MAX_KNOTS = 200
MOST_READ = 2000  # episodes, at each knot


def distribution(sample: Sample, confidence_level: float) -> Distribution:
    """At x, the CDF is the `wis` value of [G ≤ x]."""
    if isinstance(sample.estimand.tail, Table) and sample.horizon.is_finished_by_tail:
        raise ValueError(
            "tail gives the mean of what follows a cut, which says nothing of its distribution. Ask for the return "
            "within a time_limit that all episodes reach"
        )
    seen, weights, bins = evidence(sample), evidence(sample).weights, sample[EpisodeTerms].bins or ReturnBins()
    returns, masses = seen.returns, weights.relative
    if bulk := weights.bulk:
        returns = np.append(bins.rounded(bulk.real(returns)), bins.returns)
        masses = np.append(bulk.real(masses), bins.sums[1])
        seen = seen._replace(returns=np.append(returns[: -len(bins.returns)], bulk.stand_ins(seen.returns)))
    returns, which = np.unique(returns, return_inverse=True)
    masses = np.asarray(np.bincount(which, masses), float)
    returns, masses = (returns[masses > 0], masses[masses > 0]) if weights.total else (returns[:1], np.full(1, np.nan))
    cumulative = masses.cumsum() / masses.cumsum()[-1]

    # The likelihood interval at some knots, with Bonferroni's correction. A CDF cannot fall, which fills in the rest.
    # The first knot is just under the least return: it bounds the mass of returns worse than any seen.
    count = min(MAX_KNOTS, 2 * math.isqrt(int(weights.effective_sample_size)) + 2)
    spaced = np.searchsorted(cumulative, np.linspace(0, 1, count)).clip(max=len(returns) - 1)
    chosen = returns if len(returns) <= count else np.unique(returns[spaced])
    knots = np.unique(np.concatenate([chosen, np.nextafter(chosen if len(returns) <= count else chosen[:1], -np.inf)]))
    level = 1 - (1 - confidence_level) / len(knots)
    indicators = _indicators(knots, seen, bins)
    intervals = [weighted_interval(it.mean_return, it.exposure(it.mean_return.value), level, it) for it in indicators]
    low, high = np.array(intervals).clip(0, 1).T
    low, high = np.maximum.accumulate(low), np.minimum.accumulate(high[::-1])[::-1].copy()

    # The band rests on no range of returns. So the verdict is that of the CDF where it is least sure, at a half.
    size, half = weights.effective_sample_size, 0.5 if weights.total else math.nan
    common = basis_of_weights(sample)
    basis = Basis(half, 0.5 / math.sqrt(size or 1), common.degrees_of_freedom, size, room_below=0.5, room_above=0.5)
    basis = basis._replace(mean_weight=common.mean_weight, mean_weight_error=common.mean_weight_error)
    basis = sample[Support].with_gaps(basis._replace(is_bounded=True, clusters=common.clusters))
    reasons = judged(sample, basis).reasons
    if basis.unsupported and not reasons:
        reasons = (f"some of the target's episodes go where the log cannot follow: {basis.gap}",)
    details = weights.episodes, confidence_level, sample.estimand.return_range, sample.time_limit, reasons
    assumed = tuple(it for it in assumptions(sample) if it != IN_RANGE)
    return Distribution(returns, cumulative, Knots(knots, low, high), *details, assumed)


def _indicators(knots: Floats, seen: Evidence, bins: ReturnBins) -> Iterator[Evidence]:
    """With [G ≤ knot] as the return, for each knot. That is not linear in G, so any bulk needs other stand-ins. Many
    episodes give way to stand-ins too, or each knot would read them all."""
    old, seen, sampling = seen.design.bulk, seen._replace(return_range=(0.0, 1.0)), seen.design.weights
    returns, weights, sums = old.real(seen.returns), old.real(seen.weights.relative), []
    if len(returns) > MOST_READ and seen.design.is_simple and seen.weights.scales is None:
        kept, others = condensed(returns, weights, knots)
        returns, weights, sums = returns[kept], weights[kept], [others]
    if old:
        sums.append(bins.sums_about(knots))
    if not sums:
        yield from (seen._replace(returns=(returns <= knot).astype(float)) for knot in knots)
        return
    typical = None if sampling is None else np.average(old.stand_ins(sampling), weights=old.counts)
    for knot, columns in zip(knots, stand_ins(np.concatenate(sums, axis=-1)), strict=True):
        counts, own_weights, values = columns.compress(columns[0] > 0, axis=1)
        bulk = Bulk(counts)
        own_sampling = None if sampling is None else np.append(old.real(sampling), np.full(len(counts), typical))
        yield seen._replace(
            weights=EpisodeWeights(np.concatenate([weights, own_weights]), None, bulk),
            returns=np.concatenate([returns <= knot, values]),
            design=Design(own_sampling, None, bulk),
        )
