"""The bootstrap's resamples of whole units."""

from collections.abc import Iterable, Sequence

import numpy as np

from mcrs import _native
from mcrs.core.arguments import MAX_SIZE
from mcrs.core.record import Record
from mcrs.core.types import Floats
from mcrs.engine.records import Host, Records, ResamplingSpec
from mcrs.engine.run import Run
from mcrs.estimators.estimator import Estimator, point_of
from mcrs.estimators.evidence import evidence
from mcrs.estimators.point import PointEstimate
from mcrs.estimators.sample import Part, Sample
from mcrs.estimators.terms import EpisodeTerms, Sampling


class Resampling(Record):
    """All policies get the same draws, so their differences are paired."""

    n_resamples: int
    seed: int
    run: Run

    def of_estimator(self, estimator: Estimator, sample: Sample, parts: Iterable[Part]) -> Floats:
        """Means and ratios are recomputed in each resample. Any other estimator resamples its linear approximation."""
        terms, sampling, signal = sample[EpisodeTerms], sample[Sampling], estimator.normalised_signal
        if signal is None or not sampling.design.is_simple:
            return self._of_point(point_of(sample, estimator))
        records = (Records(**terms.totals.records(part.spec, signal)) for part in parts)
        sums = self._sums(records, list(map(len, sampling.ids)), terms.totals.record_width)
        return terms.totals.resampled_estimates(sums.ravel(), len(terms.returns))

    def of_logged_policy(self, beside: Estimator, sample: Sample) -> Floats:
        sampling = sample[Sampling]
        is_by_part = beside.normalised_signal is not None and sampling.design.is_simple
        return self._of_point(evidence(sample).mean_return, list(map(len, sampling.ids)) if is_by_part else None)

    def _of_point(self, point: PointEstimate, sizes: Sequence[int] | None = None) -> Floats:
        numbers = [point.by_unit * point.unit]
        if point.weights is not None:
            numbers.append(point.design.by_unit(point.weights) / (point.weights.sum() or 1))
        sizes = sizes or [len(point.by_unit)]
        parts = (Records(it.ravel()) for it in np.split(np.column_stack(numbers), np.cumsum(sizes)[:-1]))
        influences, *weights = self._sums(parts, sizes, len(numbers)).T
        with np.errstate(all="ignore"):
            return np.asarray(point.value + (influences / weights[0] if weights else influences))

    def _sums(self, parts: Iterable[Records], sizes: Sequence[int], width: int) -> Floats:
        """Of the units' records, over each resample that is finished before any Ctrl-C."""
        n_resamples, seed, run = self.n_resamples, self.seed, self.run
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
