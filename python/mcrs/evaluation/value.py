"""The value of a policy, alone or beside others."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from mcrs.arguments import DEFAULT, Default, as_list, choice, number, shown, whole
from mcrs.errors import TruncatedError
from mcrs.evaluation.appraisal import ESTIMATORS, Needs
from mcrs.evaluation.judgement import Judgement
from mcrs.evaluation.played import Played, Stage
from mcrs.keywords import Keywords
from mcrs.policy import PolicyLike
from mcrs.results.comparison import Comparison
from mcrs.results.estimate import Estimate
from mcrs.running import Run, draw_seed, new_counts
from mcrs.sources.environment import Environment
from mcrs.tabulation import simulate_returns, stages

if TYPE_CHECKING:
    from concurrent.futures import Executor

T = TypeVar("T")
INTERVALS = "auto", "likelihood", "t", "bootstrap", "betting"
PLAIN_ON_POLICY = "is", "wis", "pdis", "dais", "wdais", "wpdis"
MAX_KEPT_EPISODES = 500_000_000


def policy_value(
    source: Any,
    policy: PolicyLike | str | None = None,
    *,
    episodes: int | None = None,
    tolerance: float | None = None,
    gamma: float = 1.0,
    start: Any = None,
    first_action: Any = None,
    exploring_starts: bool = False,
    time_limit: int | Default | None = DEFAULT,
    max_steps: int | Default | None = DEFAULT,
    reward: str | None = None,
    behavior: PolicyLike | None = None,
    estimator: str = "wis",
    q: Any = None,
    v: str | None = None,
    clip: float | None = None,
    baseline: float | None = None,
    lookahead: int | None = None,
    tail: Any = None,
    interval: str | None = "auto",
    confidence_level: float = 0.95,
    n_resamples: int = 1000,
    return_range: tuple[float, float] | None = None,
    max_ratio: float | None = None,
    rng: Any = None,
    threads: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> Estimate:
    """The expected return of an episode, within the time limit, with an interval and a verdict.

    On a log, `policy` may be the name of an `extra` column with the target's probability of each logged
    action, or `None` for the policy that made the log. docs/api.md explains every keyword.

    >>> from mcrs import Episodes
    >>> rows = {"reward": [1, 0], "behavior_prob": [0.25, 0.5], "new": [0.75, 0.5]}
    >>> log = Episodes.from_frame(rows, episode=None, extra="new")
    >>> policy_value(log, "new").value, policy_value(log, "new", estimator="is").value
    (0.75, 1.5)
    """
    keywords = Keywords(**locals())
    is_plain = choice("estimator", estimator, ESTIMATORS) in PLAIN_ON_POLICY
    is_simulated = is_plain and isinstance(source, Environment) and behavior is None
    settle(keywords, [estimator], "t" if is_simulated else "likelihood")
    with keywords.run() as run:
        if is_simulated and keywords.interval in ("t", None):
            # A simulator that cuts episodes by itself needs them all looked at, as a log does.
            with contextlib.suppress(TruncatedError):
                return _streamed(keywords, run)
        return judge(keywords, {None: policy}, [estimator], run, lambda judgement: judgement.estimate(None, estimator))


def compare(
    source: Any,
    policies: Mapping[Any, PolicyLike | str | None],
    *,
    estimators: Iterable[str] = ("wis", "wdr", "model"),
    episodes: int | None = None,
    tolerance: float | None = None,
    gamma: float = 1.0,
    start: Any = None,
    first_action: Any = None,
    exploring_starts: bool = False,
    time_limit: int | Default | None = DEFAULT,
    max_steps: int | Default | None = DEFAULT,
    reward: str | None = None,
    behavior: PolicyLike | None = None,
    q: Any = None,
    v: str | Mapping[Any, str] | None = None,
    clip: float | None = None,
    baseline: float | None = None,
    lookahead: int | None = None,
    tail: Any = None,
    interval: str | None = "auto",
    confidence_level: float = 0.95,
    n_resamples: int = 1000,
    return_range: tuple[float, float] | None = None,
    max_ratio: float | None = None,
    rng: Any = None,
    threads: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> Comparison:
    """Several policies and estimators side by side, in shared passes over one log.

    It takes the keywords of `policy_value`, and `q` and `v` may be dicts by the name of the policy. On an
    environment without `behavior`, each policy is simulated by itself, and there is no behaviour policy to improve on.
    """
    arguments = {name: value for name, value in locals().items() if name not in ("policies", "estimators")}
    if not isinstance(policies, Mapping) or not policies:
        raise TypeError(f"policies must be a dict of one or more policies by name, not {shown(policies)}")
    names = estimator_names(estimators)
    keywords = Keywords(**arguments, policy=policies)
    if isinstance(source, Environment) and behavior is None:
        keywords.check_estimators(names, ESTIMATORS)
        own = {name: arguments | {"q": keywords.for_policy(name, policies).q} for name in policies}
        seeds = {name: draw_seed(rng) + place for place, name in enumerate(policies)}
        return Comparison(
            {(name, it): _alone(own[name], policies[name], it, seeds[name]) for name in policies for it in names},
            {},
            None,
        )
    settle(keywords, names, "likelihood")

    def result(judgement: Judgement) -> Comparison:
        estimates = {(name, estimator): judgement.estimate(name, estimator) for name in policies for estimator in names}
        logged = float(next(iter(judgement.appraisals.values())).returns.mean())
        return Comparison(estimates, {name: judgement.improvement(name) for name in policies}, logged)

    with keywords.run() as run:
        return judge(keywords, dict(policies), names, run, result)


def _alone(arguments: dict[str, Any], policy: Any, estimator: str, seed: int) -> Estimate:
    own: dict[str, Any] = {"rng": seed} | ({} if estimator in ("dr", "wdr") else {"q": None})
    return policy_value(**arguments | own, policy=policy, estimator=estimator)


def estimator_names(estimators: Iterable[str]) -> list[str]:
    names = as_list(estimators)
    if not names:
        raise ValueError("estimators is empty")
    return list(dict.fromkeys(choice("estimator", name, ESTIMATORS) for name in names))


def settle(keywords: Keywords, estimators: Sequence[str], automatic: str) -> None:
    """Checks the keywords that concern estimators and intervals, and chooses the interval."""
    keywords.check_estimators(estimators, ESTIMATORS)
    if keywords.interval is not None and choice("interval", keywords.interval, INTERVALS) == "auto":
        keywords.interval = automatic
    keywords.n_resamples = whole("n_resamples", keywords.n_resamples, high=10**8)
    if keywords.max_ratio is not None:
        keywords.max_ratio = number("max_ratio", keywords.max_ratio, 1)
    if keywords.interval != "bootstrap":
        keywords.refuse("without interval='bootstrap'", "n_resamples")
    if keywords.interval is None:
        keywords.refuse("with interval=None", "tolerance", "max_ratio", "confidence_level")
    if keywords.interval == "betting" and keywords.return_range is None:
        raise ValueError("interval='betting' needs return_range, the bounds of an episode's return")
    if keywords.tail is not None and keywords.time_limit is not None:
        keywords.refuse("with tail=, which finishes the episodes. To end them early, use lookahead=", "time_limit")


def _streamed(keywords: Keywords, run: Run) -> Estimate:
    keywords.check_value_model()
    stage = Stage(keywords, {None: keywords.policy})
    play = stage.play._replace(accepts_truncation=keywords.tail is not None)
    estimate = simulate_returns(keywords, stage.player, play, stage.time_limit, run)
    return estimate if keywords.interval else replace(estimate, confidence_interval=None)


def judge(
    keywords: Keywords, policies: dict[Any, Any], estimators: Sequence[str], run: Run, result: Callable[[Judgement], T]
) -> T:
    """The `result` of reading a log, or an environment's episodes as one."""
    if not isinstance(keywords.source, Environment):
        judgement = Judgement(keywords, policies, estimators, run)
        run.partial = lambda: result(judgement) if judgement.is_read else None
        return result(judgement.read())

    if (keywords.episodes or 0) > MAX_KEPT_EPISODES and keywords.tolerance is None:
        raise ValueError(
            f"this keeps a few numbers for each episode, so {keywords.episodes:,} are too many: the limit is "
            f"{MAX_KEPT_EPISODES:,}. Only on-policy simulation with the t interval keeps none"
        )
    stage, seed, counts = Stage(keywords, policies), draw_seed(keywords.rng), new_counts()
    if stage.sets_first_action and Needs(estimators, keywords).value_model:
        raise ValueError(
            "dr, wdr, model and magic follow the policy from the first step, so the first action cannot be set"
        )
    for more in stages(keywords, counts, run, MAX_KEPT_EPISODES // 8):
        answer, played = _judge_played(keywords, stage, estimators, int(counts[0]) + more, seed, run, result)
        if keywords.tolerance is None:
            return answer
        counts[:] = played.counts
        if converged := _widest(answer) <= 2 * keywords.tolerance:
            break
    return replace(answer, converged=converged)  # type: ignore[type-var]


def _judge_played(
    keywords: Keywords,
    stage: Stage,
    estimators: Sequence[str],
    episodes: int,
    seed: int,
    run: Run,
    result: Callable[[Judgement], T],
) -> tuple[T, Played]:
    needs = Needs(estimators, keywords)
    played = Played(stage, episodes, seed, run, keep=needs.rereads)
    models = stage.spreads(keywords, episodes)

    def judgement_of(source: Any) -> Judgement:
        judgement = Judgement(stage.log_keywords(keywords, source), stage.log_policies(), estimators, run, models)
        judgement.timing.is_reported = stage.play.cut_at == stage.time_limit
        return judgement

    def partial() -> T | None:
        if needs.rereads and not judgement.is_read:
            logs = played.kept + played.salvage()
            return result(judgement_of(logs).read()) if logs else None
        for log in played.salvage():
            judgement.add(judgement.timing(log))
        return result(judgement) if judgement.episodes else None

    judgement, run.partial = judgement_of(played), partial
    return result(judgement.read()), played


def _widest(answer: Any) -> float:
    """An interval that may not hold counts as unbounded."""
    estimates: Any = answer.estimates.values() if isinstance(answer, Comparison) else [answer]
    widths = [math.inf if it.doubts else it.confidence_interval.high - it.confidence_interval.low for it in estimates]
    return float(max(width if width >= 0 else math.inf for width in widths))
