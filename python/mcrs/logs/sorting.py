"""Puts a frame's rows in order, at a cost for each row that does not grow once they outgrow the cache."""

import itertools

import numpy as np

from mcrs import _native
from mcrs.core.arguments import MAX_SIZE
from mcrs.core.types import Array

BUCKET_ROWS, MAX_BUCKETS = 1 << 14, 1 << 10


def unique(column: Array) -> tuple[Array, Array]:
    """The distinct values in order, and each row's place among them. Whole numbers that lie close need no sort."""
    if column.dtype.kind == "i" and column.size and column.min() >= 0 and column.max() < MAX_SIZE:
        distinct, places = _native.ranked(np.ascontiguousarray(column, np.int64))
        return distinct, places.astype(np.int64)
    return np.unique(column, return_inverse=True)


class BucketSort:
    """The order by `key` and then `time`, or else by row.

    Fetching rows in a random order would miss the cache for each. So a column is scattered into buckets by
    key, each of which fills from front to back, and is then put in order a bucket at a time.
    """

    def fit(self, key: Array, time: Array | None) -> tuple[Array, Array | None]:
        """Finds the order, and gives the two columns in it."""
        whole = key if key.dtype.kind == "i" else np.unique(key, return_inverse=True)[1]
        n_buckets = min(len(key) // BUCKET_ROWS + 1, MAX_BUCKETS)
        self._places, bounds = _native.deal(whole.astype(np.int64, copy=False), n_buckets)
        del whole  # which may be as large as a column
        self._buckets = [slice(start, stop) for start, stop in itertools.pairwise(bounds) if start < stop]
        self._order = np.empty(len(key), np.int32)
        key, time = self._scattered(key), None if time is None else self._scattered(time)
        for bucket in self._buckets:
            self._order[bucket] = _order_by(key[bucket], None if time is None else time[bucket])
        return self._sort_buckets(key), None if time is None else self._sort_buckets(time)

    def __call__(self, column: Array) -> Array:
        """A sorted copy."""
        return self._sort_buckets(self._scattered(column))

    def origin(self, place: int) -> int:
        """The row that is sorted into `place`."""
        bucket = next(bucket for bucket in self._buckets if place < bucket.stop)
        return int(np.argmax(self._places == bucket.start + self._order[place]))

    def _scattered(self, column: Array) -> Array:
        scattered = np.empty(len(column), column.dtype)
        scattered[self._places] = column
        return scattered

    def _sort_buckets(self, scattered: Array) -> Array:
        for bucket in self._buckets:
            scattered[bucket] = scattered[bucket].take(self._order[bucket])
        return scattered


def _order_by(key: Array, time: Array | None) -> Array:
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
