"""Plays episodes and keeps them."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from mcrs import _native
from mcrs.arguments import DEFAULT, Default, whole
from mcrs.matching import as_policy
from mcrs.policy import Policy, PolicyLike
from mcrs.running import Run, draw_seed, new_counts
from mcrs.sources.environment import Environment, Play, as_environment
from mcrs.sources.episodes import Episodes

if TYPE_CHECKING:
    from concurrent.futures import Executor

BLOCK = 1 << 15


def rollout(
    env: Environment,
    policy: PolicyLike,
    *,
    episodes: int,
    start: Any = None,
    first_action: Any = None,
    exploring_starts: bool = False,
    time_limit: int | Default | None = DEFAULT,
    max_steps: int | Default | None = DEFAULT,
    rng: Any = None,
    threads: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> Episodes:
    """A log of `episodes` of `policy`, cut at the time limit.

    `behavior_prob` is the probability that each action really had: for a first action that the start
    sets, that is its probability under the start.
    """
    env = as_environment(env)
    episodes, player = whole("episodes", episodes), as_policy(policy, env)
    play = timed_play(env, player, env._start(start, first_action, exploring_starts), time_limit, max_steps)
    with env._run(threads, executor, progress) as run:
        run.total = episodes
        return record(env, player, play, episodes, draw_seed(rng), new_counts(), run)


def timed_play(
    env: Environment,
    policy: Policy,
    start: _native.Start | None,
    time_limit: int | Default | None,
    max_steps: int | Default | None,
) -> Play:
    """Whole episodes, or as much of them as the time limit leaves."""
    limit = env._limit(time_limit)
    if limit is None:
        env._may_never_end(policy, start, 1.0)
    return env._play(policy, start, limit, max_steps)


def record(env: Environment, policy: Policy, play: Play, episodes: int, seed: int, counts: Any, run: Run) -> Episodes:
    """Plays `episodes` more, after those in `counts`."""
    columns: dict[str, Any] = {}
    first_id = int(counts[0])

    def pairs(rows: Any) -> Any:
        return columns["state"][rows] * np.int32(env.n_actions) + columns["action"][rows]

    def log() -> Episodes:
        offsets = np.concatenate([[0], columns.pop("lengths").cumsum()])
        behavior_prob = np.empty(offsets[-1])
        for first in range(0, len(behavior_prob), BLOCK):  # or the indices would take more memory than the column
            rows = slice(first, first + BLOCK)
            behavior_prob[rows] = policy._probabilities.take(pairs(rows))
        if play.start is not None and play.start.by_pair:
            cells, probabilities = play.start.cells, play.start.probabilities
            states = np.unique(cells // env.n_actions, return_inverse=True)[1]
            given_state = probabilities / np.bincount(states, probabilities)[states]
            behavior_prob[offsets[:-1]] = given_state[np.searchsorted(cells, pairs(offsets[:-1]))]
        shared = {name: getattr(env, name) for name in Episodes._SHARED} | {"time_limit": play.cut_at}
        ids = np.arange(first_id, first_id + len(offsets) - 1)
        return Episodes._of(**columns, **shared, offsets=offsets, behavior_prob=behavior_prob, ids=ids)

    run.partial = lambda: log() if len(columns.get("lengths", ())) else None
    with env._labelling:
        run.drive(partial(_native.rollout, play, env.n_actions), seed, counts, episodes, columns)
    return log()
