"""Value tables from an environment, which keep moments and no episodes."""

from collections.abc import Callable
from functools import partial

import numpy as np

from mcrs import _native
from mcrs.core.matching import playable
from mcrs.core.policy_table import PolicyTable
from mcrs.core.space import Space
from mcrs.core.table import Table
from mcrs.core.types import Flags
from mcrs.engine.moments import ModelSpread
from mcrs.engine.records import Cells, PlaySpec, PredictionSpec, ReturnsSpec, ValueModel
from mcrs.engine.run import Resources, Run, draw_seed
from mcrs.environments.model import ModelSampler
from mcrs.environments.rollout import record_all
from mcrs.environments.sampler import Sampler, start_at
from mcrs.evaluation.request import Request, refuse
from mcrs.evaluation.simulated import doublings, negligible_after
from mcrs.evaluation.tables import empty_sums, prediction_spec
from mcrs.models.ratios import table_ratios
from mcrs.models.tabular import TabularModel
from mcrs.models.tallies import Tallies
from mcrs.models.value_models import from_given_table, from_table
from mcrs.results.sums import TableSums
from mcrs.results.values import Values
from mcrs.results.verdict import IN_RANGE, TRUE_TAIL

type Adder = Callable[[int, _native.Counts], None]
"""Plays so many more episodes, into some moments and the counts."""

FITTING_EPISODES, FITTING_STEPS = 100_000, 2_000_000  # at most, for a value model of an environment


def simulate_table(sampler: Sampler, request: Request, cells: Cells, run: Run) -> Values:
    space, query, estimand, simulation = sampler.space, request.query, request.estimand, request.simulation
    gamma, by_pair = estimand.gamma, cells == "pairs"
    target = playable(query.policy, space)
    behavior = target if query.behavior is None else playable(query.behavior, space, "behavior")
    start = sampler.start(simulation.start, simulation.first_action, simulation.exploring_starts, by_pair=by_pair)
    model = sampler if isinstance(sampler, ModelSampler) and estimand.lookahead is None else None
    if model is not None:
        refuse(estimand, "on a model without lookahead=, as its episodes run to their end", "tail")

    # Every state that the behaviour policy reaches gets a value, so the target must be sound in all of them.
    endless = sampler.may_never_end(behavior, start, gamma, "the policy" if behavior is target else "behavior")
    if behavior is not target and (reached := sampler.reached(behavior, start)) is not None and len(reached):
        target.require_support(behavior, reached)
        everywhere = start_at(np.sort(reached), np.full(len(reached), 1 / len(reached)), space, by_pair=False)
        endless |= sampler.may_never_end(target, everywhere, gamma)
    window, has_tail = negligible_after(gamma) if endless else None, estimand.tail is not None
    play = sampler.play(behavior, start, window and 2 * window, simulation.max_steps, accepts_truncation=has_tail)

    seed, value_model = draw_seed(request.rng), None
    if isinstance(query.q, Table):
        value_model = from_given_table(query.q, target, space)
    elif request.estimator.needs_value_model:
        value_model = _fitted_value_model(sampler, request, target, behavior, play, seed, run)
    ratios = None if query.behavior is None else table_ratios(target, behavior, query.clip)
    spec = prediction_spec(request, cells, space, ratios, value_model, window)
    totals = empty_sums(request, spec, sampler, target, (seed,))
    totals.question["the environment"] = sampler.digest

    def sums_of(counts: _native.Counts) -> TableSums:
        moments, spread, exact = totals.moments.current(), None, None
        if model is not None:
            spread = model.spread(ReturnsSpec(target.native, behavior.native, gamma, None, by_pair), counts.steps)
            estimates = moments.summary.value.ravel(), moments.summary.standard_error.ravel()
            exact = model.model.exact_entries(target.native, gamma, *estimates, by_pair).reshape(moments.shape)
        elif behavior is not target and not isinstance(sampler, ModelSampler):
            visited = np.flatnonzero(moments.summary.visits.reshape(len(space.states), -1).any(axis=1))
            target.require_support(behavior, visited)
            target.require_defined(visited)
        return filled(totals, request, counts, spread, moments=moments, exact=exact, remarks=limit_remarks(sampler))

    wanted = None if simulation.tolerance is None else _reachable_entries(sampler, behavior, play, by_pair)
    return simulate(request, run, adder(play, spec, space, totals, run), sums_of, Values, wanted)


def adder(play: PlaySpec, spec: PredictionSpec, space: Space, totals: TableSums, run: Run) -> Adder:
    task = partial(_native.predict, play, spec)

    def add(episodes: int, counts: _native.Counts) -> None:
        with space.labelling:
            run.drive(task, totals.seeds[0], counts, episodes, totals.moments.sums.ravel())

    return add


def simulate[T](
    request: Request,
    run: Run,
    add: Adder,
    sums_of: Callable[[_native.Counts], TableSums],
    result_of: Callable[[TableSums], T],
    wanted: Flags | None = None,
) -> T:
    """Plays the episodes asked for or, with a tolerance, doubles them until every `wanted` entry meets it."""
    sampler, simulation, counts, checked = request.source, request.simulation, _native.Counts(), None
    assert isinstance(sampler, Sampler)
    with run.until_interrupted():
        for episodes in doublings(sampler, simulation, counts, run):
            checked = None
            add(episodes - counts.episodes, counts)
            if simulation.tolerance is not None:
                sums = sums_of(counts)
                basis = sums.basis()
                low, high = sums.interval(basis)
                is_met = (high - low <= 2 * simulation.tolerance) & sums.verdicts(basis)[1]
                entries = sums.moments.summary.visits > 0 if wanted is None else wanted
                if (checked := sums._replace(converged=bool(np.all(is_met[entries])))).converged:
                    break
    return run.finish(lambda: result_of(checked or sums_of(counts)), has_work=counts.episodes > 0)


def filled(
    totals: TableSums, request: Request, counts: _native.Counts, model: ModelSpread | None, **fields: object
) -> TableSums:
    assumed = [] if (model is not None and model.is_complete) or totals.return_range is not None else [IN_RANGE]
    if request.estimand.tail is not None:
        assumed.append(TRUE_TAIL)
    sums = totals._replace(episodes=counts.episodes, steps=counts.steps, model=model, assumptions=(*assumed,), **fields)
    return sums.in_range()


def limit_remarks(sampler: Sampler) -> tuple[str, ...]:
    limit = sampler.time_limit
    return () if limit is None else (f"These are values without the time limit of {limit:,} steps.",)


def _reachable_entries(sampler: Sampler, behavior: PolicyTable, play: PlaySpec, by_pair: bool) -> Flags | None:
    if (reached := sampler.reached(behavior, play.start)) is None:
        return None
    pairs = np.zeros(sampler.space.shape, bool)
    pairs[reached] = behavior.probabilities[reached] > 0
    if play.start is not None and play.start.by_pair:
        pairs.flat[play.start.cells] = True
    return pairs if by_pair else np.asarray(pairs.any(axis=1))


def _fitted_value_model(
    sampler: Sampler, request: Request, target: PolicyTable, behavior: PolicyTable, play: PlaySpec, seed: int, run: Run
) -> ValueModel:
    """It is fitted to episodes of its own, so that the estimate still streams."""
    counts, quiet = _native.Counts(), Run(Resources(None if run.executor else run.threads, run.executor, False))
    quiet.check_worker = run.check_worker
    wanted = min(request.simulation.episodes or FITTING_EPISODES, FITTING_EPISODES)
    logs = [record_all(sampler.space, behavior, play, min(wanted, 32), seed ^ 1, counts, quiet)]
    if (more := min(wanted, int(FITTING_STEPS * counts.episodes / counts.steps)) - counts.episodes) > 0:
        logs.append(record_all(sampler.space, behavior, play, more, seed ^ 1, counts, quiet))
    model = TabularModel(
        Tallies.merge([Tallies.count(it) for it in logs]).pooled(), target, request.estimand.gamma, None
    )
    return from_table(model.q(), target)
