"""What a log's rows show of the probabilities with which their actions were chosen."""

from collections import Counter
from typing import NamedTuple, Self

import numpy as np

from mcrs.core.types import Floats, Ints

FEW_PROBABILITIES = 4


class Propensities(NamedTuple):
    """For each pair, what its rows show of the probabilities b with which they were chosen."""

    rows: Floats
    inverses: Floats
    squared_inverses: Floats
    """Σ 1/b and Σ 1/b²."""
    greatest: Floats
    greatest_inverse: Floats

    @classmethod
    def of(cls, counts: Ints, table: Floats) -> Self:
        inverse = np.divide(1, table.clip(1e-150), out=np.zeros(table.shape), where=table > 0)
        return cls(counts.astype(float), counts * inverse, counts * inverse**2, table, inverse)

    @staticmethod
    def added(first: Floats, second: Floats) -> Floats:
        """With the fields along a last axis. The first three are sums, and any others maxima."""
        return np.concatenate([first[..., :3] + second[..., :3], np.maximum(first[..., 3:], second[..., 3:])], axis=-1)

    @property
    def depend_on_pair_alone(self) -> bool:
        return bool((self.greatest * self.greatest_inverse).max() <= 1 + 1e-12)


def few(counts: Counter[float]) -> Counter[float] | None:
    return counts if 0 < len(counts) <= FEW_PROBABILITIES else None


def distinct_probabilities(column: Floats) -> Counter[float] | None:
    """How often each comes, if they are `few`."""
    counts, left = Counter[float](), column[:: len(column) // 256 + 1]
    while len(values := set(left.tolist()) - counts.keys()) and len(counts) + len(values) <= FEW_PROBABILITIES:
        counts.update({it: int(np.count_nonzero(column == it)) for it in values})
        if counts.total() == len(column):
            return counts
        left = column[~np.isin(column, list(counts))][:256]
    return None
