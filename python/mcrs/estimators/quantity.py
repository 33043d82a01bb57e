"""What an interval is for: a policy's value, or its excess over another's on the same episodes."""

import math
from functools import cached_property

import numpy as np

from mcrs.core.record import Record
from mcrs.core.types import Floats
from mcrs.estimators.estimator import Estimator, point_of
from mcrs.estimators.evidence import evidence, weight_differences
from mcrs.estimators.frequencies import LoggedPairs
from mcrs.estimators.importance import WIS
from mcrs.estimators.point import Exposure, PointEstimate
from mcrs.estimators.sample import Sample
from mcrs.results.verdict import Basis


class Quantity(Record):
    sample: Sample
    name: str
    estimator: Estimator | None
    """`None` is the weighted mean of the returns, with no `clip`."""
    against: Sample | None = None
    """If it is the sample's `logged`, its value is always that weighted mean."""

    @property
    def is_improvement(self) -> bool:
        return self.against is not None and self.against is self.sample.logged

    @property
    def rests_on_frequencies(self) -> bool:
        """Whether an estimated behaviour policy adds to the error."""
        estimator = self.estimator_of(self.sample)
        if estimator.takes_q and self.sample.query.has_learned_q:  # which has taken out the luck of the actions
            return False
        is_weighted = self.sample.query.policy is not None and not estimator.needs_markov
        return self.is_improvement and is_weighted and bool(self.sample[LoggedPairs])

    @property
    def samples(self) -> list[Sample]:
        return [self.sample] if self.against is None else [self.sample, self.against]

    @property
    def judged(self) -> list[Sample]:
        """The samples that can give cause for doubt. The log's own policy cannot, unless it is censored."""
        return [self.sample] if self.is_improvement and self.sample.censoring is None else self.samples

    def estimator_of(self, sample: Sample) -> Estimator:
        return WIS if sample is self.sample.logged else self.estimator or WIS

    @cached_property
    def points(self) -> list[PointEstimate]:
        if self.estimator is None:
            return [evidence(it).mean_return for it in self.samples]
        return [point_of(it, self.estimator_of(it)) for it in self.samples]

    @cached_property
    def point(self) -> PointEstimate:
        if self.against is None:
            return self.points[0]
        difference = self.points[0].minus(self.points[1])
        if not self.rests_on_frequencies:
            return difference
        # Where pairs have few visits, the correction explains too much. So it may only add to the error.
        corrected = self.sample[LoggedPairs].corrected(self.points[0]).minus(self.points[1])
        return difference if difference.standard_error >= corrected.standard_error else corrected

    @property
    def rounding(self) -> float:
        precision = self.estimator_of(self.sample).precision
        return precision and precision * max(map(abs, evidence(self.sample).seen_range))

    @property
    def resamples(self) -> Floats:
        own = self.sample.resamples[self.name]
        if self.against is None:
            return own
        others = self.against.resamples[self.name]
        return own[: len(others)] - others[: len(own)]

    @property
    def limits(self) -> tuple[float, float] | None:
        """Those that a declared range sets."""
        if (declared := self.sample.estimand.return_range) is None or self.against is None:
            return declared
        return declared[0] - declared[1], declared[1] - declared[0]

    @property
    def by_returns(self) -> Quantity:
        is_same = self.estimator is None or (self.estimator is WIS and self.sample.query.clip is None)
        return self if is_same else self._by_returns

    @cached_property
    def _by_returns(self) -> Quantity:
        """Apart, since a quantity that held itself would keep its episodes in memory."""
        return self._replace(estimator=None)

    @property
    def bounding(self) -> Quantity | None:
        """The same, by the estimator that this one is `bounded_by`."""
        if self.estimator is None or self.sample.query.clip is not None:
            return None
        samples = [it for it in self.judged if it is not self.sample.logged]
        first, *others = (self.estimator.bounded_by(it) for it in samples)
        if first is None or None in others:
            return None
        return self if first is self.estimator else self._replace(estimator=first)

    @cached_property
    def exposure(self) -> Exposure:
        own = self.estimator_of(self.sample).exposure(self.sample)
        if self.against is None:
            return own
        other = self.estimator_of(self.against).exposure(self.against)
        if self.is_improvement:  # what a model explains, or a baseline shifts, cancels in the difference
            other = other._replace(below=own.below, above=own.above)
        weight = max(own.weight, other.weight)
        if not 0 < weight < math.inf:
            return own._replace(weight=math.inf)
        below = max(own.weight * own.below, other.weight * other.above) / weight
        above = max(own.weight * own.above, other.weight * other.below) / weight
        weight *= self.estimator_of(self.sample).difference_in_weight(self.sample, self.against)
        lost = own.lost_below + other.lost_above, own.lost_above + other.lost_below
        return Exposure(weight, below, above, *lost, own.is_fitted)

    @cached_property
    def bases(self) -> list[Basis]:
        """One for each sample that is `judged`."""
        scale = 1.0
        if self.against is not None:
            # A return counts in a difference only as far as its two weights differ.
            seen = evidence(self.sample)
            differences = weight_differences(seen, evidence(self.against))
            with np.errstate(over="ignore"):
                typical = math.sqrt(seen.design.bulk.sum_of_squares(differences) * seen.weights.episodes)
            scale = min(typical / seen.total, 1)
        return [self._basis(it, scale, is_mirrored=it is self.against) for it in self.judged]

    def _basis(self, sample: Sample, scale: float, *, is_mirrored: bool) -> Basis:
        estimator, point = self.estimator_of(sample), self.point
        common, returns, spread = estimator.basis(sample), evidence(sample).returns, point.spread
        pulls = [0.0, 0.0]
        if point.standard_error > 0 and common.effective_sample_size:
            for episode in spread.influential:
                # Its weight is chance, so an influential episode counts as it would with a typical one.
                influence = float(point.deviations[episode]) * point.unit
                pull = scale * abs(float(returns[episode]) - common.mean_of_returns) / common.effective_sample_size
                if self.estimator_of(self.sample).explains_returns or not influence:
                    pull = min(pull, abs(influence))
                pulls[influence > 0] = max(pulls[influence > 0], pull / point.standard_error)
        below, above, room_below, room_above = common.below, common.above, common.room_below, common.room_above
        if is_mirrored:
            below, above, room_below, room_above = above, below, room_above, room_below
        return common._replace(
            value=point.value,
            standard_error=point.standard_error,
            degrees_of_freedom=point.degrees_of_freedom,
            below=scale * below,
            above=scale * above,
            room_below=scale * room_below,
            room_above=scale * room_above,
            pull_down=pulls[0],
            pull_up=pulls[1],
            variance_support=spread.support,
        )
