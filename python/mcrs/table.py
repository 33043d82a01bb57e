"""Tables by state or by pair, in every form that users give them: with their labels, and their origin."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mcrs.arguments import Flags, Floats, flags, floats
from mcrs.labels import (
    LabelIndex,
    Labels,
    Names,
    Space,
    as_labels,
    bare_labels,
    check_is_by_state,
    pandas_labels,
    places,
    rearranged,
    sample,
)
from mcrs.origin import GIVEN, Origin, origin_of


@dataclass(frozen=True, eq=False)
class Table:
    values: Floats
    labels: Sequence[Labels] = ()
    """Of each axis. A bare array has none."""
    _origin: Origin = GIVEN
    gamma: float | None = None
    """For values, the discount that they are known to have."""

    @staticmethod
    def read(name: str, given: Any, axes: int | None = None) -> Table:
        """From an array, a pandas Series or DataFrame, a dict by state, or one of mcrs's own tables."""
        table: Table
        if isinstance(given, Table):
            table = given
        elif hasattr(type(given), "_as_table"):
            table = given._as_table()
        elif isinstance(given, Mapping) and axes != 2:
            table = Table(floats(name, list(given.values()), (None,)), (as_labels(name, list(given)),))
        else:
            table = Table(floats(name, given), tuple(pandas_labels(given)))
        if axes is not None:
            floats(name, table.values, (None,) * axes)
        return table

    def labels_in(self, name: str, space: Space) -> Sequence[Labels]:
        """What the axes stand for. Those of a bare array follow `space`."""
        if not self.labels:
            return bare_labels(name, self.values.shape, space)
        states, known = self.labels[0], space.states
        if space._ordered and isinstance(states, range) and isinstance(known, range) and len(states) > len(known):
            raise ValueError(f"{name} has {len(states):,} states, but there are {len(known):,}")
        if not self._origin and (isinstance(states, Names) or self.values.ndim > 1):
            check_is_by_state(name, states, space)
        return self.labels

    def under(self, name: str, space: Space) -> Floats:
        """A copy under the labels of `space`. What the table does not know is NaN."""
        if self.values.size == 0:
            raise ValueError(f"{name} is empty")
        return np.array(rearranged(self.values, self.labels_in(name, space), [space.states, space.actions], np.nan))


@dataclass(frozen=True, eq=False)
class Choices(Table):
    """For each state, a position among the columns of one of mcrs's own tables, as `argmax` gives."""

    actions: Labels | None = None
    """The labels of those columns, if they are known."""


def aligned(name: str, given: Any, labels: Sequence[Labels]) -> Any:
    """A pandas table in the order of `labels`, which it must match. Anything else is left to go by position."""
    own = pandas_labels(given)
    if not own:
        return given
    for have, want in zip(own, labels, strict=False):
        if isinstance(have, range) and len(have) == len(want) and (places(want, have) < 0).any():
            continue  # a default index, beside labelled columns
        if len(have) != len(want) or (places(want, have) < 0).any():
            raise ValueError(f"{name} has the labels {sample(have)}, but should have {sample(want)}")
    by_label = [want if (places(want, have) < 0).any() else have for have, want in zip(own, labels, strict=False)]
    return rearranged(np.asarray(given), by_label, labels, None)


def allowed_mask(given: Any, states: Labels, actions: Labels) -> Flags:
    return flags("allowed", aligned("allowed", given, [states, actions]), (len(states), len(actions)))


class TracedArray(np.ndarray[Any, Any]):
    """An array that knows its origin, as do the arrays that NumPy makes from it. Only the first has labels and a
    discount, since anything may have been done to the others."""

    _origin: Origin = GIVEN
    _labels: Sequence[Labels] = ()
    _gamma: float | None = None
    _axes: Sequence[Labels] = ()
    """The labels of the table that this was worked out from, entry by entry or by `argmax`."""
    _holds_positions = False

    def _as_table(self) -> Table:
        if not self._holds_positions:
            return Table(floats("a table", self), self._labels, self._origin, self._gamma)
        states, actions = self._axes or (None, None)
        labels = (states,) if isinstance(states, Names) else ()
        return Choices(floats("a table", self), labels, self._origin, actions=actions)

    def argmax(self, *args: Any, **kwargs: Any) -> Any:
        return self._positions(np.argmax, *args, **kwargs)

    def argmin(self, *args: Any, **kwargs: Any) -> Any:
        return self._positions(np.argmin, *args, **kwargs)

    def _positions(self, function: Any, axis: Any = None, *args: Any, **kwargs: Any) -> Any:
        found = _inheriting(function(np.asarray(self), axis, *args, **kwargs), [self])
        if self.ndim == 2 and axis in (1, -1) and found.ndim == 1:
            found = found.view(TracedArray)
            found._axes, found._holds_positions = self._axes, True
        return found

    def copy(self, *args: Any, **kwargs: Any) -> Any:
        twin = super().copy(*args, **kwargs)
        twin._axes, twin._holds_positions = self._axes, self._holds_positions
        return twin

    def __array_finalize__(self, parent: object) -> None:
        self._origin = origin_of(parent)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        if return_scalar:
            return array[()]
        return self._entrywise(_inheriting(array, [self, *(context[1] if context else ())]))

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in (np.argmax, np.argmin, np.nanargmax, np.nanargmin) and args and args[0] is self:
            return self._positions(function, *args[1:], **kwargs)
        result = _inheriting(super().__array_function__(function, types, args, kwargs), [self, *args])
        return self._entrywise(result) if function in (np.nan_to_num, np.where, np.clip, np.round) else result

    def _entrywise(self, result: Any) -> Any:
        if isinstance(result, TracedArray) and self.ndim == 2 and result.shape == self.shape:
            result._axes = self._axes
        return result

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return traced, (np.asarray(self), self._origin, self._labels, self._gamma)

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def traced(array: NDArray[Any], origin: Origin, labels: Sequence[Labels] = (), gamma: float | None = None) -> Any:
    """A view of `array` that knows these things, if there are any. It has labels only if it came from a log."""
    if not origin and gamma is None:
        return array
    view = array.view(TracedArray)
    view._origin, view._labels, view._gamma = origin, labels if origin else (), gamma
    view._axes = view._labels
    return view


def _inheriting(result: Any, parents: Iterable[object]) -> Any:
    if type(result) not in (np.ndarray, TracedArray):
        return result
    origin = GIVEN
    for parent in parents:
        origin |= origin_of(parent)
    return traced(np.asarray(result), origin)


@dataclass(eq=False)
class GrowingTable:
    """Merges tables by label, at a cost that follows each one's own size. Its cells start as zeros."""

    merge: Callable[[Floats, Floats], Floats]
    _indices: list[LabelIndex] = field(default_factory=list)
    _first: Table | None = None
    _cells: Floats | None = None

    def add(self, values: Floats, labels: Sequence[Labels]) -> None:
        """The axes after those that have `labels` belong to the cells."""
        if self._first is None:
            self._first = Table(values, labels)
            return
        if self._cells is None:
            self._indices = [LabelIndex(axis) for axis in self._first.labels]
            self._cells = self._first.values.copy()
        cells = np.ix_(*(index.add(axis) for index, axis in zip(self._indices, labels, strict=True)))
        short = [(len(index), size) for index, size in zip(self._indices, self._cells.shape, strict=False)]
        if any(wanted > size for wanted, size in short):
            more = [(0, max(wanted - size, size // 2) if wanted > size else 0) for wanted, size in short]
            self._cells = np.pad(self._cells, more + [(0, 0)] * (values.ndim - len(labels)))
        self._cells[cells] = self.merge(self._cells[cells], values)

    @property
    def table(self) -> Table | None:
        if self._first is None or self._cells is None:
            return self._first
        filled = tuple(slice(len(index)) for index in self._indices)
        return replace(self._first, values=self._cells[filled], labels=[index.labels for index in self._indices])
