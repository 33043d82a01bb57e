"""Several policies side by side, and the differences between them."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike

from mcrs.core.arguments import as_list, flag, shown
from mcrs.core.docstrings import documented
from mcrs.core.rules import HasCode
from mcrs.core.types import DEFAULT, Executor, Learner, PolicyLike, Seed, StartLike, StepLimit, TableLike, is_learner
from mcrs.engine.run import Resources
from mcrs.environments.sampler import Sampler
from mcrs.estimators import report
from mcrs.estimators.evidence import evidence
from mcrs.estimators.quantity import Quantity
from mcrs.estimators.sample import Query
from mcrs.estimators.simultaneous import MOST_CORRELATED, bonferroni_level, simultaneous_level
from mcrs.evaluation import keywords
from mcrs.evaluation.answer import answer, estimate_of
from mcrs.evaluation.learning import with_models_fitted
from mcrs.evaluation.paired import compare_on_policy
from mcrs.evaluation.passes import Samples, read_policies
from mcrs.evaluation.request import Request, Source
from mcrs.logs.log import Log
from mcrs.logs.partitions import Parts, in_memory
from mcrs.logs.row_policies import RowRule
from mcrs.logs.scans.scanned import Scanned
from mcrs.logs.subgroups import subgroups
from mcrs.results.comparison import Comparison, Differences
from mcrs.results.estimate import Estimate


@documented()
def compare(
    source: Source,
    policies: Mapping[Any, PolicyLike | str | None],
    *,
    by: str | Iterable[str] | None = None,
    markov: bool = False,
    estimators: Iterable[str] | None = None,
    episodes: int | None = None,
    tolerance: float | None = None,
    gamma: float = 1.0,
    start: StartLike = None,
    first_action: Hashable = None,
    exploring_starts: bool = False,
    time_limit: StepLimit = DEFAULT,
    max_steps: StepLimit = DEFAULT,
    reward: str | None = None,
    behavior: PolicyLike | Learner | None = None,
    q: ArrayLike | str | Learner | Mapping[Any, ArrayLike | str | Learner] | None = None,
    v: str | Mapping[Any, str] | None = None,
    clip: float | None = None,
    baseline: float | None = None,
    lookahead: int | None = None,
    tail: TableLike | None = None,
    censoring: str | Learner | None = None,
    folds: int | str = 5,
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

    Each policy also gets its improvement on the behaviour policy, and its difference from each other one. Those are
    paired, by the first estimator and the chosen interval, and all their intervals hold together.

    On an environment without `behavior`, each policy plays its own episodes, and there is none to improve on. They
    all meet the same luck, which makes their differences far more precise, and `tolerance` is for those. That needs
    the default or "t" interval, and a first estimator that is the plain mean on-policy, as the default is.

    Parameters
    ----------
    policies : dict
        The policies by name, each in any form that `policy_value` takes.
    by : str or list of str, optional
        On a log, an `extra` column or a feature that puts the episodes in subgroups. It must not change within an
        episode. `groups` then has a comparison for each, with intervals that hold in all the groups together.
        scikit-learn estimators are fitted once, to the whole log.
    estimators : str or iterable of str, optional
        Any that `policy_value` takes. By default "wis", "wdr" and "model", or with `markov` "drl" and "wis", or with
        a regressor for `q`, "wdr" and "wis". The default leaves out any that the log or the policies do not suit.
    q : Values, array_like, str, regressor or dict, optional
        The value model of "dr" and "wdr": an (S, A) table, the name of an `extra` column with the value of each
        logged pair, an unfitted scikit-learn regressor, or a dict of those by the name of the policy. A regressor,
        or by default a table, is fitted for each policy.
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
    parts = keywords.source(source)
    if estimators is None and flag("markov", markov):
        estimators = ["drl", "wis"]
    elif estimators is None:
        if not isinstance(parts, Sampler):
            parts, queries = read_policies(parts, queries)  # which shows those that are columns
        estimators = _default_estimators(parts, queries)
    request = Request(
        parts,
        queries,
        keywords.estimators(estimators, markov),
        keywords.estimand(gamma, time_limit, reward, lookahead, tail, return_range, censoring=censoring),
        keywords.simulation(episodes, tolerance, start, first_action, exploring_starts, max_steps),
        keywords.uncertainty(interval, confidence_level, n_resamples),
        Resources(threads, executor, progress),
        rng,
        *keywords.learning(folds, censoring),
        is_comparison=True,
    ).checked()
    if by is not None:
        return _compare_by_group(request, as_list(by))
    if isinstance(request.source, Sampler) and behavior is None:
        return compare_on_policy(request)
    with request.run() as run:
        return answer(request, run, comparison_of)


def _compare_by_group(request: Request, names: list[str]) -> Comparison:
    if isinstance(source := request.source, Sampler):
        raise ValueError("by makes no sense on an environment: it names a column of a log")
    if not names:
        raise ValueError("by is empty")
    source, queries = read_policies(
        in_memory(source, "by") if isinstance(source, list | tuple) else source, request.queries
    )
    selections = subgroups(source, names)
    request = with_models_fitted(source, request._replace(queries=queries))

    def compared(own: Request) -> Comparison:
        with own.run() as run:
            return answer(own, run, comparison_of)

    whole = compared(request)
    # A group may have no episode that shows the log's time limit.
    limit = next(iter(whole.estimates.values())).time_limit or request.estimand.time_limit
    request = request._replace(
        estimand=request.estimand._replace(time_limit=limit),
        uncertainty=request.uncertainty._replace(groups=len(selections)),
    )
    groups = {}
    for label, select in selections.items():
        try:
            groups[label] = compared(request._replace(source=select(request.log)))
        except ValueError as error:
            raise ValueError(f"in the group {label!r}, {error}") from error
    return replace(whole, groups=groups, by=tuple(names))


def _default_estimators(source: Sampler | Parts, queries: Mapping[Hashable, Query]) -> list[str]:
    """Those that need a table of the policy, or states, are left out if there are none."""
    if isinstance(source, Sampler) and all(it.behavior is None and it.q is None for it in queries.values()):
        has_code = any(isinstance(it.policy, HasCode) for it in queries.values())
        if source.space.is_open or has_code:
            return ["wis"]
    if all(is_learner(it.q) for it in queries.values()):
        return ["wdr", "wis"]
    if not any(isinstance(it.policy, str) for it in queries.values()):
        is_by_row = any(isinstance(it.policy, RowRule) for it in queries.values())
        is_stateless = isinstance(source, Log) and source.state is None
        is_stateless |= isinstance(source, Scanned) and not source.reading.roles.several["state"]
        return ["wis", "wdr"] if is_by_row or is_stateless else ["wis", "wdr", "model"]
    return ["wis", "wdr"] if all(it.q is not None for it in queries.values()) else ["wis"]


def comparison_of(request: Request, samples: Samples) -> Comparison:
    estimates = {
        (policy, name): estimate_of(sample, name, request)
        for policy, sample in samples.items()
        for name in request.estimators
    }
    name, uncertainty, logged = next(iter(request.estimators)), request.uncertainty, next(iter(samples.values())).logged
    assert logged is not None
    gains = {policy: Quantity(sample, name, request.estimator, logged) for policy, sample in samples.items()}
    level = bonferroni_level(uncertainty.level_in_a_group, len(samples) + 1)
    if uncertainty.method and not uncertainty.method.holds_at_any_size and 1 < len(samples) < MOST_CORRELATED:
        points = [*(it.points[0] for it in gains.values()), evidence(logged).mean_return]
        level = simultaneous_level(uncertainty.level_in_a_group, [it.for_covariances for it in points])

    def difference(first: Hashable, second: Hashable) -> Estimate:
        quantity = Quantity(samples[first], name, request.estimator, samples[second])
        return report.estimate(quantity, "", uncertainty, level)

    subject = "Improvement on the policy that made the log"
    improvement = {policy: report.estimate(gains.pop(policy), subject, uncertainty, level) for policy in samples}
    return Comparison(
        estimates, improvement, evidence(logged).mean_return.value, None, Differences(samples, difference)
    )


def _by_policy[T](role: str, given: Mapping[Hashable, T] | T, names: Collection[Hashable]) -> Mapping[Hashable, T]:
    if not isinstance(given, Mapping):
        return dict.fromkeys(names, given)
    if set(given) != set(names):
        raise ValueError(f"as a dict, {role} needs an entry for each of the policies {list(names)}")
    return given
