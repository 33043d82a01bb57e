"""The value of a policy, alone or beside others, and the distribution of its return."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from numpy.typing import ArrayLike

from mcrs import _native
from mcrs.core.arguments import shown
from mcrs.core.docstrings import documented
from mcrs.core.errors import Interrupted, TruncatedError
from mcrs.core.types import DEFAULT, Executor, PolicyLike, Seed, StartLike, StepLimit, TableLike
from mcrs.engine.run import Resources, Run, draw_seed
from mcrs.environments.sampler import Sampler
from mcrs.estimators import report
from mcrs.estimators.intervals import Student
from mcrs.estimators.terms import EpisodeTerms
from mcrs.evaluation import keywords
from mcrs.evaluation.passes import Samples, passes_of, read_log, rereads
from mcrs.evaluation.request import Request, Source, estimators_that
from mcrs.evaluation.simulated import PlayPlan, doublings
from mcrs.evaluation.simulated_tables import simulate_mean_return
from mcrs.logs.log import Log
from mcrs.results.comparison import Comparison
from mcrs.results.distribution import Distribution
from mcrs.results.estimate import Estimate

T = TypeVar("T")
Answer = TypeVar("Answer", Estimate, Comparison, Distribution)
MAX_KEPT_EPISODES = 500_000_000


@documented()
def policy_value(
    source: Source,
    policy: PolicyLike | str | None = None,
    *,
    episodes: int | None = None,
    tolerance: float | None = None,
    gamma: float = 1.0,
    start: StartLike = None,
    first_action: Hashable = None,
    exploring_starts: bool = False,
    time_limit: StepLimit = DEFAULT,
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
    interval: str | None = "auto",
    confidence_level: float = 0.95,
    n_resamples: int = 1000,
    return_range: tuple[float, float] | None = None,
    max_ratio: float | None = None,
    rng: Seed = None,
    threads: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> Estimate:
    """Estimate the expected return of an episode, within the time limit, with an interval and a verdict.

    "This log cannot tell" is a normal result, so look at `reliable` and `reasons`. A policy that was learned from
    the same episodes is refused: use `Episodes.split` first. On an environment, "dr", "wdr", "model" and "magic"
    cannot go with a start that sets the first action.

    Parameters
    ----------

    Returns
    -------
    Estimate

    Raises
    ------
    NonTerminatingError
        If γ = 1, there is no time limit and a policy may never end; or if an episode passes `max_steps`.
    SupportError
        If, on an `MDP`, the target takes an action that `behavior` never does. On a log that goes in `reasons`.

    Examples
    --------
    >>> from mcrs import Episodes, policy_value
    >>> rows = {"reward": [1, 0], "behavior_prob": [0.25, 0.5], "new": [0.75, 0.5]}
    >>> log = Episodes.from_frame(rows, episode=None, extra="new")
    >>> policy_value(log, "new").value, policy_value(log, "new", estimator="is").value
    (0.75, 1.5)
    """
    request = Request(
        keywords.source(source),
        {None: keywords.query(policy, behavior, q, v, clip, baseline, max_ratio)},
        keywords.estimator(estimator),
        keywords.estimand(gamma, time_limit, reward, lookahead, tail, return_range),
        keywords.simulation(episodes, tolerance, start, first_action, exploring_starts, max_steps),
        keywords.uncertainty(interval, confidence_level, n_resamples),
        Resources(threads, executor, progress),
        rng,
    )
    return _value(request.checked())


@documented()
def compare(
    source: Source,
    policies: Mapping[Any, PolicyLike | str | None],
    *,
    estimators: Iterable[str] = ("wis", "wdr", "model"),
    episodes: int | None = None,
    tolerance: float | None = None,
    gamma: float = 1.0,
    start: StartLike = None,
    first_action: Hashable = None,
    exploring_starts: bool = False,
    time_limit: StepLimit = DEFAULT,
    max_steps: StepLimit = DEFAULT,
    reward: str | None = None,
    behavior: PolicyLike | None = None,
    q: ArrayLike | str | Mapping[Any, ArrayLike | str] | None = None,
    v: str | Mapping[Any, str] | None = None,
    clip: float | None = None,
    baseline: float | None = None,
    lookahead: int | None = None,
    tail: TableLike | None = None,
    interval: str | None = "auto",
    confidence_level: float = 0.95,
    n_resamples: int = 1000,
    return_range: tuple[float, float] | None = None,
    max_ratio: float | None = None,
    rng: Seed = None,
    threads: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> Comparison:
    """Estimate the values of several policies, by several estimators, in shared passes over one log.

    Each policy also gets its improvement on the behaviour policy. On an environment without `behavior`, each policy
    is simulated by itself, and there is no behaviour policy to improve on.

    Parameters
    ----------
    policies : dict
        The policies by name, each in any form that `policy_value` takes.
    estimators : str or iterable of str
        Any that `policy_value` takes. Those that fit a model, as "wdr" and "model" do, need the policies as tables
        and not as columns.
    q : Values, array_like, str or dict, optional
        The value model of "dr" and "wdr": an (S, A) table, the name of an `extra` column with the value of each
        logged pair, or a dict of those by the name of the policy. By default one is fitted for each policy.
    v : str or dict, optional
        With columns for `q`: the `extra` column with the mean of q under the policy in each state. Several
        policies need a dict of columns by name.

    Returns
    -------
    Comparison

    Raises
    ------
    NonTerminatingError
        If γ = 1, there is no time limit and a policy may never end; or if an episode passes `max_steps`.
    SupportError
        If, on an `MDP`, a policy takes an action that `behavior` never does. On a log that goes in `reasons`.
    """
    if not isinstance(policies, Mapping) or not policies:
        raise TypeError(f"policies must be a dict of one or more policies by name, not {shown(policies)}")
    qs, vs = _by_policy("q", q, policies), _by_policy("v", v, policies)
    if isinstance(v, str) and len(policies) > 1:
        raise ValueError(
            "v is the mean of q under one policy, so one column cannot serve several: pass v= a dict of columns by the "
            "name of the policy"
        )
    queries = {
        name: keywords.query(policy, behavior, qs[name], vs[name], clip, baseline, max_ratio)
        for name, policy in policies.items()
    }
    request = Request(
        keywords.source(source),
        queries,
        keywords.estimators(estimators),
        keywords.estimand(gamma, time_limit, reward, lookahead, tail, return_range),
        keywords.simulation(episodes, tolerance, start, first_action, exploring_starts, max_steps),
        keywords.uncertainty(interval, confidence_level, n_resamples),
        Resources(threads, executor, progress),
        rng,
    ).checked()
    if isinstance(request.source, Sampler) and behavior is None:
        return _compare_on_policy(request)
    with request.run() as run:
        return _answer(request, run, _comparison)


@documented()
def return_distribution(
    source: Source,
    policy: PolicyLike | str | None = None,
    *,
    episodes: int | None = None,
    gamma: float = 1.0,
    start: StartLike = None,
    first_action: Hashable = None,
    exploring_starts: bool = False,
    time_limit: StepLimit = DEFAULT,
    max_steps: StepLimit = DEFAULT,
    reward: str | None = None,
    behavior: PolicyLike | None = None,
    tail: TableLike | None = None,
    confidence_level: float = 0.95,
    return_range: tuple[float, float] | None = None,
    max_ratio: float | None = None,
    rng: Seed = None,
    threads: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> Distribution:
    """Estimate the distribution of an episode's return G, within the time limit.

    Its CDF at x is the "wis" value of [G ≤ x]. Its band holds at all x together.

    Parameters
    ----------
    episodes : int, optional
        How many episodes to play. An environment needs it.
    tail : float, optional
        What to count after a cut, such as 0, in place of `time_limit`. A table of values cannot finish cut
        episodes here, as a mean says nothing of a distribution.
    return_range : (float, float), optional
        The least and the most that a return can be. Without it, `cvar_interval` has no lower end, and the intervals
        of extreme quantiles are unbounded.

    Returns
    -------
    Distribution

    Raises
    ------
    NonTerminatingError
        If γ = 1, there is no time limit and a policy may never end; or if an episode passes `max_steps`.
    SupportError
        If, on an `MDP`, the target takes an action that `behavior` never does. On a log that goes in `reasons`.

    Examples
    --------
    >>> from mcrs import Episodes, return_distribution
    >>> returns = return_distribution(Episodes.from_frame({"reward": [1, 2, 3, 6]}, episode=None))
    >>> returns.cdf(2), returns.quantile(0.75), returns.cvar(0.5)
    (0.5, 3.0, 1.5)
    """
    request = Request(
        keywords.source(source),
        {None: keywords.query(policy, behavior, None, None, None, None, max_ratio)},
        keywords.estimator("wis"),
        keywords.estimand(gamma, time_limit, reward, None, tail, return_range),
        keywords.simulation(episodes, None, start, first_action, exploring_starts, max_steps),
        keywords.uncertainty("likelihood", confidence_level),
        Resources(threads, executor, progress),
        rng,
    )
    with request.checked().run() as run:
        return _answer(request, run, _distribution)


def _value(request: Request) -> Estimate:
    """Of one policy, by one estimator."""
    source = request.source
    with request.run() as run:
        if isinstance(source, Sampler) and request.query.behavior is None and request.estimator.is_plain_mean:
            if request.uncertainty.is_automatic:
                request = request._replace(uncertainty=request.uncertainty._replace(method=Student()))
            if request.uncertainty.method is None or not request.uncertainty.method.needs_episodes:
                # If a simulator cuts episodes by itself, they are played again below, and read as a log.
                with contextlib.suppress(TruncatedError):
                    return simulate_mean_return(source, request, run)
        return _answer(request, run, _estimate)


def _estimate(request: Request, samples: Samples) -> Estimate:
    (name,) = request.estimators
    return report.estimate(samples[None], name, request.estimator, request.uncertainty)


def _distribution(request: Request, samples: Samples) -> Distribution:
    return report.distribution(samples[None], request.uncertainty.level)


def _comparison(request: Request, samples: Samples) -> Comparison:
    estimates, gains = {}, {}
    for policy, sample in samples.items():
        for name, estimator in request.estimators.items():
            estimates[policy, name] = report.estimate(sample, name, estimator, request.uncertainty)
        gains[policy] = report.improvement(sample, request.uncertainty, len(samples))
    return Comparison(estimates, gains, float(sample[EpisodeTerms].returns.mean()))


def _compare_on_policy(request: Request) -> Comparison:
    """Each policy is simulated by itself."""
    seeds = [draw_seed(request.rng) + place for place in range(len(request.queries))]
    estimates: dict[tuple[Any, str], Estimate] = {}
    for (policy, query), seed in zip(request.queries.items(), seeds, strict=True):
        for name, estimator in request.estimators.items():
            own = query if estimator.takes_q else query._replace(q=None)
            alone = request._replace(queries={None: own}, estimators={name: estimator}, rng=seed)
            try:
                estimates[policy, name] = _value(alone)
            except Interrupted as stop:
                raise Interrupted(partial(_compared_so_far, estimates, (policy, name), stop)) from stop
    return Comparison(estimates, {}, None)


def _compared_so_far(finished: dict[tuple[Any, str], Estimate], key: tuple[Any, str], stop: Interrupted) -> object:
    estimates = finished if stop.partial is None else finished | {key: stop.partial}
    return Comparison(estimates, {}, None) if estimates else None


def _by_policy(role: str, given: Mapping[Hashable, T] | T, names: Collection[Hashable]) -> Mapping[Hashable, T]:
    if not isinstance(given, Mapping):
        return dict.fromkeys(names, given)
    if set(given) != set(names):
        raise ValueError(f"as a dict, {role} needs an entry for each of the policies {list(names)}")
    return given


def _answer(request: Request, run: Run, result_of: Callable[[Request, Samples], Answer]) -> Answer:
    """The `result_of` a sample for each policy. With a tolerance, the episodes are doubled until it is met."""
    source, simulation = request.source, request.simulation
    if not isinstance(source, Sampler):
        samples = read_log(source, request, run)
        return run.finish(lambda: result_of(request, samples))
    if (simulation.episodes or 0) > MAX_KEPT_EPISODES and simulation.tolerance is None:
        raise ValueError(
            f"this keeps a few numbers for each episode, so {simulation.episodes:,} are too many: the limit is "
            f"{MAX_KEPT_EPISODES:,}. Only on-policy simulation with the t interval keeps none"
        )
    plan = PlayPlan(source, request)
    seed, counts = draw_seed(request.rng), _native.Counts()
    if plan.sets_first_action and any(it.needs_value_model for it in request.estimators.values()):
        followers = estimators_that("needs_value_model")
        raise ValueError(f"{followers} follow the policy from the first step, so the first action cannot be set")

    def played_afresh(episodes: int) -> Answer:
        counts.episodes = counts.steps = counts.chunks = 0
        parts, kept = plan.parts(episodes, seed, counts, run), list[Log]()
        if not rereads(passes_of(request.estimators.values(), request.query)):
            samples = plan.read(parts, episodes, run)
            return run.finish(lambda: result_of(request, samples))
        with run.until_interrupted():
            kept.extend(parts)
        return run.finish(lambda: result_of(request, plan.read(kept, episodes, run)), has_work=bool(kept))

    for episodes in doublings(source, simulation, counts, run, MAX_KEPT_EPISODES // 8):
        found = played_afresh(episodes)
        if simulation.tolerance is None or isinstance(found, Distribution):
            return found
        estimates = found.estimates.values() if isinstance(found, Comparison) else [found]
        found = replace(found, converged=all(_meets(it, simulation.tolerance) for it in estimates))
        if found.converged:
            break
    return found


def _meets(estimate: Estimate, tolerance: float) -> bool:
    """An interval that may not hold does not."""
    interval = estimate.confidence_interval
    return interval is not None and not estimate.doubts and 0 <= interval.high - interval.low <= 2 * tolerance
