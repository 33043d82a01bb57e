"""Where the episodes of a run of rows begin and end, as far as cutting a log into parts needs it."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mcrs.core.labels import order, plain
from mcrs.core.types import Array, Flags
from mcrs.logs.arrays import as_array
from mcrs.logs.columns import is_null, missing
from mcrs.logs.scans.tables import Batch

Key = tuple[Any, ...]


class Outline(NamedTuple):
    rows: int
    known: int
    """The rows that have an id, or without ids a reward. The others should be empty."""
    is_sorted: bool = True
    first: Key | None = None
    last: Key | None = None
    """The `order` of the ids."""
    open_rows: int = 0
    """Those at the end whose episode may go on."""
    endings: int = 0
    """Without ids, the episodes that end here."""


class Boundaries(NamedTuple):
    """The columns that tell episodes apart, by their aliases."""

    episode: str | None
    flags: list[str]
    reward: str

    @property
    def columns(self) -> list[str]:
        return [self.episode] if self.episode is not None else self.flags or [self.reward]

    def outline(self, batch: Batch) -> Outline:
        column = _array(batch, self.columns[0])
        if (is_missing := missing(column)).any():
            column = column[~is_missing]
        if self.episode is None:
            endings = int(np.count_nonzero(self._ends(batch))) if self.flags else len(batch)
            return Outline(len(batch), len(column), open_rows=self.open_rows(batch), endings=endings)
        if not len(column):
            return Outline(len(batch), 0, open_rows=len(batch))
        ends = _key(column[0]), _key(column[-1])
        return Outline(len(batch), len(column), _is_sorted(column), *ends, self.open_rows(batch))

    def open_rows(self, batch: Batch) -> int:
        """It looks back only as far as it must."""
        if self.episode is None and not self.flags:
            return 0
        reach = 64
        while not (ends := self._ends(batch[max(len(batch) - reach, 0) :])).any():
            if reach >= len(batch):
                return len(batch)
            reach *= 8
        return int(ends[::-1].argmax())

    def _ends(self, batch: Batch) -> Flags:
        """The rows after which another episode begins. With ids, at least the last such."""
        if self.episode is None:
            return np.asarray(np.logical_or.reduce([_array(batch, it) == 1 for it in self.flags]))
        keys = [None if is_null(it) else _key(it) for it in _array(batch, self.episode)]
        last = next((it for it in reversed(keys) if it is not None), None)
        return np.array([it is not None and it != last for it in keys], bool)


def are_in_order(outlines: Sequence[Outline]) -> bool:
    ends = [end for it in outlines if it.first is not None for end in (it.first, it.last)]
    return all(it.is_sorted for it in outlines) and ends == sorted(ends)  # type: ignore[type-var]


def _array(batch: Batch, name: str) -> Array:
    return as_array(name, batch.get_column(name).to_native())


def _key(label: Hashable) -> Key:
    return order(label.strip() if isinstance(label, str) else plain(label))


def _is_sorted(ids: Array) -> bool:
    if ids.dtype.kind in "biufmM":
        return bool((ids[1:] >= ids[:-1]).all())
    keys = list(map(_key, ids[np.append(True, ids[1:] != ids[:-1])]))
    return keys == sorted(keys)
