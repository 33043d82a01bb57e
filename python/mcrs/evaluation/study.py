"""How estimators behave, over many logs from a known model."""

import contextlib
import math
from collections.abc import Hashable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from mcrs import _native, exact
from mcrs.core.arguments import MAX_SIZE, as_list, flag, shown, whole
from mcrs.core.docstrings import documented
from mcrs.core.types import DEFAULT, Executor, Floats, PolicyLike, Seed, StartLike, StepLimit, TableLike
from mcrs.engine.run import ALONE, Resources, Run, draw_seed
from mcrs.environments.mdp import MDP
from mcrs.estimators.quantity import Quantity
from mcrs.evaluation import keywords
from mcrs.evaluation.request import Request
from mcrs.evaluation.simulated import PlayPlan
from mcrs.policy import Policy
from mcrs.results.study import Study

TASKS, MOST_RUNS_A_TASK = 32, 50


@documented("environment")
def study(
    env: MDP,
    policy: PolicyLike,
    *,
    behavior: PolicyLike | None = None,
    markov: bool = False,
    estimators: Iterable[str] | None = None,
    episodes: int | Iterable[int],
    runs: int = 100,
    gamma: float = 1.0,
    start: StartLike = None,
    first_action: Hashable = None,
    time_limit: StepLimit = DEFAULT,
    max_steps: StepLimit = DEFAULT,
    q: ArrayLike | None = None,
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
) -> Study:
    """Measure estimators' bias, variance, RMSE and coverage against a policy's exact value.

    Each run plays one log, and the smaller sizes are its first episodes.

    Parameters
    ----------
    env : MDP
        A known model, for the exact value.
    behavior : policy-like, optional
        The policy that plays the logs, by default `policy` itself.
    estimators : str or iterable of str, optional
        Any that `policy_value` takes. By default "is" and "wis", or with `markov` "drl" and "wis".
    episodes : int or iterable of int
        The sizes of log to try.
    runs : int
        How many logs to play.
    q : Values or array_like, optional
        The (S, A) value model of "dr" and "wdr". By default one is fitted to each log.
    tail : Values, array_like, dict or float, optional
        State values under the same `gamma`, with which to finish episodes that the time limit or `lookahead` ends.
        The exact value is then that without a limit. It cannot go with a number for `time_limit`.
    interval : {"auto", "likelihood", "t", "bootstrap", "betting"} or None
        As in `policy_value`, but "auto" is always "likelihood". That is the same for several estimators, and
        "betting" for all; "t" and "bootstrap" give each its own.

    Returns
    -------
    Study

    Raises
    ------
    NonTerminatingError
        If γ = 1, there is no time limit and a policy may never end; or if an episode passes `max_steps`.
    SupportError
        If the policy takes an action that `behavior` never does.
    """
    if not isinstance(env, MDP):
        raise TypeError(f"a study needs the exact value, and so a known model, an MDP: not {shown(env)}")
    sizes = sorted({whole("episodes", it, high=MAX_SIZE) for it in as_list(episodes)})
    default = ["drl", "wis"] if flag("markov", markov) else ["is", "wis"]
    chosen = keywords.estimators(default if estimators is None else estimators, markov)
    if not sizes:
        raise ValueError("episodes is empty")
    runs = whole("runs", runs, high=MAX_SIZE // (10 * len(sizes) * len(chosen)))
    request = Request(
        env.sampler,
        {None: keywords.query(policy, behavior, q, None, clip, baseline, max_ratio)},
        chosen,
        keywords.estimand(gamma, time_limit, None, lookahead, tail, return_range),
        keywords.simulation(sizes[-1], None, start, first_action, False, max_steps),
        keywords.uncertainty(interval, confidence_level, n_resamples),
        Resources(threads, executor, progress),
        rng,
    ).checked()
    plan = PlayPlan(env.sampler, request)
    target, limit = Policy(plan.targets[None]), plan.time_limit
    truth = exact.policy_value(env, target, gamma=gamma, time_limit=limit, start=start, first_action=first_action)
    stop, done = list[bool](), list[Floats]()
    task = partial(_runs, plan, sizes, draw_seed(rng), stop)

    def result() -> Study:
        values, low, high = np.concatenate(done).transpose(3, 1, 2, 0)
        return Study(truth, tuple(chosen), np.array(sizes), values, low, high, request.uncertainty.level)

    with request.run() as run, contextlib.ExitStack() as stack:
        run.total, run.unit, size = runs, "runs", min(math.ceil(runs / TASKS), MOST_RUNS_A_TASK)
        pool = run.executor or (stack.enter_context(ThreadPoolExecutor(run.threads)) if run.threads > 1 else None)
        stack.callback(stop.append, True)
        with run.until_interrupted():
            for part in (pool.map if pool else map)(task, [range(runs)[it : it + size] for it in range(0, runs, size)]):
                done.append(part)
                run.advance(min(len(done) * size, runs))
        return run.finish(result, has_work=bool(done))


class _Stoppable(Run):
    """One thread's share of a study, which only hears of Ctrl-C through `stop`."""

    def __init__(self, stop: list[bool]) -> None:
        super().__init__(ALONE)
        self._stop = stop

    def advance(self, done: int) -> None:
        if self._stop or self.is_interrupted:
            raise KeyboardInterrupt


def _runs(plan: PlayPlan, sizes: Sequence[int], seed: int, stop: list[bool], runs: range) -> Floats:
    """For each run, estimator and size: the estimate, and the ends of its interval."""
    estimators, uncertainty = plan.request.estimators, plan.request.uncertainty
    found, run = np.full((len(runs), len(estimators), len(sizes), 3), np.nan), _Stoppable(stop)
    for number, results in zip(runs, found, strict=True):
        own_seed = (seed + number) % 2**64
        log = plan.record(sizes[-1], own_seed, _native.Counts(), run)
        for column, size in reversed(list(enumerate(sizes))):
            run.advance(0)
            sample = plan.read(log if size == len(log) else log.head(size), size, run, own_seed)[None]
            for row, (name, estimator) in enumerate(estimators.items()):
                quantity = Quantity(sample, name, estimator)
                interval = uncertainty.method and uncertainty.method.interval(quantity, uncertainty.level)
                results[row, column] = quantity.point.value, *(interval or (np.nan, np.nan))
    run.advance(0)
    return found
