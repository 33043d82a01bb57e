"""The mean return of a policy's own episodes in an environment, which keeps moments and no episodes."""

from dataclasses import replace
from functools import partial

import numpy as np

from mcrs import _native
from mcrs.core.guides import guide_of
from mcrs.core.table import Table
from mcrs.core.types import Floats
from mcrs.engine.records import LogSpec, Lookup, PredictionSpec, StepColumn
from mcrs.engine.run import ALONE, Run, draw_seed
from mcrs.environments import parameters
from mcrs.environments.discovery import reader
from mcrs.environments.model import ModelSampler
from mcrs.environments.sampler import Sampler, Use
from mcrs.evaluation.request import Request, refuse
from mcrs.evaluation.simulated import PlayPlan, discoverer
from mcrs.evaluation.simulated_tables import adder, filled, simulate
from mcrs.evaluation.tables import empty_sums, prediction_spec
from mcrs.results.estimate import Estimate, episode_estimate
from mcrs.results.sums import TableSums

MOST_STATES = 1 << 18  # kept from wave to wave, only so that the policy need not be asked again
ONE_STEP = PredictionSpec("episode", 1, 1, 1.0, False, True, "return", None, None, 0.0, 0.0, None, None)


def can_stream(request: Request) -> bool:
    uncertainty = request.uncertainty
    return request.is_own_mean and (
        uncertainty.is_automatic or not (uncertainty.method and uncertainty.method.needs_episodes)
    )


def simulate_mean_return(request: Request, run: Run) -> Estimate:
    mean = mean_return_of(request, draw_seed(request.rng), Use.JUDGING)
    return simulate(request, run, partial(mean.add, run), mean.sums, mean.estimate)


def mean_return_of(request: Request, seed: int, use: Use) -> MeanReturn:
    sampler = request.source
    assert isinstance(sampler, Sampler)
    return (OpenMeanReturn if sampler.space.is_open else MeanReturn)(sampler, request, seed, use)


def add_returns(totals: TableSums, returns: Floats) -> None:
    """The engine reads them as episodes of one step."""
    zeros = np.zeros(len(returns), np.int32)
    log = LogSpec(np.arange(len(returns) + 1), zeros, zeros, returns, zeros != 0, zeros, 1, None)
    task = partial(_native.predict, log, ONE_STEP)
    Run(ALONE).drive(task, 0, _native.Counts(), len(returns), totals.moments.sums.ravel())


class MeanReturn:
    def __init__(self, sampler: Sampler, request: Request, seed: int, use: Use) -> None:
        plan, estimand = PlayPlan(sampler, request), request.estimand
        self.sampler, self.request, self.seed, self._plan = sampler, request, seed, plan
        start, cut_at = plan.play.start, plan.play.cut_at
        play = sampler.play(plan.actor, start, cut_at, request.simulation.max_steps, use=use)
        self._play = play._replace(accepts_truncation=estimand.tail is not None)
        if isinstance(sampler, ModelSampler) and cut_at is None:
            refuse(estimand, "where no episode is cut short", "tail")
        self._spec = prediction_spec(request, "episode", sampler.space, None, None, None)
        self.totals, starts = empty_sums(request, self._spec, sampler, plan.actor, (seed,)), None
        if start is not None:
            starts = _native.digest(np.concatenate([start.cells, start.probabilities, [start.by_pair]]).view(np.uint8))
        self.totals.question.update({"the environment": sampler.digest, "start": starts, "time_limit": plan.time_limit})

    def add(self, run: Run, episodes: int, counts: _native.Counts) -> None:
        adder(self._play, self._spec, self.sampler.space, self.totals, run)(episodes, counts)

    def returns(self, run: Run, episodes: int, counts: _native.Counts) -> Floats:
        """Of the next episodes, in order. They are not added."""
        found, task = np.empty(episodes), partial(_native.returns, self._play, self._spec.gamma, self._spec.tail)
        with self.sampler.space.labelling:
            run.drive(task, self.seed, counts, found)
        return found

    def sums(self, counts: _native.Counts) -> TableSums:
        plan, sampler, start = self._plan, self.sampler, self._play.start
        moments, spread, exact = self.totals.moments.current(), plan.spread(plan.actor, counts.steps), None
        if isinstance(sampler, ModelSampler) and start and spread and np.isnan(moments.summary.standard_error):
            question = plan.actor.native, self._spec.gamma, start, plan.time_limit
            exact = np.array(sampler.model.always_returns(*question, float(moments.summary.value)))
        return filled(self.totals, self.request, counts, spread, moments=moments, exact=exact)

    def estimate(self, sums: TableSums) -> Estimate:
        estimate = episode_estimate(sums)
        return estimate if self.request.uncertainty.method else replace(estimate, confidence_interval=None)

    def plays_as(self, other: MeanReturn) -> bool:
        """Whether it is known that, with the same luck, every episode of the two is the same."""
        if not isinstance(self.sampler, ModelSampler):
            return self.totals.question == other.totals.question
        own, theirs = self._plan.actor, other._plan.actor
        reached = self.sampler.reached(own, self._play.start)
        return np.array_equal(own.probabilities[reached], theirs.probabilities[reached])


class OpenMeanReturn(MeanReturn):
    """Where the states are found as they come."""

    def __init__(self, sampler: Sampler, request: Request, seed: int, use: Use) -> None:
        estimand, simulation, guide = (
            request.estimand,
            request.simulation,
            guide_of(request.query.policy, sampler.space.actions),
        )
        self.sampler, self.request, self.seed, has_tail = sampler, request, seed, estimand.tail is not None
        self._discover = discoverer(sampler, request, guide, accepts_truncation=has_tail, use=use)
        self._discovery = self._discover()
        self.totals = empty_sums(request, ONE_STEP, sampler, None, (seed,))
        self.totals.question.update(
            {
                "the policy": parameters.digest(guide.row),
                "the environment": sampler.digest,
                "start": parameters.digest((simulation.start, simulation.first_action)),
                "time_limit": None if has_tail else sampler.limit(estimand.time_limit),
            }
        )

    def add(self, run: Run, episodes: int, counts: _native.Counts) -> None:
        for size in self._discovery.waves(episodes, counts):
            add_returns(self.totals, self.returns(run, size, counts))

    def returns(self, run: Run, episodes: int, counts: _native.Counts) -> Floats:
        found, estimand = [], self.request.estimand
        for size in self._discovery.waves(episodes, counts):
            if len(self._discovery) > MOST_STATES:
                self._discovery = self._discover()
            tape, tail = self._discovery.play(size, self.seed, counts, run), estimand.tail or 0.0
            column: StepColumn = (
                Lookup("state", tail.under("tail", self._discovery.space)) if isinstance(tail, Table) else tail
            )
            found.append(np.empty(size))
            with self._discovery.labelling():
                reader(run).drive(partial(_native.returns, tape, estimand.gamma, column), 0, counts, found[-1])
        return np.concatenate(found)

    def sums(self, counts: _native.Counts) -> TableSums:
        return filled(self.totals, self.request, counts, None, moments=self.totals.moments.current())
