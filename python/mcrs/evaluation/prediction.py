"""Value tables: V and Q, on-policy and off-policy, from an environment or a log."""

from collections.abc import Hashable

from numpy.typing import ArrayLike

from mcrs.core.docstrings import documented
from mcrs.core.types import DEFAULT, Default, Executor, Learner, PolicyLike, Seed, StartLike, StepLimit, TableLike
from mcrs.engine.records import Cells
from mcrs.engine.run import Resources
from mcrs.environments.sampler import Sampler
from mcrs.estimators.registry import ESTIMATORS
from mcrs.evaluation import keywords
from mcrs.evaluation.learning import with_models_fitted
from mcrs.evaluation.logged_tables import tabulate_log
from mcrs.evaluation.open_tables import simulate_open_table
from mcrs.evaluation.request import Request, Source
from mcrs.evaluation.simulated_tables import simulate_table
from mcrs.results.values import Values

TABLE_ESTIMATORS = {name: it for name, it in ESTIMATORS.items() if it.recursion}


@documented("table")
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
    behavior: PolicyLike | Learner | None = None,
    estimator: str = "wis",
    q: ArrayLike | str | Learner | None = None,
    v: str | None = None,
    clip: float | None = None,
    baseline: float | None = None,
    lookahead: int | None = None,
    tail: TableLike | None = None,
    censoring: str | Learner | None = None,
    folds: int | str = 5,
    confidence_level: float = 0.95,
    return_range: tuple[float, float] | None = None,
    rng: Seed = None,
    threads: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> Values:
    """Estimate V(s): the mean of the returns G_t = R_{t+1} + γ G_{t+1} that follow visits to s.

    A table has no clock, so on an environment it describes the problem without its time limit.

    Parameters
    ----------
    start : label, list, array or dict, optional
        Where episodes begin, by default where the environment has them begin: a state's label, a dict of
        probabilities by label, or a distribution of shape (S,).
    first_action : None
        V follows the policy from the first step, so setting this is an error: use `action_values`.
    exploring_starts : bool
        Begin in every reachable state alike, in place of `start`.

    Returns
    -------
    Values
        Of shape (S,), and NaN for a state that was never visited.

    Raises
    ------
    NonTerminatingError
        If γ = 1 and a policy may never end, or an episode passes `max_steps`.
    SupportError
        If the target takes an action that a known `behavior` never does.

    Examples
    --------
    >>> from mcrs import Episodes, state_values
    >>> log = Episodes.from_frame({"episode": [0, 0, 0], "state": [0, 1, 0], "reward": [1, 2, 4]})
    >>> state_values(log).value, state_values(log, visits="every").value
    (array([7., 6.]), array([5.5, 6. ]))
    """
    request = Request(
        keywords.source(source),
        {None: keywords.query(policy, behavior, q, v, clip, baseline, None)},
        keywords.estimator(estimator, TABLE_ESTIMATORS),
        keywords.estimand(gamma, _no_clock(time_limit), reward, lookahead, tail, return_range, visits, censoring),
        keywords.simulation(episodes, tolerance, start, first_action, exploring_starts, max_steps),
        keywords.uncertainty("t", confidence_level),
        Resources(threads, executor, progress),
        rng,
        *keywords.learning(folds, censoring),
    )
    return _table(request, "states")


@documented("table")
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
    behavior: PolicyLike | Learner | None = None,
    estimator: str = "wis",
    q: ArrayLike | str | Learner | None = None,
    v: str | None = None,
    clip: float | None = None,
    baseline: float | None = None,
    lookahead: int | None = None,
    tail: TableLike | None = None,
    censoring: str | Learner | None = None,
    folds: int | str = 5,
    confidence_level: float = 0.95,
    return_range: tuple[float, float] | None = None,
    rng: Seed = None,
    threads: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> Values:
    """Estimate Q(s, a): the mean of the returns that follow taking a in s, and the policy after that.

    It is `state_values` for pairs. The first action is given, so its ratio is left out. A table has no clock, so on
    an environment it describes the problem without its time limit.

    Parameters
    ----------

    Returns
    -------
    Values
        Of shape (S, A), and NaN for a pair that was never visited.

    Raises
    ------
    NonTerminatingError
        If γ = 1 and a policy may never end, or an episode passes `max_steps`.
    SupportError
        If the target takes an action that a known `behavior` never does.

    Examples
    --------
    >>> from mcrs import Episodes, action_values
    >>> rows = {"episode": [0], "state": [0], "action": [1], "reward": [3], "behavior_prob": [0.5]}
    >>> action_values(Episodes.from_frame(rows), [[1.0, 0.0]], estimator="is").value
    array([[nan,  3.]])
    """
    request = Request(
        keywords.source(source),
        {None: keywords.query(policy, behavior, q, v, clip, baseline, None)},
        keywords.estimator(estimator, TABLE_ESTIMATORS),
        keywords.estimand(gamma, _no_clock(time_limit), reward, lookahead, tail, return_range, visits, censoring),
        keywords.simulation(episodes, tolerance, start, first_action, exploring_starts, max_steps),
        keywords.uncertainty("t", confidence_level),
        Resources(threads, executor, progress),
        rng,
        *keywords.learning(folds, censoring),
    )
    return _table(request, "pairs")


def _no_clock(time_limit: StepLimit) -> Default:
    if time_limit is not None and time_limit is not DEFAULT:
        raise ValueError(
            "time_limit makes no sense for a table, which has no clock. policy_value gives the return within a limit"
        )
    return DEFAULT


def _table(request: Request, cells: Cells) -> Values:
    request = request.checked().acted(needs_states=True)
    with request.run() as run:
        if isinstance(request.source, Sampler):
            simulate = simulate_open_table if request.source.space.is_open else simulate_table
            return simulate(request.source, request, cells, run)
        if request.learners:  # a table has no time limit, which would make some cuts endings
            fitted = with_models_fitted(
                request.source, request._replace(estimand=request.estimand._replace(time_limit=None))
            )
            request = fitted._replace(estimand=request.estimand)
        return tabulate_log(request.log, request, cells, run)
