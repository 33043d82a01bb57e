"""A model as sparse linear algebra, for exact and fitted values."""

from __future__ import annotations

from typing import Any

import numpy as np

from mcrs import linear
from mcrs.arguments import Floats, shown
from mcrs.sources.mdp import MDP


class Dynamics:
    """For each pair, the expected reward, and a sparse row of the probabilities of going on to each state."""

    def __init__(self, rewards: Floats, transitions: Any) -> None:
        self.rewards, self.transitions = rewards, transitions

    @staticmethod
    def of(mdp: MDP) -> Dynamics:
        from scipy import sparse

        if not isinstance(mdp, MDP):
            raise TypeError(f"exact values need a known model, an MDP, not {shown(mdp)}")
        rewards, rows = mdp._model.dynamics()
        transitions = sparse.csr_array(rows, shape=(len(rewards), mdp.n_states))
        return Dynamics(rewards.reshape(mdp.n_states, mdp.n_actions), transitions)

    def backup(self, values: Floats, gamma: float) -> Floats:
        """Q, for these values of the next state."""
        return np.asarray(self.rewards + gamma * (self.transitions @ values).reshape(self.rewards.shape))

    def chain(self, probabilities: Floats) -> tuple[Any, Floats]:
        """The transitions and rewards between states under a policy."""
        from scipy import sparse

        pairs = np.flatnonzero(probabilities)
        offsets = np.concatenate([[0], np.count_nonzero(probabilities, axis=1).cumsum()])
        columns = probabilities.flat[pairs], pairs.astype(np.int32), offsets.astype(np.int32)
        choices = sparse.csr_array(columns, shape=(len(probabilities), probabilities.size))
        return choices @ self.transitions, np.asarray(choices @ self.rewards.ravel())

    def values(self, probabilities: Floats, gamma: float, guess: Floats | None = None) -> Floats:
        """V, where a state whose row is all zeros is worth 0."""
        transitions, rewards = self.chain(probabilities)
        return linear.solve(transitions, gamma, rewards, guess)
