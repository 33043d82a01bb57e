"""The tabular model that a log suggests, and the values of a policy in it."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from mcrs import _native, linear
from mcrs.arguments import Flags, Floats
from mcrs.dynamics import Dynamics
from mcrs.keywords import Keywords
from mcrs.policy import Policy
from mcrs.running import Run, new_counts
from mcrs.sources.environment import Play
from mcrs.sources.episodes import Episodes
from mcrs.sources.rollout import record
from mcrs.weighting import NEEDS_TABLE, Column, Weighted, table_value_model

MAX_TIMED_VALUES = 200_000_000
FITTING_EPISODES, FITTING_STEPS = 100_000, 2_000_000  # at most, for a value model of an environment


@dataclass(frozen=True)
class Tallies:
    """Counts and sums by pair, which add up over the parts of a log."""

    visits: Floats
    rewards: Floats
    endings: Floats
    moves: Any
    """A sparse (S·A, S) count of the steps that went on. A cut in an unknown state is neither that nor an ending."""
    starts: Floats

    @staticmethod
    def of(logs: Iterable[Episodes]) -> Tallies:
        return functools.reduce(Tallies.__add__, map(Tallies.count, logs))

    @staticmethod
    def count(log: Episodes, first: int = 0, stride: int = 1) -> Tallies:
        """Of the episodes `first::stride`."""
        n_states, n_actions = len(log.states), len(log.actions)
        by_pair, starts, keys, counts = _native.tally(log._tabular()._logged, n_states, first, stride)
        visits, rewards, endings = by_pair.reshape(-1, 3).T.copy().reshape(3, n_states, n_actions)
        cells = (keys >> 32).astype(np.int32), keys.astype(np.int32)
        return Tallies(visits, rewards, endings, sparse.csr_array((counts, cells), (visits.size, n_states)), starts)

    def __add__(self, other: Tallies) -> Tallies:
        return Tallies(*(getattr(self, field.name) + getattr(other, field.name) for field in fields(self)))

    @functools.cached_property
    def outcomes(self) -> Floats:
        """The visits whose outcome is known."""
        return np.asarray(self.endings + self.moves.sum(axis=1).reshape(self.endings.shape))

    def as_model(self) -> _native.Model:
        """For its graph alone. A pair that was never seen through, and a state that was never left, count as
        endings."""
        moves, (n_states, n_actions) = self.moves.tocoo(), self.visits.shape
        endings = np.where(self.outcomes > 0, self.endings, 1.0).ravel()
        pair = np.concatenate([moves.row, np.arange(endings.size)]).astype(np.int64)
        next_state = np.concatenate([moves.col, np.zeros(endings.size)]).astype(np.int64)
        probability = np.concatenate([moves.data, endings]) / np.maximum(self.outcomes.ravel(), 1)[pair]
        columns = (
            pair // n_actions,
            pair % n_actions,
            next_state,
            probability,
            np.zeros(len(pair)),
            np.arange(len(pair)) >= moves.nnz,
        )
        return _native.Model(columns, n_states, n_actions, None)


class Fitted:
    """A policy in the fitted model, over `horizon` steps or without a limit.

    A pair that the log never shows acts like the logged average of its state, and so does the policy where it has no
    rule. A state that the log never leaves is worth 0, and so is one where the fitted model traps the policy for ever.
    """

    def __init__(self, tallies: Tallies, target: Policy | None, gamma: float, horizon: int | None) -> None:
        self.tallies, self.gamma, self.horizon = tallies, gamma, horizon
        self._logged = tallies.visits / np.maximum(tallies.visits.sum(axis=1, keepdims=True), 1)
        self.target = self._logged if target is None else target._probabilities
        if target is not None and target._fallback is not None:
            self.target = np.where(
                (target._fallback.unseen & self._logged.any(axis=1))[:, None], self._logged, self.target
            )
        self._seen = tallies.visits > 0
        has_rule = self._seen.any(axis=1) & self.target.any(axis=1)
        self._unseen = np.where(has_rule, (self.target * ~self._seen).sum(axis=1), 1.0)
        self._played = self.target * self._seen + self._unseen[:, None] * self._logged
        transitions = sparse.diags_array(1 / np.maximum(tallies.outcomes.ravel(), 1)) @ tallies.moves
        self._dynamics = Dynamics(tallies.rewards / np.maximum(tallies.visits, 1), transitions.tocsr())
        self._chain, rewards = self._dynamics.chain(self._played)

        n_states = len(rewards)
        self._trapped = np.zeros(n_states, bool)
        if horizon is None:
            if gamma == 1:
                self._trapped = _never_leaks(self._chain)
                self._chain, rewards = sparse.diags_array(1.0 - self._trapped) @ self._chain, rewards * ~self._trapped
            self._values = linear.solve(self._chain.tocsr(), gamma, rewards)[None]
            return
        if horizon * n_states > MAX_TIMED_VALUES:
            raise ValueError(
                f"a fitted model of {n_states:,} states over {horizon:,} steps has too many values: the limit "
                f"is {MAX_TIMED_VALUES:,}"
            )
        self._values = np.zeros((horizon + 1, n_states))
        for step in reversed(range(horizon)):
            self._values[step] = rewards + gamma * (self._chain @ self._values[step + 1])

    def q(self, step: int = 0) -> Floats:
        """For a value model, which should be near the truth everywhere: unknown states get the mean of the others."""
        q = self._dynamics.backup(self._values[min(step + 1, len(self._values) - 1)], self.gamma)
        mean = (q * self.tallies.visits).sum() / max(self.tallies.visits.sum(), 1)
        by_state = np.where(self._seen.any(axis=1), (q * self._logged).sum(axis=1), mean)
        return np.where(self._seen, q, by_state[:, None])

    def fill(self, log: Episodes, first: int, q: Floats, v: Floats) -> None:
        """Writes q and v of each step of the episodes `first::2`."""

        def tables(step: int) -> tuple[Floats, Floats]:
            table = self.q(step)
            return table.ravel(), (table * self.target).sum(axis=1)

        if self.horizon is None:
            _native.fill_alternate(log._logged, first, tables(0), (q, v))
            return
        episodes = np.arange(first, len(log), 2)
        for step in range(int(log.lengths.max())):
            episodes = episodes[log.lengths[episodes] > step]
            rows, (by_pair, by_state) = log.offsets[episodes] + step, tables(step)
            q[rows], v[rows] = by_pair[log._pairs[rows]], by_state[log._logged.state[rows]]

    @functools.cached_property
    def _start(self) -> Floats:
        return np.asarray(self.tallies.starts / self.tallies.starts.sum())

    @property
    def value(self) -> float:
        return float(self._start @ self._values[0])

    def _occupancies(self, chain: Any) -> Iterator[Floats]:
        """The discounted visits to each state: in all, or step by step where there is a horizon."""
        onward, visits = chain.T.tocsr(), self._start
        if self.horizon is None:
            yield linear.solve(onward, self.gamma, visits)
        for _ in range(self.horizon or 0):
            yield visits
            visits = self.gamma * (onward @ visits)

    @functools.cached_property
    def masses(self) -> tuple[float, float]:
        """The (discounted) probabilities of meeting an unseen pair, and of being trapped."""
        seen_only = self._dynamics.chain(self.target * self._seen * ~self._trapped[:, None])[0]
        unseen = sum(visits @ self._unseen for visits in self._occupancies(seen_only))
        trapped = (
            sum(visits @ self._trapped for visits in self._occupancies(self._chain)) if self._trapped.any() else 0.0
        )
        return float(np.clip(unseen, 0, 1)), float(np.clip(trapped, 0, 1))

    @functools.cached_property
    def _sensitivities(self) -> tuple[Floats, Any, Floats]:
        """How the value moves with one more reward of a pair, one more known outcome, and one more move."""
        moves, n_actions = self.tallies.moves.tocoo(), self._seen.shape[1]
        visits, by_move = np.zeros(len(self._start)), np.zeros(moves.nnz)
        for step, occupancy in enumerate(self._occupancies(self._chain)):
            visits += occupancy * ~self._trapped
            by_move += (occupancy * ~self._trapped)[moves.row // n_actions] * self._values[
                min(step + 1, len(self._values) - 1)
            ][moves.col]
        known = np.maximum(self.tallies.outcomes.ravel(), 1)
        by_move *= self.gamma * (self._played.ravel() / known)[moves.row]
        by_outcome = -np.bincount(moves.row, by_move * moves.data, known.size) / known
        by_reward = visits[:, None] * self._played / np.maximum(self.tallies.visits, 1)
        by_pair = np.column_stack([self._dynamics.rewards.ravel(), by_reward.ravel(), by_outcome])
        return by_pair.ravel(), moves.row.astype(np.uint64) << 32 | moves.col.astype(np.uint64), by_move

    def influence(self, log: Episodes) -> Floats:
        """Each episode's part in the error of `value`, by the delta method."""
        assert log.state is not None
        first = self._values[0][log.state[log.offsets[:-1]]]
        effects = _native.model_effects(log._logged, *self._sensitivities)
        return np.asarray(effects + (first - self.value) / self.tallies.starts.sum())


def _never_leaks(chain: Any) -> Flags:
    """The states from which all probability stays in the chain."""
    leaks = np.flatnonzero(chain.sum(axis=1) < 1 - 1e-12)
    if len(leaks) == 0:
        return np.ones(chain.shape[0], bool)
    return np.asarray(np.isinf(csgraph.dijkstra(chain.T.tocsr(), indices=leaks, unweighted=True, min_only=True)))


class Folds:
    """The episodes in two halves, taken alternately. Each is judged with the model of the other."""

    def __init__(self, logs: Iterable[Episodes]) -> None:
        before, halves = 0, list[Tallies]()
        for log in logs:
            counted = [Tallies.count(log, (half + before) % 2, 2) for half in (0, 1)]
            halves = [mine + more for mine, more in zip(halves, counted, strict=True)] if halves else counted
            before += len(log)
        self.halves = halves

    def models(self, target: Policy | None, gamma: float, horizon: int | None) -> list[Fitted]:
        return [Fitted(tallies, target, gamma, horizon) for tallies in self.halves]


def cross_fitted_columns(models: list[Fitted], log: Episodes, before: int) -> tuple[Column, Column]:
    """q and v for a part that has `before` episodes before it."""
    q, v = np.empty(log.n_steps), np.empty(log.n_steps)
    for half, model in enumerate(models):
        model.fill(log, (half + before + 1) % 2, q, v)
    return ("row", q), ("row", v)


def cross_fitted(found: Weighted, gamma: float) -> tuple[Column, Column]:
    if found.target is None and found.ratios.behavior is not None:
        raise ValueError(NEEDS_TABLE)
    return cross_fitted_columns(Folds([found.log._tabular()]).models(found.target, gamma, None), found.log, 0)


def independent_value_model(
    keywords: Keywords, target: Policy, behavior: Policy, play: Play, seed: int, run: Run
) -> tuple[Column, Column]:
    """On an environment, a value model can be fitted to episodes of its own, and the estimate still streams."""
    env, counts, quiet = keywords.source, new_counts(), Run(None if run.executor else run.threads, run.executor, False)
    quiet.check_worker = run.check_worker
    wanted = min(keywords.episodes or FITTING_EPISODES, FITTING_EPISODES)
    logs = [record(env, behavior, play, min(wanted, 32), seed ^ 1, counts, quiet)]
    if (more := min(wanted, int(FITTING_STEPS * counts[0] / counts[1])) - int(counts[0])) > 0:
        logs.append(record(env, behavior, play, more, seed ^ 1, counts, quiet))
    return table_value_model(Fitted(Tallies.of(logs), target, keywords.gamma, None).q(), target)
