"""Solves v = r + γ P v, where P is sparse and the powers of γ P vanish."""

from typing import TYPE_CHECKING

import numpy as np

from mcrs.core.types import Floats

if TYPE_CHECKING:
    from scipy.sparse import csr_array

DENSE_UP_TO = 300
FACTOR_UP_TO = 2000
RESIDUAL = 1e-13  # beside the largest value and reward
ITERATIONS = 60  # between looks at the true residual


def solve(transitions: "csr_array", gamma: float, rewards: Floats, guess: Floats | None = None) -> Floats:
    """The error is at most the residual times the longest expected (discounted) episode.

    Chains that mix quickly suit plain BiCGSTAB, and would fill a factorisation in. Those that mix slowly,
    such as corridors and grids, stall it but factorise well: so a stall brings in a factorisation, of bounded size.
    """
    from scipy import sparse
    from scipy.sparse import linalg

    size = len(rewards)
    if size <= DENSE_UP_TO:
        return np.asarray(np.linalg.solve(np.eye(size) - gamma * transitions.toarray(), rewards), float)
    system = linalg.LinearOperator((size, size), lambda v: v - gamma * (transitions @ v), dtype=float)
    values, preconditioner = np.zeros(size) if guess is None else guess.copy(), None
    residual = rewards - system @ values
    fill_factors = iter([size] if size <= FACTOR_UP_TO else [25, 100])
    while (error := np.abs(residual).max()) > (goal := RESIDUAL * (np.abs(values).max() + np.abs(rewards).max())):
        with np.errstate(all="ignore"):
            rtol = 0.1 * goal / error
            step = error * linalg.bicgstab(system, residual / error, rtol=rtol, maxiter=ITERATIONS, M=preconditioner)[0]
            remaining = rewards - system @ (values + step)
            progress = np.linalg.norm(remaining) / np.linalg.norm(residual)
        if progress < 1:
            values, residual = values + step, remaining
        if not progress < 0.05 and np.abs(residual).max() > goal:
            if (fill_factor := next(fill_factors, None)) is not None:
                matrix = (sparse.eye_array(size) - gamma * transitions).tocsc()
                factors = linalg.spilu(
                    matrix, drop_tol=1e-12, fill_factor=fill_factor, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0
                )
                preconditioner = linalg.LinearOperator(system.shape, factors.solve, dtype=float)
            elif not progress < 0.9:
                raise ValueError(
                    f"the values cannot be solved for: the residual stays at {error:.1e}, as episodes almost "
                    "never end. Use a smaller gamma"
                )
    return values
