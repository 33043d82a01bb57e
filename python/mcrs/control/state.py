"""All that a learning run needs in order to go on."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mcrs import _native
from mcrs.arguments import Flags, Floats
from mcrs.policy import Policy
from mcrs.running import new_counts

Epsilon = float | Callable[[int], float]


@dataclass(frozen=True, eq=False)
class Settings:
    method: str
    gamma: float
    visits: str
    start: _native.Start | None
    max_steps: int | None
    seed: int
    epsilon: Epsilon | None = 0.0
    """`None` stands for a function that was not saved."""
    behavior: Policy | None = None
    batch: int | None = None
    recency: float = 0.0


@dataclass(eq=False)
class Memory:
    q: Floats
    """−∞ where an action is not allowed."""
    weights: Floats
    """For each pair, the weight behind `q`: a mantissa and a scale."""
    greedy: NDArray[np.uint32]
    history: Floats
    """For each stretch of the run: its episodes, reward, cut episodes, steps used and changes of action."""
    counts: NDArray[np.uint64]
    has_policy: bool
    """Whether `greedy` is more than the seed's choice among ties."""
    prefers_tried: bool = False
    """Whether an untried action's first value has stopped counting against those that were tried."""

    @staticmethod
    def blank(allowed: Flags, q: Floats | float, policy: Policy | None, seed: int) -> Memory:
        rng, is_flat = np.random.default_rng(seed), policy is None and np.ndim(q) == 0
        q = np.where(allowed, q, -np.inf)
        best = allowed
        if not is_flat:
            scores = q if policy is None else np.where(allowed, policy._probabilities, -1)
            best = scores == scores.max(axis=1, keepdims=True)
        informed = policy is not None or bool((allowed & ~best).any())
        history = np.zeros((_native.HISTORY_POINTS, 5))
        return Memory(q, np.zeros((*q.shape, 2)), _draw_actions(best, rng), history, new_counts(), informed)

    @property
    def tried(self) -> Flags:
        return self.weights[..., 0] > 0

    def copy(self) -> Memory:
        return copy.deepcopy(self)

    def afresh(self) -> Memory:
        """For an evaluation that starts from this Q and policy, with no weight behind them."""
        blank = np.zeros_like(self.weights), self.greedy.copy(), np.zeros_like(self.history)
        return Memory(self.q, *blank, self.counts, self.has_policy)

    def learner(self, moments: Floats | None = None) -> Learner:
        sums = np.empty(0) if moments is None else moments.ravel()
        return Learner(self.q.ravel(), self.weights.ravel(), self.greedy, self.history.ravel(), sums)

    def tried_actions(self) -> NDArray[np.int64]:
        """The greedy actions, with the best tried one in place of any that is untried."""
        actions = self.greedy.astype(np.int64)
        pairs = np.flatnonzero(tried := self.tried)
        states = pairs // tried.shape[1]
        states = states[~tried[states, actions[states]]]
        states = states[np.diff(states, prepend=-1) > 0]
        actions[states] = np.where(tried[states], np.nan_to_num(self.q[states]), -np.inf).argmax(axis=1)
        return actions


def _draw_actions(among: Flags, rng: np.random.Generator) -> NDArray[np.uint32]:
    """For each state, any of its flagged actions alike."""
    actions = rng.integers(among.shape[1], size=len(among), dtype=np.uint32)
    if not among.all():
        missed = np.flatnonzero(~among[np.arange(len(among)), actions])
        actions[missed] = (rng.random((len(missed), among.shape[1])) * among[missed]).argmax(axis=1)
    return actions


class Learner(NamedTuple):
    """A `Memory` as the engine takes it."""

    q: Floats
    weights: Floats
    greedy: NDArray[np.uint32]
    history: Floats
    moments: Floats
