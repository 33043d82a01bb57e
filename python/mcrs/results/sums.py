"""What a run has summed for a table of values, and what each entry's verdict and interval rest on."""

from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from mcrs.core.labels import Labels
from mcrs.core.origin import GIVEN, Origin, Provenance
from mcrs.core.record import Record
from mcrs.core.space import Space
from mcrs.core.table import Table
from mcrs.core.types import Flags, Floats, Hashes, Index
from mcrs.engine.moments import ModelSpread, Moments
from mcrs.results.verdict import Basis, check_range, room, t_interval, table_verdict


class LostWeight(NamedTuple):
    """For each entry, the sums over its visits of the two kinds of gap in `Basis`, along a last axis."""

    sums: Floats
    example: str


class Units(NamedTuple):
    """What a table keeps of a log with sampling weights or clusters."""

    visits: Floats | None
    """To each entry. Its moments have the sum of their sampling weights in place of that."""
    clusters: Hashes | None


class TableSums(Record):
    """The return of whole episodes is a table of one cell."""

    space: Space
    moments: Moments
    episodes: int
    steps: int
    question: dict[str, Any]
    """All that must agree for two runs to be pooled."""
    description: str
    confidence_level: float
    return_range: tuple[float, float] | None
    bounds: tuple[float, ...]
    """Values that the returns never cross."""
    remarks: tuple[str, ...] = ()
    assumptions: tuple[str, ...] = ()
    converged: bool | None = None
    # From an environment.
    seeds: tuple[int, ...] = ()
    exact: Flags | None = None
    model: ModelSpread | None = None
    # From a log.
    logs: tuple[Provenance, ...] = ()
    doubts: tuple[str, ...] = ()
    """Reasons that undermine every entry."""
    lost: LostWeight | None = None
    target: Table | None = None
    """The policy in the log's states, and NaN in others."""
    inputs: Origin = GIVEN
    """That of the policy and tables that went into these values."""
    units: Units = Units(None, None)

    @property
    def visits(self) -> Floats:
        return self.moments.summary.visits if self.units.visits is None else self.units.visits

    @property
    def labels(self) -> list[Labels]:
        return [self.space.states, self.space.actions][: len(self.moments.shape)]

    @cached_property
    def standard_error(self) -> Floats:
        errors = self.moments.summary.standard_error
        return errors if self.exact is None else np.where(self.exact, 0.0, errors)

    def verdicts(self, basis: Basis) -> tuple[Flags, Flags]:
        """Which entries are reliable, and which have an interval that holds."""
        reliable, holds = table_verdict(basis)
        return reliable & (not self.doubts), holds & (not self.doubts)

    def interval(self, basis: Basis) -> tuple[Floats, Floats]:
        """Off-policy, until the weight is ample, it bounds the true value from the weighted returns, whatever the
        estimator."""
        if not self.question["on-policy"]:
            with np.errstate(all="ignore"):
                is_ample, error = basis.has_ample_weight, basis.standard_error
            basis = basis._replace(
                value=np.where(is_ample, basis.value, basis.mean_of_returns),
                standard_error=np.where(is_ample | (error == 0), error, basis.error_of_returns),
                degrees_of_freedom=basis.effective_sample_size - 1,
                mean_weight=np.where(is_ample, 1.0, basis.mean_weight),
                mean_weight_error=np.where(is_ample, 0.0, basis.mean_weight_error),
            )
        low, high = t_interval(basis, self.confidence_level, self.return_range)
        return np.asarray(low), np.asarray(high)

    @np.errstate(all="ignore")
    def basis(self, entries: Index = ...) -> Basis:
        summary, seen, error = self.moments.summary, self.moments.extremes(entries), self.standard_error[entries]
        visits, value, size = summary.visits[entries], summary.value[entries], summary.effective_sample_size[entries]
        is_own = np.isnan(seen.mean_of_returns)
        mean, mean_error = np.where(is_own, value, seen.mean_of_returns), np.where(is_own, error, seen.error_of_returns)
        below, above, support = self._guessed_reach(mean, mean_error, size)
        is_ranged = np.isfinite(seen.least)
        below, above = np.where(is_ranged, mean - seen.least, below), np.where(is_ranged, seen.most - mean, above)
        model_error = np.full(np.shape(value), np.nan)
        if self.model is not None and self.model.variance is not None and self.model.mean is not None:
            deviation, offset = np.sqrt(self.model.variance[entries]), self.model.mean[entries] - mean
            below, above = np.fmax(below, deviation - offset), np.fmax(above, deviation + offset)
            model_error = deviation / np.sqrt(visits)
        unsupported, unseen = (0.0, 0.0) if self.lost is None else np.moveaxis(self.lost.sums[entries], -1, 0) / visits
        is_on_policy = self.question["on-policy"]
        return Basis(
            value,
            error,
            summary.degrees_of_freedom[entries],
            size,
            below,
            above,
            *room(mean, self.return_range, self.model),
            is_bounded=self.return_range is not None,
            pull_down=np.fmax(seen.pull_down, 0),
            pull_up=np.fmax(seen.pull_up, 0),
            variance_support=support,
            mean_of_returns=mean,
            error_of_returns=mean_error,
            model_error=model_error,
            mean_weight=1.0 if is_on_policy else seen.mean_weight,
            mean_weight_error=0.0 if is_on_policy else np.nan_to_num(seen.mean_weight_error, nan=np.inf),
            unsupported=unsupported,
            unseen=unseen,
            gap="" if self.lost is None else self.lost.example,
            is_clipped=self.question["clip"] is not None,
            clusters=np.inf if self.units.clusters is None else size,
            counts_clusters=self.units.clusters is not None,
        )

    def _guessed_reach(self, mean: Floats, error: Floats, size: Floats) -> tuple[Floats, Floats, Floats]:
        """Where the extremes were not kept: how far the returns reach, and how many episodes make up their variance.

        If k returns stand apart from a bound that the rest lie on, the mean is about √k standard errors from it.
        """
        below = above = 2 * np.nan_to_num(error) * np.sqrt(size)
        support = np.full(np.shape(mean), np.nan)
        for bound in self.bounds:
            near, far = np.abs(mean - bound), size * error**2 / np.abs(mean - bound)
            below = np.where(mean > bound, np.fmin(below, near), np.fmax(below, far))
            above = np.where(mean > bound, np.fmax(above, far), np.fmin(above, near))
            support = np.fmin(support, (near / error) ** 2)
        return below, above, support

    def in_range(self) -> Self:
        """These sums, unless they contradict `return_range`."""
        if self.return_range is not None and self.question["lookahead"] is None:
            seen = self.moments.extremes(...)
            ends = np.stack([seen.least, seen.most, seen.mean_of_returns])[:, np.isfinite(seen.mean_of_returns)]
            check_range(self.return_range, np.nanmin(ends, initial=np.inf), np.nanmax(ends, initial=-np.inf))
        return self
