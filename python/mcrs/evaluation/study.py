"""How estimators behave, over many logs from a known model."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from mcrs import exact
from mcrs.arguments import DEFAULT, MAX_SIZE, Default, Floats, as_list, shown, whole
from mcrs.evaluation.judgement import Judgement
from mcrs.evaluation.played import Stage
from mcrs.evaluation.value import estimator_names, settle
from mcrs.keywords import Keywords
from mcrs.policy import PolicyLike
from mcrs.results.study import Study
from mcrs.running import Run, draw_seed, new_counts
from mcrs.sources.mdp import MDP

if TYPE_CHECKING:
    from concurrent.futures import Executor

TASKS, MOST_RUNS_A_TASK = 32, 50


def study(
    env: MDP,
    policy: PolicyLike,
    *,
    behavior: PolicyLike | None = None,
    estimators: Iterable[str] = ("is", "wis"),
    episodes: int | Iterable[int],
    runs: int = 100,
    gamma: float = 1.0,
    start: Any = None,
    first_action: Any = None,
    time_limit: int | Default | None = DEFAULT,
    max_steps: int | Default | None = DEFAULT,
    q: Any = None,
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
) -> Study:
    """The bias, variance, RMSE and coverage of each estimator at each number of `episodes`, against the exact value.

    Each run plays one log, and the smaller sizes are its first episodes. It takes the keywords of `policy_value`.
    """
    arguments = {
        name: value for name, value in locals().items() if name not in ("env", "estimators", "episodes", "runs")
    }
    if not isinstance(env, MDP):
        raise TypeError(f"a study needs the exact value, and so a known model, an MDP: not {shown(env)}")
    sizes = sorted({whole("episodes", size, high=MAX_SIZE) for size in as_list(episodes)})
    names = estimator_names(estimators)
    if not sizes:
        raise ValueError("episodes is empty")
    runs = whole("runs", runs, high=MAX_SIZE // (10 * len(sizes) * len(names)))
    keywords = Keywords(env, **arguments, episodes=sizes[-1])
    settle(keywords, names, "likelihood")
    stage = Stage(keywords, {None: policy})
    truth = exact.policy_value(
        env,
        stage.targets[None],
        gamma=keywords.gamma,
        time_limit=stage.time_limit,
        start=start,
        first_action=first_action,
    )
    task = partial(
        _runs, stage, replace(stage.log_keywords(keywords, ()), policy=None, rng=None), names, sizes, draw_seed(rng)
    )
    done: list[Floats] = []

    def result() -> Study:
        values, low, high = np.concatenate(done).transpose(3, 1, 2, 0)
        return Study(truth, tuple(names), np.array(sizes), values, low, high, keywords.confidence_level)

    with keywords.run() as run, _pool(run) as pool:
        run.total, run.unit, run.partial = runs, "runs", lambda: result() if done else None
        stop: list[bool] = []
        size = min(math.ceil(runs / TASKS), MOST_RUNS_A_TASK)
        shares = [range(runs)[first : first + size] for first in range(0, runs, size)]
        try:
            for part in (pool.map if pool else map)(partial(task, stop), shares):
                done.append(part)
                run.advance(min(len(done) * size, runs))
        finally:
            stop.append(True)
    return result()


@contextlib.contextmanager
def _pool(run: Run) -> Iterator[Executor | None]:
    from concurrent.futures import ThreadPoolExecutor

    if run.executor is not None or run.threads == 1:
        yield run.executor
        return
    with ThreadPoolExecutor(run.threads) as pool:
        yield pool


class _Stoppable(Run):
    """One thread's share of a study, which only hears of Ctrl-C through `stop`."""

    def __init__(self, stop: list[bool]) -> None:
        super().__init__(1, None, False)
        self._stop = stop

    def advance(self, done: int) -> None:
        if self._stop:
            raise KeyboardInterrupt


def _runs(
    stage: Stage,
    keywords: Keywords,
    estimators: Sequence[str],
    sizes: Sequence[int],
    seed: int,
    stop: list[bool],
    runs: range,
) -> Floats:
    """For each run, estimator and size: the estimate, and the ends of its interval."""
    found, run = np.full((len(runs), len(estimators), len(sizes), 3), np.nan), _Stoppable(stop)
    models = {size: stage.spreads(keywords, size) for size in sizes}
    for number, results in zip(runs, found, strict=True):
        own_seed = (seed + number) % 2**64
        log = stage.record(sizes[-1], own_seed, new_counts(), run)
        for column, size in reversed(list(enumerate(sizes))):
            run.advance(0)
            asked = replace(keywords, source=log if size == len(log) else log._head(size), rng=own_seed)
            judgement = Judgement(asked, stage.log_policies(), estimators, run, models[size]).read()
            for row, estimator in enumerate(estimators):
                fit = judgement.appraisals[None].fit(estimator)
                results[row, column] = fit.value, *(judgement.interval(None, estimator, fit) or (np.nan, np.nan))
    return found
