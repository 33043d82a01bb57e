"""The loops of learning: batches in the engine, sweeps of a log, and policy iteration."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from mcrs import _native
from mcrs.arguments import Floats, number
from mcrs.control.state import Memory, Settings
from mcrs.matching import check_support
from mcrs.policy import Policy
from mcrs.running import Run
from mcrs.sources.environment import Environment, Play
from mcrs.sources.stream import Stream
from mcrs.tabulation import Question
from mcrs.weighting import Column, behavior_column

MAX_SWEEPS = 100
CLEAR_GAIN = 1.5  # standard errors
FEW_RETURNS = 2


class Trial(NamedTuple):
    n_states: int
    n_actions: int
    gamma: float
    every_visit: bool
    behavior: Column | None
    step_by_step: bool
    batch: int | None
    recency: float


def _play(env: Environment, policy: Policy, settings: Settings) -> Play:
    return env._play(policy, settings.start, settings.max_steps)


def learn_in_batches(env: Environment, settings: Settings, memory: Memory, episodes: int, run: Run) -> None:
    explorer = settings.behavior or env._explorer
    behavior = ("pair", explorer.probabilities.ravel()) if settings.method == "off_policy" else None
    step_by_step = behavior is not None and settings.batch == 1
    trial = Trial(
        env.n_states,
        env.n_actions,
        settings.gamma,
        settings.visits == "every",
        behavior,
        step_by_step,
        settings.batch,
        settings.recency,
    )
    epsilon = settings.epsilon
    if callable(schedule := epsilon):
        ends = "(]" if behavior else "[]"

        def epsilon(episode: int) -> float:
            return number(f"epsilon({episode})", schedule(episode), 0, 1, ends=ends)

    with env._labelling:
        run.drive(
            partial(_native.learn, _play(env, explorer, settings), trial),
            settings.seed,
            memory.counts,
            episodes,
            memory.learner(),
            epsilon,
        )
    if settings.behavior is not None:
        check_support(env._explorer, explorer, memory.tried.any(axis=1))


def sweep_log(stream: Stream, settings: Settings, memory: Memory, run: Run) -> bool:
    """Evaluates the greedy policy afresh on all episodes, and improves it, until it settles. Says whether it did.

    Where few episodes follow the policy, chance can keep it going round in circles. From then
    on, an action changes only for a gain that stands clear of its standard error.
    """
    reward = sum(log.reward.sum() for log in stream)
    for caution in (0.0, CLEAR_GAIN):
        seen: set[bytes] = set()
        while len(seen) < MAX_SWEEPS and (policy := memory.greedy.tobytes()) not in seen:
            seen.add(policy)
            sweep, moments = memory.afresh(), _empty_moments(memory, "wis")
            memory.counts[:] = 0
            for log in stream:
                behavior = behavior_column(log, settings.behavior)
                trial = Trial(
                    len(log.states),
                    len(log.actions),
                    settings.gamma,
                    settings.visits == "every",
                    behavior,
                    False,
                    len(log),
                    0.0,
                )
                sweep.greedy[:] = memory.greedy
                with log._labelling:
                    run.drive(
                        partial(_native.learn, log._logged, trial),
                        0,
                        memory.counts,
                        len(log),
                        sweep.learner(moments),
                        1.0,
                    )
            sweep.history[:, 1], sweep.history[0, 1] = 0, reward
            run.offset += int(memory.counts[0])
            if not _improve(memory, sweep, moments, caution):
                return True
    return False


def iterate_policy(env: Environment, settings: Settings, memory: Memory, episodes: int, run: Run) -> None:
    """Evaluates a frozen policy afresh, and changes an action where the gain stands clear of its standard error."""
    assert settings.batch is not None
    every_visit = settings.visits == "every"
    trial = Trial(env.n_states, env.n_actions, settings.gamma, every_visit, None, False, settings.batch, 0.0)
    task = partial(_native.learn, _play(env, env._explorer, settings), trial)
    for before in range(0, episodes, settings.batch):
        evaluation, moments = memory.afresh(), _empty_moments(memory, "wis" if every_visit else "return")
        # With nothing to go on, the uniform policy tells far more than an arbitrary deterministic one.
        epsilon, caution = (0.0, CLEAR_GAIN) if memory.has_policy else (1.0, 0.0)
        size = min(settings.batch, episodes - before)
        with env._labelling:
            run.drive(task, settings.seed, memory.counts, size, evaluation.learner(moments), epsilon)
        _improve(memory, evaluation, moments, caution)


def _empty_moments(memory: Memory, recursion: str) -> Floats:
    return Question("pairs", len(memory.q), memory.q.shape[1], 1.0, recursion=recursion).empty_moments()


def _improve(memory: Memory, evaluation: Memory, moments: Floats, caution: float) -> bool:
    """Takes the best action that `evaluation` tried, where it gains `caution` standard errors. Says whether any
    changed."""
    tried, states = evaluation.tried, np.arange(len(memory.q))
    memory.weights[tried] = evaluation.weights[tried]
    _, _, errors, sizes, _ = _native.summarise(moments.ravel(), moments.shape[-1]).reshape(5, *tried.shape)
    # Equal returns count as exact, once there are several.
    margins = caution * np.where(sizes < FEW_RETURNS, 1e150, np.nan_to_num(errors))
    best = np.where(tried, memory.q - margins, -np.inf).argmax(axis=1)
    gain = memory.q[states, best] - np.where(memory.tried, memory.q, -1e300)[states, memory.greedy]
    margin = np.hypot(
        margins[states, best], np.where(tried & (sizes >= FEW_RETURNS), margins, 0)[states, memory.greedy]
    )
    changes = tried.any(axis=1) & (gain > margin + 1e-12 * np.abs(memory.q[states, best]))

    stretch = memory.history[min(int(np.count_nonzero(memory.history[:, 0])), len(memory.history) - 1)]
    stretch += [*evaluation.history[:, :-1].sum(axis=0), np.count_nonzero(changes)]
    memory.greedy[changes], memory.has_policy = best[changes], True
    return bool(changes.any())
