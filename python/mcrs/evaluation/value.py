"""The value of a policy, alone or beside others, and the distribution of its return."""

import contextlib
import math
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any, TypeVar

from numpy.typing import ArrayLike

from mcrs import _native
from mcrs.core.arguments import shown
from mcrs.core.docstrings import documented
from mcrs.core.errors import TruncatedError
from mcrs.core.types import DEFAULT, PolicyLike, Seed, StartLike, StepLimit, TableLike
from mcrs.engine.run import Resources, Run, draw_seed
from mcrs.environments.sampler import Sampler
from mcrs.estimators import report
from mcrs.estimators.distribution import distribution
from mcrs.estimators.intervals import Student
from mcrs.estimators.terms import EpisodeTerms
from mcrs.evaluation.passes import Samples, passes_of, read_log, rereads
from mcrs.evaluation.request import (
    Request,
    Source,
    estimators_that,
    read_estimand,
    read_estimators,
    read_query,
    read_simulation,
    read_source,
    read_uncertainty,
)
from mcrs.evaluation.simulated import Rollouts, doublings
from mcrs.evaluation.simulated_tables import simulate_mean_return
from mcrs.logs.log import Log
from mcrs.results.comparison import Comparison
from mcrs.results.distribution import Distribution
from mcrs.results.estimate import Estimate

T = TypeVar("T")
Answer = TypeVar("Answer", Estimate, Comparison)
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
        read_source(source),
        {None: read_query(policy, behavior, q, v, clip, baseline, max_ratio)},
        read_estimators([estimator]),
        read_estimand(gamma, time_limit, reward, lookahead, tail, return_range),
        read_simulation(episodes, tolerance, start, first_action, exploring_starts, max_steps),
        read_uncertainty(interval, confidence_level, n_resamples),
        Resources(threads, executor, progress),
        rng,
    )
    return _estimate(request.checked())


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
        Any of "is", "wis", "pdis", "wpdis", "dais", "wdais", "dr", "wdr", "model", "mis" and "magic", which
        `policy_value` describes. Those that fit a model, as "wdr" and "model" do, need the policies as tables and
        not as columns.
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
    if isinstance(v, str) and len(policies) > 1:
        raise ValueError(
            "v is the mean of q under one policy, so one column cannot serve several: pass v= a dict of columns by the "
            "name of the policy"
        )
    qs, vs = _by_policy("q", q, policies), _by_policy("v", v, policies)
    request = Request(
        read_source(source),
        {
            name: read_query(it, behavior, qs[name], vs[name], clip, baseline, max_ratio)
            for name, it in policies.items()
        },
        read_estimators(estimators),
        read_estimand(gamma, time_limit, reward, lookahead, tail, return_range),
        read_simulation(episodes, tolerance, start, first_action, exploring_starts, max_steps),
        read_uncertainty(interval, confidence_level, n_resamples),
        Resources(threads, executor, progress),
        rng,
    ).checked()
    if isinstance(request.source, Sampler) and behavior is None:
        return _compare_on_policy(request)
    with request.run() as run:
        return _to_tolerance(request, run, _comparison)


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
        read_source(source),
        {None: read_query(policy, behavior, max_ratio=max_ratio)},
        read_estimators(["wis"]),
        read_estimand(gamma, time_limit, reward, None, tail, return_range),
        read_simulation(episodes, None, start, first_action, exploring_starts, max_steps),
        read_uncertainty("likelihood", confidence_level),
        Resources(threads, executor, progress),
        rng,
    )
    with request.checked().run() as run:
        return next(
            _answers(request, run, lambda samples, request: distribution(samples[None], request.uncertainty.level))
        )


def _estimate(request: Request) -> Estimate:
    """Of one policy, by one estimator."""
    ((name, estimator),), uncertainty = request.estimators.items(), request.uncertainty
    is_plain = estimator.is_plain_mean and isinstance(request.source, Sampler) and request.query.behavior is None
    if is_plain and uncertainty.is_automatic:
        uncertainty = uncertainty._replace(method=Student())
    with request.run() as run:
        if (
            isinstance(request.source, Sampler)
            and is_plain
            and not (uncertainty.method and uncertainty.method.needs_episodes)
        ):
            # A simulator that cuts episodes by itself needs them all looked at, as a log does.
            with contextlib.suppress(TruncatedError):
                return simulate_mean_return(request.source, request, run)
        return _to_tolerance(
            request, run, lambda samples, _: report.estimate(samples[None], name, estimator, uncertainty)
        )


def _comparison(samples: Samples, request: Request) -> Comparison:
    estimates = {
        (policy, name): report.estimate(sample, name, estimator, request.uncertainty)
        for policy, sample in samples.items()
        for name, estimator in request.estimators.items()
    }
    gains = {policy: report.improvement(it, request.uncertainty, len(samples)) for policy, it in samples.items()}
    return Comparison(estimates, gains, float(next(iter(samples.values()))[EpisodeTerms].returns.mean()))


def _compare_on_policy(request: Request) -> Comparison:
    """Each policy is simulated by itself."""
    seeds, estimates = [draw_seed(request.rng) + place for place in range(len(request.queries))], {}
    for (policy, query), seed in zip(request.queries.items(), seeds, strict=True):
        for name, estimator in request.estimators.items():
            own = query if "q" in estimator.keywords else query._replace(q=None)
            estimates[policy, name] = _estimate(
                request._replace(queries={None: own}, estimators={name: estimator}, rng=seed)
            )
    return Comparison(estimates, {}, None)


def _by_policy(role: str, given: Mapping[Hashable, T] | T, names: Collection[Hashable]) -> Mapping[Hashable, T]:
    if not isinstance(given, Mapping):
        return dict.fromkeys(names, given)
    if set(given) != set(names):
        raise ValueError(f"as a dict, {role} needs an entry for each of the policies {list(names)}")
    return given


def _to_tolerance(request: Request, run: Run, answer_of: Callable[[Samples, Request], Answer]) -> Answer:
    """The first answer whose intervals all hold and are narrow enough, or else the last."""
    for answer in _answers(request, run, answer_of):
        if request.simulation.tolerance is None:
            return answer
        estimates = answer.estimates.values() if isinstance(answer, Comparison) else [answer]
        if converged := all(_width(it) <= 2 * request.simulation.tolerance for it in estimates):
            break
    return replace(answer, converged=converged)


def _width(estimate: Estimate) -> float:
    interval = estimate.confidence_interval
    return (
        interval.high - interval.low if interval and not estimate.doubts and interval.high >= interval.low else math.inf
    )


def _answers(request: Request, run: Run, answer_of: Callable[[Samples, Request], T]) -> Iterator[T]:
    """The one answer from a log, or from an environment one at each doubling of the episodes."""
    if not isinstance(sampler := request.source, Sampler):
        samples = read_log(sampler, request, run)
        yield run.finish(lambda: answer_of(samples, request))
        return
    if (episodes := request.simulation.episodes or 0) > MAX_KEPT_EPISODES and request.simulation.tolerance is None:
        raise ValueError(
            f"this keeps a few numbers for each episode, so {episodes:,} are too many: the limit is "
            f"{MAX_KEPT_EPISODES:,}. Only on-policy simulation with the t interval keeps none"
        )
    rollouts, seed, counts = Rollouts(sampler, request), draw_seed(request.rng), _native.Counts()
    if rollouts.sets_first_action and any(it.needs_value_model for it in request.estimators.values()):
        followers = estimators_that(lambda it: it.needs_value_model)
        raise ValueError(f"{followers} follow the policy from the first step, so the first action cannot be set")
    for total in doublings(sampler, request.simulation, counts, run, MAX_KEPT_EPISODES // 8):
        counts.episodes = counts.steps = counts.chunks = 0  # each look plays all its episodes afresh
        yield _from_played(rollouts, rollouts.parts(total, seed, counts, run), total, request, run, answer_of)


def _from_played(
    rollouts: Rollouts,
    parts: Iterator[Log],
    episodes: int,
    request: Request,
    run: Run,
    answer_of: Callable[[Samples, Request], T],
) -> T:
    """The parts are kept only if they are to be read again."""
    if not rereads(passes_of(request.estimators.values(), request.query)):
        samples = rollouts.read(parts, episodes, run)
        return run.finish(lambda: answer_of(samples, request))
    kept: list[Log] = []
    with run.until_interrupted():
        kept.extend(parts)
    return run.finish(lambda: answer_of(rollouts.read(kept, episodes, run), request), has_work=bool(kept))
