"""Marginalised importance sampling (Xie, Ma and Wang, 2019).

With n_t(s) the episodes that are in s at step t, the target's state distribution is carried forward by
d_{t+1}(s') = Σ d_t(S_t) ρ_t / n_t(S_t) over the steps that arrive in s', and the value is
Σ γᵗ d_t(S_t) ρ_t R_{t+1} / n_t(S_t) over all steps. No two ratios of one episode are ever multiplied.
"""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from mcrs.arguments import Floats, Ints
from mcrs.sources.episodes import Episodes


class Marginal:
    """Sums over the nodes (t, s) that a log visits, and over the moves between them."""

    def __init__(self, gamma: float) -> None:
        self._gamma = gamma
        self._nodes: Ints = np.empty(0, np.int64)
        self._visits: Any = np.empty(0)
        self._rewards: Any = np.empty(0)
        self._moves: Any = sparse.coo_array((0, 0))

    def read(self, log: Episodes, ratios: Floats) -> None:
        known = len(self._nodes)
        self._nodes, places = self._ranked(log)
        old, here, size = places[:known], places[known:], len(self._nodes)
        self._visits = np.bincount(places, np.concatenate([self._visits, np.ones(len(here))]))
        self._rewards = np.bincount(places, np.concatenate([self._rewards, ratios * log.reward]))
        moved, before = np.delete(np.arange(log.n_steps), log.offsets[1:] - 1), self._moves.tocoo()
        origins, arrivals = (
            np.concatenate([old[before.row], here[moved]]),
            np.concatenate([old[before.col], here[moved + 1]]),
        )
        self._moves = sparse.csr_array(
            (np.concatenate([before.data, ratios[moved]]), (origins, arrivals)), shape=(size, size)
        )
        self._n_states = len(log.states)

    def _ranked(self, log: Episodes) -> tuple[Ints, Ints]:
        """The distinct nodes, and the places among them of those known so far and then of the log's rows."""
        assert log.state is not None
        nodes = np.concatenate([self._nodes, log.step * len(log.states) + log.state])
        if nodes.max() > 8 * len(nodes):
            return np.unique(nodes, return_inverse=True)
        seen = np.bincount(nodes) > 0
        return np.flatnonzero(seen), (np.cumsum(seen) - 1)[nodes]

    @cached_property
    def _solution(self) -> tuple[float, Floats, Floats, float]:
        """The estimate, each node's value and discounted probability, and the number of episodes."""
        starts = np.where(self._nodes < self._n_states, self._visits, 0)
        # Nodes are sorted by step, so the system is triangular.
        system = (sparse.eye_array(len(starts)) - sparse.diags_array(self._gamma / self._visits) @ self._moves).tocsr()
        system.indices, system.indptr = system.indices.astype(np.int32), system.indptr.astype(np.int32)  # for SuperLU
        values = linalg.spsolve_triangular(system, self._rewards / self._visits, lower=False, unit_diagonal=True)
        reach = linalg.spsolve_triangular(system.T, starts / starts.sum(), lower=True, unit_diagonal=True)
        return float(starts @ values / starts.sum()), values, reach, float(starts.sum())

    @property
    def value(self) -> float:
        return self._solution[0]

    def influence(self, log: Episodes, ratios: Floats) -> Floats:
        """Each episode's part in the error of `value`, by the delta method."""
        value, values, reach, episodes = self._solution
        here = self._ranked(log)[1][len(self._nodes) :]
        onward = np.roll(values[here], -1)
        onward[log.offsets[1:] - 1] = 0
        terms = (reach / self._visits)[here] * (ratios * (log.reward + self._gamma * onward) - values[here])
        return np.asarray(
            np.add.reduceat(terms, log.offsets[:-1]) + (values[here[log.offsets[:-1]]] - value) / episodes
        )
