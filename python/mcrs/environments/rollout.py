"""Plays episodes and keeps them."""

from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np

from mcrs import _native
from mcrs.core.arguments import MAX_SIZE, whole
from mcrs.core.docstrings import documented
from mcrs.core.guides import guide_of
from mcrs.core.matching import playable
from mcrs.core.policy_table import PolicyTable
from mcrs.core.space import Space
from mcrs.core.types import DEFAULT, Executor, Floats, PolicyLike, Seed, StartLike, StepLimit
from mcrs.engine.records import Lookup, PlaySpec, Ratios
from mcrs.engine.run import Resources, Run, draw_seed
from mcrs.environments.discovery import Discovery, Found, reader
from mcrs.environments.environment import Environment, as_environment
from mcrs.environments.sampler import Sampler
from mcrs.logs.episodes import Episodes
from mcrs.logs.log import Log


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
        that is its probability under the start. A policy from `Policy.from_rule` leaves none.

    Raises
    ------
    NonTerminatingError
        If there is no time limit and the policy may never end, or an episode passes `max_steps`.
    """
    own = as_environment(env).sampler
    sampler, policy = own.acted_by(policy, needs_states=True)  # type: ignore[assignment]
    episodes, limit, counts = whole("episodes", episodes), sampler.limit(time_limit), _native.Counts()
    if sampler.space.is_open:
        known, first = open_start(sampler, start, first_action, exploring_starts)
        discovery = Discovery(known, guide_of(policy, sampler.space.actions), first, limit, max_steps)
        play_all = partial(record_open, discovery)
    else:
        player, first = playable(policy, sampler.space), sampler.start(start, first_action, exploring_starts)
        if limit is None:
            sampler.may_never_end(player, first, 1.0)
        play_all = partial(record, sampler.space, player, sampler.play(player, first, limit, max_steps))
    with sampler.run(Resources(threads, executor, progress)) as run:
        run.total = episodes
        log = play_all(episodes, draw_seed(rng), counts, run)
        return run.finish(lambda: Episodes(log if sampler is own else log.changed(behavior_prob=None)))


def open_start(
    sampler: Sampler, start: StartLike, first_action: object, exploring_starts: bool
) -> tuple[Found, _native.Start | None]:
    """For whole episodes of a simulator whose states are found as they come."""
    if sampler.explores(start, first_action, exploring_starts):
        raise ValueError(
            "exploring starts over whole episodes need all the states, but this simulator's are found as they come. "
            "Give start=, or use to_mdp()"
        )
    known = Found.at_start(sampler, start)
    return known, known.start(start, first_action)


def record(
    space: Space, policy: PolicyTable, play: PlaySpec, episodes: int, seed: int, counts: _native.Counts, run: Run
) -> Log:
    """Plays `episodes` more, after those in `counts`, or as many as it can before Ctrl-C."""
    columns, first_id = dict[str, Any](), counts.episodes
    with run.until_interrupted(), space.labelling:
        run.drive(partial(_native.rollout, play, len(space.actions)), seed, counts, episodes, columns)
    if not len(columns.get("lengths", ())):
        raise KeyboardInterrupt
    return _with_probabilities(as_log(columns, space, play.cut_at, first_id), policy.probabilities, play.start)


def record_open(
    discovery: Discovery, episodes: int, seed: int, counts: _native.Counts, run: Run, *, is_sorted: bool = True
) -> Log:
    """The same, with the states that have been found: in the order of their labels, or of their finding."""
    waves, first_id = list[dict[str, Any]](), counts.episodes
    with run.until_interrupted():
        for size in discovery.waves(episodes, counts):
            waves.append(read_tape(discovery, discovery.play(size, seed, counts, run), size, counts, run))
            if (steps := counts.steps / counts.episodes * episodes) > MAX_SIZE:
                raise ValueError(f"{episodes:,} episodes would have about {steps:.1e} steps: a log holds {MAX_SIZE:,}")
    if not waves:
        raise KeyboardInterrupt
    columns = {name: np.concatenate([wave.pop(name) for wave in waves]) for name in list(waves[0])}
    log = as_log(columns, discovery.space, discovery.spec.cut_at, first_id)
    log = _with_probabilities(log, discovery.rows(discovery.guide), discovery.spec.start)
    if not is_sorted:
        return log
    order, found = discovery.sorted()
    places = np.append(np.argsort(order), -1).astype(np.int32)
    return log._replace(state=places[log.spec.state], last_state=places[log.last_state], **_labelled(found.space))


def read_tape(
    discovery: Discovery, tape: _native.Tape, episodes: int, counts: _native.Counts, run: Run
) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    reader(run).drive(partial(_native.rollout, tape, len(discovery.actions)), 0, counts, episodes, columns)
    return columns


def _with_probabilities(log: Log, table: Floats, start: _native.Start | None) -> Log:
    """With which each action was chosen."""
    found = _native.step_ratios(log.spec, Ratios(Lookup("pair", table.ravel())))
    if start is not None and start.by_pair:
        firsts, n_actions = log.offsets[:-1], table.shape[1]
        states = np.unique(start.cells // n_actions, return_inverse=True)[1]
        given_state = start.probabilities / np.bincount(states, start.probabilities)[states]
        pairs = log.spec.state[firsts] * np.int32(n_actions) + log.spec.action[firsts]
        found[firsts] = given_state[np.searchsorted(start.cells, pairs)]
    return log._replace(behavior_prob=found)


def as_log(columns: dict[str, Any], space: Space, limit: int | None, first_id: int) -> Log:
    lengths = columns.pop("lengths")
    offsets, ids = np.zeros(len(lengths) + 1, np.int64), np.arange(first_id, first_id + len(lengths))
    np.cumsum(lengths, out=offsets[1:])
    return Log(offsets, ids=ids, time_limit=limit, **columns, **_labelled(space))


def _labelled(space: Space) -> dict[str, Any]:
    return {name: getattr(space, name) for name in ("states", "actions", "allowed", "is_ordered", "layout")}


def record_all(
    space: Space, policy: PolicyTable, play: PlaySpec, episodes: int, seed: int, counts: _native.Counts, run: Run
) -> Log:
    """For episodes that are of no use unless they are all there."""
    log = record(space, policy, play, episodes, seed, counts, run)
    if run.is_interrupted:
        raise KeyboardInterrupt
    return log
