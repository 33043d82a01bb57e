"""Columns by episode in which a few *stand-ins* take the place of most episodes. `summary` makes them.

The stand-ins come last. They have the bulk's sums, and its sums of products, of every term that an estimator adds up.
So anything linear in those terms can be worked out as if they were episodes, and summed by their counts. Anything else,
such as a maximum, must look only at the `real` episodes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mcrs.core.types import Array, Floats


class Bulk(NamedTuple):
    counts: Floats = np.empty(0)
    """The episodes that each stand-in is for."""
    shares: Floats = np.empty(0)
    """Some of the real episodes are a sample of the bulk. By these, all of them are a sample of the log."""

    def __bool__(self) -> bool:
        return len(self.counts) > 0

    def real(self, column: Array) -> Array:
        return column[..., : column.shape[-1] - len(self.counts)]

    def stand_ins(self, column: Floats) -> Floats:
        return column[..., column.shape[-1] - len(self.counts) :]

    def episodes(self, column: Array) -> int:
        return len(column) - len(self.counts) + round(float(self.counts.sum())) if self else len(column)

    def sum(self, terms: Floats) -> float:
        return float(self.real(terms).sum() + self.stand_ins(terms) @ self.counts if self else terms.sum())

    def for_products(self, terms: Floats) -> Floats:
        """Such that plain dot products count each stand-in as often as they should."""
        if not self:
            return terms
        return np.concatenate([self.real(terms), self.stand_ins(terms) * np.sqrt(self.counts)], axis=-1)

    def sum_of_products(self, left: Floats, right: Floats) -> float:
        if self:
            left = left.copy()
            self.stand_ins(left)[:] *= self.counts
        return float(np.einsum("i,i", left, right))

    def sum_of_squares(self, terms: Floats) -> float:
        return self.sum_of_products(terms, terms)

    def sampled_sum(self, column: Floats) -> float:
        """Of any column, to within sampling error."""
        return float(np.einsum("i,i", self.real(column), self.shares) if self else column.sum())

    @staticmethod
    def merge(bulks: Sequence[Bulk], lengths: Sequence[int]) -> Bulk:
        """Of columns of these `lengths`."""
        if not any(bulks):
            return NO_BULK
        shares = [it.shares if it else np.ones(length) for it, length in zip(bulks, lengths, strict=True)]
        return Bulk(np.concatenate([it.counts for it in bulks]), np.concatenate(shares))


NO_BULK = Bulk()
