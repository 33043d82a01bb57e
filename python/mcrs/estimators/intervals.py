"""The interval methods."""

import abc
import functools
import math
from typing import NamedTuple

import numpy as np

from mcrs.estimators.evidence import evidence
from mcrs.estimators.likelihood import clipped, hull, likelihood_interval, ratio_bound_remarks
from mcrs.estimators.quantity import Quantity
from mcrs.results.estimate import Interval
from mcrs.results.verdict import t_interval


class IntervalMethod(abc.ABC):
    needs_return_range = needs_resamples = False
    takes_summary = True
    needs_episodes = True
    """Without them, it can go by a simulation's moments."""
    allows_for_weights = False
    """Whether it widens where weight is missing or heavy-tailed."""
    holds_at_any_size = False

    @abc.abstractmethod
    def interval(self, quantity: Quantity, level: float) -> Interval | None: ...

    def remarks(self, quantity: Quantity, interval: Interval, level: float) -> list[str]:
        """What would narrow the `interval`."""
        return []


class Uncertainty(NamedTuple):
    method: IntervalMethod | None
    level: float
    n_resamples: int
    is_automatic: bool
    groups: int = 1
    """Of episodes, in all of which the intervals must hold together."""

    @property
    def level_in_a_group(self) -> float:
        return self.level if self.groups == 1 else 1 - (1 - self.level) / self.groups


class Likelihood(IntervalMethod):
    allows_for_weights = True

    def interval(self, quantity: Quantity, level: float) -> Interval:
        return likelihood_interval(quantity, level)

    def remarks(self, quantity: Quantity, interval: Interval, level: float) -> list[str]:
        return ratio_bound_remarks(quantity, interval, level)


class Betting(IntervalMethod):
    """Bounds from the weighted returns, whatever the estimator."""

    allows_for_weights = needs_return_range = holds_at_any_size = True
    takes_summary = False

    def interval(self, quantity: Quantity, level: float) -> Interval:
        own, *other = map(evidence, quantity.samples)
        return own.plain_interval("betting", level, *other)


class Student(IntervalMethod):
    """As the textbooks have it, unless a range or a model says what the sample lacks."""

    needs_episodes = False

    def interval(self, quantity: Quantity, level: float) -> Interval:
        bases = (it.without_weights()._replace(pull_down=0.0, pull_up=0.0) for it in quantity.bases)
        return functools.reduce(hull, (Interval(*map(float, t_interval(it, level, quantity.limits))) for it in bases))


class Bootstrap(IntervalMethod):
    """By percentiles. A resample with no weight has no estimate, so it counts as extreme on both sides."""

    needs_resamples, takes_summary = True, False

    def interval(self, quantity: Quantity, level: float) -> Interval | None:
        student, estimates = Student().interval(quantity, level), quantity.resamples
        if math.isnan(quantity.point.standard_error):
            return student
        if not len(estimates):
            return None
        with np.errstate(all="ignore"):
            ends = [
                np.quantile(np.where(np.isnan(estimates), side * np.inf, estimates), (1 + side * level) / 2)
                for side in (-1, 1)
            ]
        interval = Interval(*np.where(np.isnan(ends), [-np.inf, np.inf], ends).tolist())
        # Resamples know nothing of these, or of how few the large clusters are.
        lacks_returns = any(it.leaves_room or it.lacks_spread for it in quantity.bases)
        if lacks_returns or quantity.rests_on_frequencies or quantity.point.design.clusters is not None:
            interval = hull(interval, student)
        return clipped(interval, quantity.limits)
