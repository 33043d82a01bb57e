"""Plays episodes and keeps them."""

from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np

from mcrs import _native
from mcrs.core.arguments import whole
from mcrs.core.docstrings import documented
from mcrs.core.matching import playable
from mcrs.core.policy_table import PolicyTable
from mcrs.core.space import Space
from mcrs.core.types import DEFAULT, Codes, Executor, Ints, PolicyLike, Seed, StartLike, StepLimit
from mcrs.engine.records import PlaySpec
from mcrs.engine.run import Resources, Run, draw_seed
from mcrs.environments.environment import Environment, as_environment
from mcrs.logs.episodes import Episodes
from mcrs.logs.log import Log

BLOCK = 1 << 15


@documented("environment")
def rollout(
    env: Environment,
    policy: PolicyLike,
    *,
    episodes: int,
    start: StartLike = None,
    first_action: Hashable = None,
    exploring_starts: bool = False,
    time_limit: StepLimit = DEFAULT,
    max_steps: StepLimit = DEFAULT,
    rng: Seed = None,
    threads: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> Episodes:
    """Play episodes of a policy, cut at the time limit, and keep them as a log.

    Parameters
    ----------
    episodes : int
        How many episodes to play.

    Returns
    -------
    Episodes
        Its `behavior_prob` is the probability that each action really had: for a first action that the start sets,
        that is its probability under the start.

    Raises
    ------
    NonTerminatingError
        If there is no time limit and the policy may never end, or an episode passes `max_steps`.
    """
    sampler = as_environment(env).sampler
    episodes, player = whole("episodes", episodes), playable(policy, sampler.space)
    first, limit = sampler.start(start, first_action, exploring_starts), sampler.limit(time_limit)
    if limit is None:
        sampler.may_never_end(player, first, 1.0)
    play = sampler.play(player, first, limit, max_steps)
    with sampler.run(Resources(threads, executor, progress)) as run:
        run.total = episodes
        log = record(sampler.space, player, play, episodes, draw_seed(rng), _native.Counts(), run)
        return run.finish(lambda: Episodes(log))


def record(
    space: Space, policy: PolicyTable, play: PlaySpec, episodes: int, seed: int, counts: _native.Counts, run: Run
) -> Log:
    """Plays `episodes` more, after those in `counts`, or as many as it can before Ctrl-C."""
    columns, first_id, n_actions = dict[str, Any](), counts.episodes, len(space.actions)
    with run.until_interrupted(), space.labelling:
        run.drive(partial(_native.rollout, play, n_actions), seed, counts, episodes, columns)
    if not len(columns.get("lengths", ())):
        raise KeyboardInterrupt

    def pairs(rows: Ints | slice) -> Codes:
        return np.asarray(columns["state"][rows] * np.int32(n_actions) + columns["action"][rows])

    offsets = np.concatenate([[0], columns.pop("lengths").cumsum()])
    behavior_prob = np.empty(offsets[-1])
    for first in range(0, len(behavior_prob), BLOCK):  # or the indices would take more memory than the column
        rows = slice(first, first + BLOCK)
        behavior_prob[rows] = policy.probabilities.take(pairs(rows))
    if play.start is not None and play.start.by_pair:
        cells, probabilities = play.start.cells, play.start.probabilities
        states = np.unique(cells // n_actions, return_inverse=True)[1]
        given_state = probabilities / np.bincount(states, probabilities)[states]
        behavior_prob[offsets[:-1]] = given_state[np.searchsorted(cells, pairs(offsets[:-1]))]
    columns |= {"ids": np.arange(first_id, first_id + len(offsets) - 1), "behavior_prob": behavior_prob}
    shared = {name: getattr(space, name) for name in ("states", "actions", "allowed", "is_ordered", "layout")}
    return Log(offsets, time_limit=play.cut_at, **columns, **shared)


def record_all(
    space: Space, policy: PolicyTable, play: PlaySpec, episodes: int, seed: int, counts: _native.Counts, run: Run
) -> Log:
    """For episodes that are of no use unless they are all there."""
    log = record(space, policy, play, episodes, seed, counts, run)
    if run.is_interrupted:
        raise KeyboardInterrupt
    return log
