"""A model as sparse linear algebra, for exact and fitted values."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mcrs import _native
from mcrs.core.types import Floats
from mcrs.models import linear

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Dynamics(NamedTuple):
    """For each pair, the expected reward, and a sparse row of the probabilities of going on to each state."""

    rewards: Floats
    transitions: csr_array

    @staticmethod
    def of(model: _native.Model, shape: tuple[int, int]) -> Dynamics:
        from scipy import sparse

        own = model.dynamics()
        rows = own["probabilities"], own["next_states"], own["offsets"]
        return Dynamics(own["rewards"].reshape(shape), sparse.csr_array(rows, shape=(len(own["rewards"]), shape[0])))

    def backup(self, values: Floats, gamma: float) -> Floats:
        """Q, for these values of the next state."""
        return np.asarray(self.rewards + gamma * (self.transitions @ values).reshape(self.rewards.shape))

    def chain(self, probabilities: Floats) -> tuple[csr_array, Floats]:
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
