"""The episodes of a summary's bulk by their returns, which a distribution needs."""

import numpy as np

from mcrs.core.record import Record
from mcrs.core.types import Floats, Ints

MOST_BINS = 1 << 18


class ReturnBins(Record):
    """While the returns are too many, they lose their last binary digits, and those that then agree share a bin."""

    returns: Floats = np.empty(0)
    """The greatest in each bin, in rising order."""
    sums: Floats = np.empty((4, 0))
    """Σ Wᵏ in each, for k from 0 to 3."""
    lost_digits: int = 0

    @staticmethod
    def of(returns: Floats, weights: Floats) -> ReturnBins:
        return _binned(returns, np.array([np.ones(len(weights)), weights, weights**2, weights * weights**2]), 0)

    def merged(self, other: ReturnBins) -> ReturnBins:
        returns, sums = np.append(self.returns, other.returns), np.hstack([self.sums, other.sums])
        return _binned(returns, sums, max(self.lost_digits, other.lost_digits))

    def rounded(self, returns: Floats) -> Floats:
        """Each as the greatest of its bin, if it has one."""
        places = np.searchsorted(self.returns, returns).clip(max=len(self.returns) - 1)
        own, of_bins = (_keys(it) >> self.lost_digits for it in (returns, self.returns[places]))
        return np.where(own == of_bins, np.maximum(returns, self.returns[places]), returns)

    def stand_ins(self, knot: float) -> tuple[Floats, Floats, Floats]:
        """The counts, weights and values of [G ≤ `knot`] of two on each side, whose weights have its power sums."""
        place, found = int(np.searchsorted(self.returns, knot, "right")), []
        for value, bins in (1.0, self.sums[:, :place]), (0.0, self.sums[:, place:]):
            if count := bins[0].sum():
                found += [
                    (count * share, weight, value) for share, weight in _two_points(*bins[1:].sum(axis=1) / count)
                ]
        counts, weights, values = np.array(found).T.copy()
        return counts, weights, values


def _two_points(mean: float, square: float, cube: float) -> list[tuple[float, float]]:
    """The probabilities and values that have these moments."""
    if (variance := square - mean**2) <= 1e-10 * square:
        return [(1.0, mean)]
    lean = (cube - 3 * mean * variance - mean**3) / (2 * variance)
    reach = np.sqrt(variance + lean**2)
    return [((1 - side * lean / reach) / 2, mean + lean + side * reach) for side in (-1, 1)]


def _keys(returns: Floats) -> Ints:
    """In the same order. Shifted right, they give bins that end at a round number."""
    digits = np.abs(returns).view(np.int64)
    return np.where(returns < 0, -digits, digits) - 1


def _binned(returns: Floats, sums: Floats, lost_digits: int) -> ReturnBins:
    if not len(returns):
        return ReturnBins(returns, sums, lost_digits)
    order = np.argsort(returns)
    keys = _keys(returns[order])
    differences = (keys[1:] ^ keys[:-1]).view(np.uint64)
    if len(differences) >= MOST_BINS:
        lost_digits = max(lost_digits, int(np.partition(differences, -MOST_BINS)[-MOST_BINS]).bit_length())
    ends = np.append(np.flatnonzero(differences >> np.uint64(lost_digits)), len(differences))
    return ReturnBins(
        returns[order[ends]], np.add.reduceat(sums[:, order], np.append(0, ends[:-1] + 1), axis=1), lost_digits
    )
