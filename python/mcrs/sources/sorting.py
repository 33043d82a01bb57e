"""Puts a frame's rows in order, at a cost for each row that does not grow once they outgrow the cache."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mcrs import _native

PILE_ROWS, MOST_PILES = 1 << 14, 1 << 10


class Sorting:
    """The order by `key` and then `time`, or else by row.

    Fetching rows in a random order would miss the cache for each. So a column is dealt into piles by
    key, each of which fills from front to back, and is then put in order a pile at a time.
    """

    def __init__(self, key: NDArray[Any]) -> None:
        whole = key if key.dtype.kind == "i" else np.unique(key, return_inverse=True)[1]
        piles = min(len(key) // PILE_ROWS + 1, MOST_PILES)
        self._places, bounds = _native.deal(whole.astype(np.int64, copy=False), piles)
        self._piles = [slice(*pile) for pile in itertools.pairwise(bounds) if pile[0] < pile[1]]
        self._order = np.empty(len(key), np.int32)

    @staticmethod
    def by(key: NDArray[Any], time: NDArray[Any] | None) -> tuple["Sorting", NDArray[Any], NDArray[Any] | None]:
        """With the two columns, sorted."""
        sorting = Sorting(key)
        key, time = sorting._dealt(key), None if time is None else sorting._dealt(time)
        for pile in sorting._piles:
            sorting._order[pile] = _order_by(key[pile], None if time is None else time[pile])
        return sorting, sorting._settle(key), None if time is None else sorting._settle(time)

    def __call__(self, column: NDArray[Any]) -> NDArray[Any]:
        """A sorted copy."""
        return self._settle(self._dealt(column))

    def origin(self, place: int) -> int:
        """The row that is sorted into `place`."""
        pile = next(pile for pile in self._piles if place < pile.stop)
        return int(np.argmax(self._places == pile.start + self._order[place]))

    def _dealt(self, column: NDArray[Any]) -> NDArray[Any]:
        dealt = np.empty(len(column), column.dtype)
        dealt[self._places] = column
        return dealt

    def _settle(self, dealt: NDArray[Any]) -> NDArray[Any]:
        for pile in self._piles:
            dealt[pile] = dealt[pile].take(self._order[pile])
        return dealt


def _order_by(key: NDArray[Any], time: NDArray[Any] | None) -> NDArray[Any]:
    """Small integers, with the row, make one integer, which sorts several times as fast."""
    if time is None:
        return np.argsort(key, kind="stable")
    if key.dtype.kind == time.dtype.kind == "i":
        key_bits, time_bits = ((int(column.max()) - int(column.min())).bit_length() for column in (key, time))
        if key_bits + time_bits + (row_bits := len(key).bit_length()) < 64:
            key, time = (column.astype(np.int64) - column.min() for column in (key, time))
            packed = np.sort((key << time_bits | time) << row_bits | np.arange(len(key)))
            return np.asarray(packed & ((1 << row_bits) - 1))
    return np.lexsort((time, key))
