"""The loops of learning: batches in the engine, sweeps of a log, and policy iteration."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mcrs import _native
from mcrs.arguments import Flags, Floats, Ints, number
from mcrs.control.state import Memory, Settings
from mcrs.matching import check_support
from mcrs.policy import Policy
from mcrs.running import Run
from mcrs.sources.environment import Environment, Play
from mcrs.sources.stream import Stream
from mcrs.tabulation import Question
from mcrs.weighting import Column, behavior_column

BOLD_SWEEPS, MAX_SWEEPS = 12, 200
CLEAR_GAIN = 1.5  # standard errors
FEW_RETURNS = 2
COMMONER = 1.5  # times as often
GAIN_OVER_COMMONER, RETURNS_OVER_COMMONER = 2.5, 10  # standard errors, and effective episodes
POOLED_RETURNS = 3  # how much the log's own variance counts in a pair's
OPTIMISTIC_EPISODES, MIN_SHARE_USED = 1000, 0.03


class Trial(NamedTuple):
    n_states: int
    n_actions: int
    gamma: float
    every_visit: bool
    behavior: Column | None
    step_by_step: bool
    batch: int | None
    recency: float
    ties: str = "kept"
    prefers_tried: bool = False


def _play(env: Environment, policy: Policy, settings: Settings) -> Play:
    return env._play(policy, settings.start, settings.max_steps)


def learn_in_batches(env: Environment, settings: Settings, memory: Memory, episodes: int, run: Run) -> None:
    """An untried action that looks better than the tried ones draws play to it. Off-policy, though, it stays untried
    unless it comes in the tail of an episode. So where tails are a small part of play, that optimism is dropped."""
    before_review = OPTIMISTIC_EPISODES - int(memory.counts[0])
    if settings.method == "off_policy" and 0 < before_review <= episodes:
        _learn(env, settings, memory, before_review, run)
        episodes -= before_review
        if memory.history[:, 3].sum() < MIN_SHARE_USED * memory.counts[1]:
            memory.prefers_tried, memory.greedy[:] = True, memory.tried_actions()
    _learn(env, settings, memory, episodes, run)


def _learn(env: Environment, settings: Settings, memory: Memory, episodes: int, run: Run) -> None:
    explorer = settings.behavior or env._explorer
    behavior = ("pair", explorer._probabilities.ravel()) if settings.method == "off_policy" else None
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
        "drawn once tried" if memory.has_policy else "drawn",
        memory.prefers_tried,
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


def sweep_log(stream: Stream, counts: Ints, settings: Settings, memory: Memory, run: Run) -> bool:
    """Evaluates the greedy policy afresh on all episodes, and improves it, until it settles. Says whether it did.

    The log's commoner actions stand until many episodes show a clear gain. Among the others, chance can keep the
    policy going round in circles. From then on, they too change only for a gain that stands clear of its error.
    """
    reward = sum(log.reward.sum() for log in stream)
    for caution, most in ((0.0, BOLD_SWEEPS), (CLEAR_GAIN, MAX_SWEEPS)):
        seen: set[bytes] = set()
        while len(seen) < most and (policy := memory.greedy.tobytes()) not in seen:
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
            if not _adopt(memory, sweep, *_gains_on_log(memory, sweep, moments, counts, caution)):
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
        _adopt(memory, evaluation, *_clear_gains(memory, evaluation, moments, caution))


def _empty_moments(memory: Memory, recursion: str) -> Floats:
    return Question("pairs", len(memory.q), memory.q.shape[1], 1.0, recursion=recursion).empty_moments()


def _errors(moments: Floats) -> tuple[Floats, Floats]:
    """The standard errors, with 0 for no spread, and the effective sample sizes."""
    _, _, errors, sizes, _ = _native.summarise(moments.ravel(), moments.shape[-1]).reshape(5, *moments.shape[:2])
    return np.nan_to_num(errors), sizes


def _clear_gains(memory: Memory, evaluation: Memory, moments: Floats, caution: float) -> tuple[Ints, Flags]:
    """The best action that `evaluation` tried in each state, and whether it gains `caution` standard errors."""
    tried, states, (errors, sizes) = evaluation.tried, np.arange(len(memory.q)), _errors(moments)
    # Equal returns count as exact, once there are several.
    margins = caution * np.where(sizes < FEW_RETURNS, 1e150, errors)
    best = np.where(tried, memory.q - margins, -np.inf).argmax(axis=1)
    gain = memory.q[states, best] - np.where(memory.tried | tried, memory.q, -1e300)[states, memory.greedy]
    margin = np.hypot(
        margins[states, best], np.where(tried & (sizes >= FEW_RETURNS), margins, 0)[states, memory.greedy]
    )
    return best, tried.any(axis=1) & (gain > margin + 1e-12 * np.abs(memory.q[states, best]))


def _gains_on_log(
    memory: Memory, evaluation: Memory, moments: Floats, counts: Ints, caution: float
) -> tuple[Ints, Flags]:
    """The same, where no more episodes can correct a mistake. A few equal returns prove nothing, so each pair's
    variance is drawn towards the log's; and an action that the log prefers is given up only on strong evidence."""
    tried, states, (errors, sizes) = evaluation.tried, np.arange(len(memory.q)), _errors(moments)
    freedom = (sizes - 1).clip(0)
    squares = errors**2 * sizes * freedom
    pooled = squares.sum() / max(freedom.sum(), 1)
    is_noisy = pooled > 0 or freedom.sum() < RETURNS_OVER_COMMONER
    errors = np.sqrt((squares + POOLED_RETURNS * pooled) / (freedom + POOLED_RETURNS) / sizes.clip(1))

    def of_greedy(table: Any) -> Any:
        return table[states, memory.greedy][:, None]

    is_rarer = (COMMONER * counts < of_greedy(counts)) & is_noisy
    # Among many rivals, one is likely to be lucky.
    needed = np.sqrt(GAIN_OVER_COMMONER**2 + 2 * np.log((tried & is_rarer).sum(axis=1, keepdims=True).clip(2) / 2))
    margins = np.where(is_rarer, needed, caution) * np.hypot(errors, of_greedy(errors))
    q = np.where(tried, memory.q, 0)
    gains = np.where(of_greedy(tried), q - of_greedy(q), np.inf) - margins - 1e-12 * np.abs(q)
    is_better = tried & (gains > 0) & ~(is_rarer & (sizes < RETURNS_OVER_COMMONER))
    return np.where(is_better, q - margins, -np.inf).argmax(axis=1), is_better.any(axis=1)


def _adopt(memory: Memory, evaluation: Memory, best: Ints, changes: Flags) -> bool:
    """Takes the `best` actions where they are `changes`. Says whether there were any."""
    memory.weights[evaluation.tried] = evaluation.weights[evaluation.tried]
    stretch = memory.history[min(int(np.count_nonzero(memory.history[:, 0])), len(memory.history) - 1)]
    stretch += [*evaluation.history[:, :-1].sum(axis=0), np.count_nonzero(changes)]
    memory.greedy[changes], memory.has_policy = best[changes], True
    return bool(changes.any())
