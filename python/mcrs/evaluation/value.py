"""The value of a policy, and the distribution of its return."""

from collections.abc import Hashable

from numpy.typing import ArrayLike

from mcrs.core.docstrings import documented
from mcrs.core.types import DEFAULT, Executor, Learner, PolicyLike, Seed, StartLike, StepLimit, TableLike
from mcrs.engine.run import Resources
from mcrs.estimators.distribution import distribution
from mcrs.evaluation import keywords
from mcrs.evaluation.answer import answer, one_value
from mcrs.evaluation.passes import Samples
from mcrs.evaluation.request import Request, Source
from mcrs.results.distribution import Distribution
from mcrs.results.estimate import Estimate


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
    behavior: PolicyLike | Learner | None = None,
    markov: bool = False,
    estimator: str | None = None,
    q: ArrayLike | str | Learner | None = None,
    v: str | None = None,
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
) -> Estimate:
    """Estimate the expected return of an episode, within the time limit, with an interval and a verdict.

    "This log cannot tell" is a normal result, so look at `reliable` and `reasons`. A policy that was learned from
    the same episodes is refused: use `Episodes.split` first. On an environment, "dr", "wdr", "model", "magic" and
    "drl" cannot go with a start that sets the first action.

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
        keywords.estimators([keywords.default_estimator(markov, q) if estimator is None else estimator], markov),
        keywords.estimand(gamma, time_limit, reward, lookahead, tail, return_range, censoring=censoring),
        keywords.simulation(episodes, tolerance, start, first_action, exploring_starts, max_steps),
        keywords.uncertainty(interval, confidence_level, n_resamples),
        Resources(threads, executor, progress),
        rng,
        *keywords.learning(folds, censoring),
    )
    return one_value(request.checked())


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
    behavior: PolicyLike | Learner | None = None,
    tail: TableLike | None = None,
    censoring: str | Learner | None = None,
    folds: int | str = 5,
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
        keywords.estimand(gamma, time_limit, reward, None, tail, return_range, censoring=censoring),
        keywords.simulation(episodes, None, start, first_action, exploring_starts, max_steps),
        keywords.uncertainty("likelihood", confidence_level),
        Resources(threads, executor, progress),
        rng,
        *keywords.learning(folds, censoring),
        needs_distribution=True,
    )
    request = request.checked().acted()
    with request.run() as run:
        return answer(request, run, _distribution)


def _distribution(request: Request, samples: Samples) -> Distribution:
    return distribution(samples[None], request.uncertainty.level)
