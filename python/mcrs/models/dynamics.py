"""A model as sparse linear algebra, for exact and fitted values."""

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mcrs import _native
from mcrs.core.types import Floats
from mcrs.engine.records import ChainSpec

if TYPE_CHECKING:
    from scipy.sparse import csr_array
    from scipy.sparse.linalg import SuperLU

DENSE_UP_TO = 300
FACTOR_UP_TO = 2000
RESIDUAL = 1e-13  # beside the largest value and reward
ITERATIONS = 60  # between looks at the true residual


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
        return Solver().solve(transitions, gamma, rewards, guess)


def chain_spec(chain: csr_array, gamma: float) -> ChainSpec:
    return ChainSpec(np.asarray(chain.indptr, np.int32), np.asarray(chain.indices, np.int32), chain.data, gamma)


class Solver:
    """Solves v = r + γ P v, where the powers of γ P vanish, for one chain or several that are alike. The error is at
    most the residual times the longest expected (discounted) episode.

    Chains that mix quickly suit plain BiCGSTAB, and would fill a factorisation in. Those that mix slowly, such as
    corridors and grids, stall it but factorise well: so a stall brings in a factorisation, of bounded size, which
    serves the later chains too.
    """

    def __init__(self, residual: float = RESIDUAL, *, is_shared: bool = False) -> None:
        """A small factorisation that `is_shared` among several chains pays for itself sooner."""
        self._residual, self._is_shared = residual, is_shared
        self._latest: dict[bool, Floats] = {}
        self._factors: SuperLU[np.float64] | None = None

    def __reduce__(self) -> tuple[object, ...]:
        """A factorisation does not pickle."""
        return partial(Solver, self._residual, is_shared=self._is_shared), ()

    def solve(
        self, chain: csr_array, gamma: float, rewards: Floats, guess: Floats | None = None, *, transposed: bool = False
    ) -> Floats:
        from scipy import sparse
        from scipy.sparse import linalg

        size, transitions = len(rewards), chain.T if transposed else chain
        if size <= DENSE_UP_TO:
            return np.asarray(np.linalg.solve(np.eye(size) - gamma * transitions.toarray(), rewards), float)
        spec = chain_spec(chain, gamma)
        values = self._latest.get(transposed, np.zeros(size)) if guess is None else guess.copy()
        residual = rewards - values + gamma * (transitions @ values)
        fill_factors = iter([size] if size <= FACTOR_UP_TO else [25, 100])
        while (error := np.abs(residual).max()) > (goal := self._goal(values, rewards)):
            with np.errstate(all="ignore"):
                inverse = self._factors and partial(self._factors.solve, trans="T" if transposed else "N")
                limits = 0.1 * goal / error, ITERATIONS
                moved = values + error * _native.solve_chain(spec, residual / error, transposed, limits, inverse)
                remaining = rewards - moved + gamma * (transitions @ moved)
                progress = np.linalg.norm(remaining) / np.linalg.norm(residual)
            if progress < 1:
                values, residual = moved, remaining
            is_slow = not progress < 0.05 or (self._is_shared and size <= FACTOR_UP_TO and inverse is None)
            if is_slow and np.abs(residual).max() > goal:
                if (fill_factor := next(fill_factors, None)) is not None:
                    matrix = (sparse.eye_array(size) - gamma * chain).tocsc()
                    self._factors = linalg.spilu(
                        matrix, drop_tol=1e-12, fill_factor=fill_factor, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0
                    )
                elif not progress < 0.9:
                    raise ValueError(
                        f"the values cannot be solved for: the residual stays at {error:.1e}, as episodes almost "
                        "never end. Use a smaller gamma"
                    )
        self._latest[transposed] = values
        return values

    def _goal(self, values: Floats, rewards: Floats) -> float:
        return float(self._residual * (np.abs(values).max() + np.abs(rewards).max()))
