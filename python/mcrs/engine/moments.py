"""The moments of returns: those that the engine sums for a table, and those that a model knows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mcrs import _native
from mcrs.core.arguments import frozen
from mcrs.core.types import Floats, Index
from mcrs.engine.records import Extremes, Summary


@dataclass(frozen=True, eq=False)
class Moments:
    sums: Floats
    """The table's shape, and one more axis."""
    kind: str

    @staticmethod
    def empty(shape: tuple[int, ...], kind: str) -> Moments:
        return Moments(np.zeros((*shape, _native.MOMENT_WIDTHS[kind])), kind)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.sums.shape[:-1]

    @cached_property
    def summary(self) -> Summary:
        fields = _native.summarise(self.sums.ravel(), self.kind)
        return Summary(**{name: frozen(column.reshape(self.shape)) for name, column in fields.items()})

    def extremes(self, entries: Index) -> Extremes:
        sums = self.sums[entries]
        fields = _native.diagnose(sums.ravel(), self.kind)
        return Extremes(**{name: column.reshape(sums.shape[:-1]) for name, column in fields.items()})

    def added(self, total: Floats, other: Floats) -> Floats:
        """The sum of two arrays of this kind."""
        total = np.array(total, order="C")
        _native.merge_moments(total.reshape(-1), other.ravel(), self.kind)
        return total


@dataclass(frozen=True, eq=False)
class ModelSpread:
    """What an `MDP` knows of the returns, for each entry."""

    mean: Floats | None
    variance: Floats | None
    """NaN, or `None` for all, where the model is too large beside the run to work it out."""
    reward_span: float
    """Where it is, the least that an unseen outcome could change a return by."""

    @cached_property
    def is_complete(self) -> bool:
        return self.variance is not None and not np.isnan(self.variance).any()
