"""Compares policies by their own episodes in an environment.

Where it can, it gives them the same luck, episode by episode: what that adds to both returns leaves their difference.
"""

import contextlib
import copy
import itertools
import math
import operator
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mcrs import _native
from mcrs.core.errors import Interrupted, TruncatedError
from mcrs.core.types import Floats
from mcrs.engine.moments import Moments
from mcrs.engine.run import Run, draw_seed
from mcrs.environments.sampler import Use
from mcrs.estimators.simultaneous import bonferroni_level
from mcrs.evaluation.answer import meets, one_value
from mcrs.evaluation.mean_return import add_returns, can_stream, mean_return_of
from mcrs.evaluation.request import Request
from mcrs.evaluation.simulated import doublings
from mcrs.evaluation.simulated_tables import filled
from mcrs.results.comparison import Comparison, Differences
from mcrs.results.estimate import Estimate, Interval
from mcrs.results.verdict import normal_quantile

type Estimates = dict[tuple[Any, str], Estimate]

FIRST_WAVE, MOST_RETURNS = 256, 1 << 19  # episodes; and returns at a time, of all the policies


def compare_on_policy(request: Request) -> Comparison:
    first, simulation = next(iter(request.estimators)), request.simulation
    if len(request.queries) > 1 and can_stream(request):
        with contextlib.suppress(TruncatedError):  # a simulator that cuts episodes by itself is read as a log
            paired = Pairing(request).compared()
            played = next(iter(paired.estimates.values())).episodes
            request = request._replace(simulation=simulation._replace(episodes=played, tolerance=None))
            return replace(paired, estimates=_each_alone(request, dict(paired.estimates)))
    widening, tolerance = _widening(request), simulation.tolerance
    if tolerance is not None and len(request.queries) > 1:
        request = request._replace(simulation=simulation._replace(tolerance=tolerance / widening / math.sqrt(2)))
    estimates = _each_alone(request, {})

    def difference(own: Hashable, other: Hashable) -> Estimate:
        return _from_margins(estimates[own, first], estimates[other, first], widening, math.hypot)

    converged = None if tolerance is None else all(estimates[name, first].converged for name in request.queries)
    return Comparison(estimates, {}, None, converged, Differences(request.queries, difference))


class Pairing:
    def __init__(self, request: Request) -> None:
        seed, self.estimator = draw_seed(request.rng), next(iter(request.estimators))
        self.request, level = request, bonferroni_level(request.uncertainty.level, len(request.queries))
        self.means = {
            name: mean_return_of(_alone(request, name, self.estimator).acted(), seed, Use.PAIRING)
            for name in request.queries
        }
        self.counts = {name: _native.Counts() for name in self.means}
        self.paired = _native.Counts()
        """Of the episodes that all the policies have played, with the first one's steps."""
        totals, bounds = next(iter(self.means.values())).totals, request.estimand.return_range
        reach = bounds and (bounds[0] - bounds[1], bounds[1] - bounds[0])
        blank = totals._replace(confidence_level=level, return_range=reach, bounds=reach or ())
        self.differences = {
            pair: blank._replace(moments=Moments.empty((), totals.moments.kind))
            for pair in itertools.combinations(self.means, 2)
        }

    def compared(self) -> Comparison:
        (first, *others), simulation, paired = self.means.values(), self.request.simulation, self.paired
        for mean in others:
            mean.request.run()  # which checks the simulator under that policy
        with first.request.run() as run:
            with run.until_interrupted():
                for episodes in doublings(first.sampler, simulation, paired, run):
                    while (left := episodes - paired.episodes) > 0:
                        self._add(min(left, max(paired.episodes, FIRST_WAVE), 1 + MOST_RETURNS // len(self.means)), run)
                    if simulation.tolerance is not None and self._result().converged:
                        break
            return run.finish(self._result, has_work=any(it.episodes for it in self.counts.values()))

    def _add(self, episodes: int, run: Run) -> None:
        done, returns = self.paired.episodes, dict[Hashable, Floats]()
        for name, mean in self.means.items():
            counts = copy.copy(self.counts[name])
            with run.showing(lambda played: done + (len(returns) * episodes + played - done) // len(self.means)):
                returns[name] = mean.returns(run, episodes, counts)
            add_returns(mean.totals, returns[name])
            self.counts[name] = counts
        for (own, other), totals in self.differences.items():
            add_returns(totals, returns[own] - returns[other])
        self.paired.episodes, self.paired.steps = done + episodes, next(iter(self.counts.values())).steps

    def _result(self) -> Comparison:
        played = {name: mean for name, mean in self.means.items() if self.counts[name].episodes}
        values = {name: mean.estimate(mean.sums(self.counts[name])) for name, mean in played.items()}
        estimates = {(name, self.estimator): it for name, it in values.items()}
        if not self.paired.episodes:
            return Comparison(estimates, {}, None)
        differences = Differences(self.means, partial(self._difference, values))
        tolerance, converged = self.request.simulation.tolerance, None
        if tolerance is not None:
            converged = all(meets(differences[pair], tolerance) for pair in self.differences)
        return Comparison(estimates, {}, None, converged, differences)

    def _difference(self, values: dict[Hashable, Estimate], own: Hashable, other: Hashable) -> Estimate:
        totals, mean = self.differences[own, other], self.means[own]
        exact = np.array(True) if mean.plays_as(self.means[other]) else None
        sums = filled(totals, self.request, self.paired, None, moments=totals.moments.current(), exact=exact)
        paired = mean.estimate(sums)
        # Where the two seldom differ, the episodes that show it may be too few. Their own intervals still bound it.
        if not paired.reliable and values[own].reliable and values[other].reliable:
            return _from_margins(values[own], values[other], _widening(self.request), operator.add)
        description = paired.description.removeprefix("Policy value")
        return replace(paired, description=description, confidence_level=values[own].confidence_level, sums=None)


def _alone(request: Request, policy: Hashable, name: str) -> Request:
    query, estimator = request.queries[policy], request.estimators[name]
    query = query if estimator.takes_q else query._replace(q=None)
    return request._replace(queries={None: query}, estimators={name: estimator}, is_comparison=False)


def _each_alone(request: Request, known: Estimates) -> Estimates:
    """Those that are not `known` yet, each policy's from episodes of its own."""
    estimates: Estimates = {}
    for place, policy in enumerate(request.queries):
        seed = draw_seed(request.rng) + place
        for name in request.estimators:
            try:
                found = known.get((policy, name))
                estimates[policy, name] = found or one_value(_alone(request, policy, name)._replace(rng=seed))
            except Interrupted as stop:
                raise Interrupted(partial(_compared_so_far, known | estimates, (policy, name), stop)) from stop
    return estimates


def _widening(request: Request) -> float:
    """What makes the intervals of all the differences hold together."""
    level = request.uncertainty.level
    return normal_quantile(bonferroni_level(level, len(request.queries))) / normal_quantile(level)


def _from_margins(
    first: Estimate, second: Estimate, widening: float, total: Callable[[float, float], float]
) -> Estimate:
    """Margins add in quadrature if the two are independent. Their plain `total` holds in any case."""
    value, interval = first.value - second.value, None
    if (own := first.confidence_interval) and (other := second.confidence_interval):
        below = total(first.value - own.low, other.high - second.value)
        above = total(own.high - first.value, second.value - other.low)
        interval = Interval(value - widening * below, value + widening * above)
    texts: dict[str, Any] = {
        name: tuple(dict.fromkeys(getattr(first, name) + getattr(second, name)))
        for name in ("reasons", "doubts", "assumptions", "remarks")
    }
    error = total(first.standard_error, second.standard_error)
    difference = replace(first, value=value, standard_error=error, confidence_interval=interval, **texts)
    return replace(difference, description=first.description.removeprefix("Policy value"), converged=None, sums=None)


def _compared_so_far(finished: Estimates, key: tuple[Any, str], stop: Interrupted) -> object:
    estimates = finished if stop.partial is None else finished | {key: stop.partial}
    return Comparison(estimates, {}, None) if estimates else None
