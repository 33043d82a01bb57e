"""The moments of returns: those that the engine sums for a table, and those that a model knows."""

from functools import cached_property

import numpy as np

from mcrs import _native
from mcrs.core.record import Record
from mcrs.core.types import Floats, Index
from mcrs.engine.records import Extremes, Summary


class Moments(Record):
    sums: Floats
    """The table's shape, and one more axis."""
    kind: str

    @staticmethod
    def empty(shape: tuple[int, ...], kind: str) -> Moments:
        return Moments(np.zeros((*shape, _native.MOMENT_WIDTHS[kind])), kind)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.sums.shape[:-1]

    def current(self) -> Moments:
        """The same sums, with no `summary` from before the engine last added to them."""
        return Moments(self.sums, self.kind)

    @cached_property
    def summary(self) -> Summary:
        fields, shape = _native.summarise(self.sums.ravel(), self.kind), self.shape
        return Summary(**{name: column.reshape(shape) for name, column in fields.items()})

    def extremes(self, entries: Index) -> Extremes:
        sums = self.sums[entries]
        fields = _native.diagnose(sums.ravel(), self.kind)
        return Extremes(**{name: column.reshape(sums.shape[:-1]) for name, column in fields.items()})

    def added(self, total: Floats, other: Floats) -> Floats:
        """The sum of two arrays of this kind."""
        total = np.array(total, order="C")
        _native.merge_moments(total.reshape(-1), other.ravel(), self.kind)
        return total


class ModelSpread(Record):
    """What an `MDP` knows of the returns, for each entry."""

    mean: Floats | None
    variance: Floats | None
    """NaN, or `None` for all, where the model is too large beside the run to work it out."""
    reward_span: float
    """Where it is, the least that an unseen outcome could change a return by."""

    @cached_property
    def is_complete(self) -> bool:
        return self.variance is not None and not np.isnan(self.variance).any()
