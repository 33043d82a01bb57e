"""Resamples of whole episodes."""

from collections.abc import Iterable, Sequence

import numpy as np

from mcrs import _native
from mcrs.core.arguments import MAX_SIZE
from mcrs.core.types import Floats
from mcrs.engine.records import Host, Records, ResamplingSpec
from mcrs.engine.run import Run
from mcrs.estimators.estimator import Estimator
from mcrs.estimators.sample import Part, Sample
from mcrs.estimators.terms import EpisodeTerms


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
