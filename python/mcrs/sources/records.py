"""What a log keeps beside its columns, and the form in which the engine takes it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mcrs.arguments import Codes, Flags, Floats, Ints


@dataclass(frozen=True, eq=False)
class Reading:
    """What a log remembers of the frame that it was read from."""

    rows: int
    keeps_order: bool
    has_exact_labels: bool
    has_ids: bool
    is_flagged: Flags
    """For each episode, whether a flag marks its end."""
    steps: NDArray[Any] | None
    """For each episode, the first and the last entry of the step column."""

    def of(self, chosen: Ints) -> Reading:
        keeps_order = self.keeps_order and bool((np.diff(chosen) > 0).all())
        steps = None if self.steps is None else self.steps[chosen]
        return replace(self, keeps_order=keeps_order, is_flagged=self.is_flagged[chosen], steps=steps)


class Propensities(NamedTuple):
    """For each pair, what its rows show of the probabilities b with which they were chosen."""

    rows: Floats
    inverses: Floats
    squared_inverses: Floats
    """Σ 1/b and Σ 1/b²."""
    greatest: Floats
    greatest_inverse: Floats

    @staticmethod
    def of(counts: Ints, table: Floats) -> Propensities:
        inverse = np.divide(1, table.clip(1e-150), out=np.zeros(table.shape), where=table > 0)
        return Propensities(counts.astype(float), counts * inverse, counts * inverse**2, table, inverse)

    @property
    def depend_on_pair_alone(self) -> bool:
        return bool((self.greatest * self.greatest_inverse).max() <= 1 + 1e-12)


class Logged(NamedTuple):
    """A log as the engine takes it."""

    offsets: Ints
    state: Codes
    action: Codes
    reward: Floats
    truncated: Flags
    last_state: Codes
    n_actions: int
