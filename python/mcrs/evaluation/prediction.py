"""Value tables: V and Q, on-policy and off-policy, from an environment or a log."""

from collections.abc import Hashable
from concurrent.futures import Executor

from numpy.typing import ArrayLike

from mcrs.core.arguments import choice
from mcrs.core.types import DEFAULT, Default, PolicyLike, Seed, StartLike, StepLimit, TableLike
from mcrs.engine.records import Cells
from mcrs.engine.run import Resources
from mcrs.environments.sampler import Sampler
from mcrs.estimators.estimator import Estimator
from mcrs.estimators.registry import ESTIMATORS
from mcrs.evaluation.logged_tables import tabulate_log
from mcrs.evaluation.request import (
    Request,
    Source,
    read_estimand,
    read_query,
    read_simulation,
    read_source,
    read_uncertainty,
    refuse,
)
from mcrs.evaluation.simulated_tables import simulate_table
from mcrs.results.values import Values


def state_values(
    source: Source,
    policy: PolicyLike | str | None = None,
    *,
    episodes: int | None = None,
    tolerance: float | None = None,
    gamma: float = 1.0,
    visits: str = "first",
    start: StartLike = None,
    first_action: Hashable = None,
    exploring_starts: bool = False,
    time_limit: Default | None = DEFAULT,
    max_steps: StepLimit = DEFAULT,
    reward: str | None = None,
    behavior: PolicyLike | None = None,
    estimator: str = "wis",
    q: ArrayLike | str | None = None,
    v: str | None = None,
    clip: float | None = None,
    baseline: float | None = None,
    lookahead: int | None = None,
    tail: TableLike | None = None,
    confidence_level: float = 0.95,
    return_range: tuple[float, float] | None = None,
    rng: Seed = None,
    threads: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> Values:
    """state_values"""
    request = Request(
        read_source(source),
        {None: read_query(policy, behavior, q, v, clip, baseline)},
        _read_estimator(estimator),
        read_estimand(gamma, time_limit, reward, lookahead, tail, return_range, visits),
        read_simulation(episodes, tolerance, start, first_action, exploring_starts, max_steps),
        read_uncertainty("t", confidence_level),
        Resources(threads, executor, progress),
        rng,
    )
    return _table(request, "states")


def action_values(
    source: Source,
    policy: PolicyLike | str | None = None,
    *,
    episodes: int | None = None,
    tolerance: float | None = None,
    gamma: float = 1.0,
    visits: str = "first",
    start: StartLike = None,
    first_action: Hashable = None,
    exploring_starts: bool = False,
    time_limit: Default | None = DEFAULT,
    max_steps: StepLimit = DEFAULT,
    reward: str | None = None,
    behavior: PolicyLike | None = None,
    estimator: str = "wis",
    q: ArrayLike | str | None = None,
    v: str | None = None,
    clip: float | None = None,
    baseline: float | None = None,
    lookahead: int | None = None,
    tail: TableLike | None = None,
    confidence_level: float = 0.95,
    return_range: tuple[float, float] | None = None,
    rng: Seed = None,
    threads: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> Values:
    """action_values"""
    request = Request(
        read_source(source),
        {None: read_query(policy, behavior, q, v, clip, baseline)},
        _read_estimator(estimator),
        read_estimand(gamma, time_limit, reward, lookahead, tail, return_range, visits),
        read_simulation(episodes, tolerance, start, first_action, exploring_starts, max_steps),
        read_uncertainty("t", confidence_level),
        Resources(threads, executor, progress),
        rng,
    )
    return _table(request, "pairs")


def _read_estimator(name: str) -> dict[str, Estimator]:
    return {name: ESTIMATORS[choice("estimator", name, [name for name, it in ESTIMATORS.items() if it.recursion])]}


def _table(request: Request, cells: Cells) -> Values:
    if request.estimand.time_limit is not None:
        refuse(
            request.estimand,
            "for a table, which has no clock. policy_value gives the return within a limit",
            "time_limit",
        )
    with request.checked().run() as run:
        if isinstance(request.source, Sampler):
            return simulate_table(request.source, request, cells, run)
        return tabulate_log(request.source, request, cells, run)
