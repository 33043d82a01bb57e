"""The tabular model that a log suggests, and the values of a policy in it."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from mcrs import _native
from mcrs.core.policy_table import PolicyTable
from mcrs.core.record import Record
from mcrs.core.types import Flags, Floats
from mcrs.engine.records import Outcomes, Sensitivities
from mcrs.logs.log import Log
from mcrs.models.dynamics import Dynamics, solve

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MAX_TIMED_VALUES = 200_000_000


class Tallies(Record):
    """Counts and sums by pair, which add up over the parts of a log."""

    visits: Floats
    rewards: Floats
    endings: Floats
    moves: csr_array
    """A sparse (S·A, S) count of the steps that went on. A cut in an unknown state is neither that nor an ending."""
    starts: Floats

    @staticmethod
    def count(log: Log, first: int = 0, stride: int = 1) -> Tallies:
        """Of the episodes `first::stride`."""
        from scipy import sparse

        own, n_states = _native.tally(log.tabular().spec, len(log.states), first, stride), len(log.states)
        visits, rewards, endings = (own[name].reshape(n_states, -1) for name in ("visits", "rewards", "endings"))
        moves = sparse.csr_array((own["move_counts"], (own["move_pairs"], own["move_states"])), (visits.size, n_states))
        return Tallies(visits, rewards, endings, moves, own["starts"])

    @staticmethod
    def merge(tallies: Iterable[Tallies]) -> Tallies:
        def added(left: Tallies, right: Tallies) -> Tallies:
            return Tallies(*(getattr(left, name) + getattr(right, name) for name in Tallies._fields))

        return functools.reduce(added, tallies)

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
        ends = np.arange(len(pair)) >= moves.nnz
        outcomes = Outcomes(pair // n_actions, pair % n_actions, next_state, probability, np.zeros(len(pair)), ends)
        return _native.Model(outcomes._asdict(), n_states, n_actions, None)


class TabularModel:
    """A policy in the fitted model, over `horizon` steps or without a limit.

    A pair that the log never shows acts like the logged average of its state, and so does the policy where it has no
    rule. A state that the log never leaves is worth 0, and so is one where the fitted model traps the policy for ever.
    """

    def __init__(self, tallies: Tallies, target: PolicyTable | None, gamma: float, horizon: int | None) -> None:
        from scipy import sparse

        self.tallies, self.gamma, self.horizon = tallies, gamma, horizon
        self._logged = tallies.visits / np.maximum(tallies.visits.sum(axis=1, keepdims=True), 1)
        self.target = self._logged if target is None else target.probabilities
        if target is not None and target.fallback is not None:
            defers = target.fallback.unseen & self._logged.any(axis=1)
            self.target = np.where(defers[:, None], self._logged, self.target)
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
            self._values = solve(self._chain.tocsr(), gamma, rewards)[None]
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

    def fill(self, log: Log, first: int, q: Floats, v: Floats) -> None:
        """Writes q and v of each step of the episodes `first::2`."""

        def tables(step: int) -> tuple[Floats, Floats]:
            table = self.q(step)
            return table.ravel(), (table * self.target).sum(axis=1)

        if self.horizon is None:
            _native.fill_alternate(log.spec, first, *tables(0), q, v)
            return
        episodes = np.arange(first, len(log), 2)
        for step in range(int(log.lengths.max())):
            episodes = episodes[log.lengths[episodes] > step]
            rows, (by_pair, by_state) = log.offsets[episodes] + step, tables(step)
            q[rows], v[rows] = by_pair[log.pairs[rows]], by_state[log.spec.state[rows]]

    @functools.cached_property
    def _start(self) -> Floats:
        return np.asarray(self.tallies.starts / self.tallies.starts.sum())

    @property
    def value(self) -> float:
        return float(self._start @ self._values[0])

    def _occupancies(self, chain: csr_array) -> Iterator[Floats]:
        """The discounted visits to each state: in all, or step by step where there is a horizon."""
        onward, visits = chain.T.tocsr(), self._start
        if self.horizon is None:
            yield solve(onward, self.gamma, visits)
        for _ in range(self.horizon or 0):
            yield visits
            visits = self.gamma * (onward @ visits)

    @functools.cached_property
    def unseen_mass(self) -> float:
        """The (discounted) probability of meeting an unseen pair."""
        seen_only = self._dynamics.chain(self.target * self._seen * ~self._trapped[:, None])[0]
        return float(np.clip(sum(visits @ self._unseen for visits in self._occupancies(seen_only)), 0, 1))

    @functools.cached_property
    def trapped_mass(self) -> float:
        if not self._trapped.any():
            return 0.0
        return float(np.clip(sum(visits @ self._trapped for visits in self._occupancies(self._chain)), 0, 1))

    @functools.cached_property
    def _sensitivities(self) -> Sensitivities:
        moves, n_actions = self.tallies.moves.tocoo(), self._seen.shape[1]
        visits, by_move = np.zeros(len(self._start)), np.zeros(moves.nnz)
        for step, occupancy in enumerate(self._occupancies(self._chain)):
            visits += occupancy * ~self._trapped
            onward = self._values[min(step + 1, len(self._values) - 1)]
            by_move += (occupancy * ~self._trapped)[moves.row // n_actions] * onward[moves.col]
        known = np.maximum(self.tallies.outcomes.ravel(), 1)
        by_move *= self.gamma * (self._played.ravel() / known)[moves.row]
        by_outcome = -np.bincount(moves.row, by_move * moves.data, known.size) / known
        by_reward = visits[:, None] * self._played / np.maximum(self.tallies.visits, 1)
        cells = moves.row.astype(np.int32), moves.col.astype(np.int32)
        return Sensitivities(self._dynamics.rewards.ravel(), by_reward.ravel(), by_outcome, *cells, by_move)

    def influence(self, log: Log) -> Floats:
        """Each episode's part in the error of `value`, by the delta method."""
        first = self._values[0][log.spec.state[log.offsets[:-1]]]
        effects = _native.model_effects(log.spec, self._sensitivities)
        return np.asarray(effects + (first - self.value) / self.tallies.starts.sum())


def _never_leaks(chain: csr_array) -> Flags:
    """The states from which all probability stays in the chain."""
    from scipy.sparse import csgraph

    leaks = np.flatnonzero(chain.sum(axis=1) < 1 - 1e-12)
    if len(leaks) == 0:
        return np.ones(chain.shape[0], bool)
    return np.asarray(np.isinf(csgraph.dijkstra(chain.T.tocsr(), indices=leaks, unweighted=True, min_only=True)))
