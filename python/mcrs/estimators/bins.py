"""Episodes by their returns, as sums of the powers of their weights: all that a distribution needs of most."""

import numpy as np

from mcrs.core.record import Record
from mcrs.core.types import Floats, Ints

MOST_BINS = 1 << 18
HEAVIEST, OCTAVES = 64, 20


class ReturnBins(Record):
    """While the returns are too many, they lose their last binary digits, and those that then agree share a bin."""

    returns: Floats = np.empty(0)
    """The greatest in each bin, in rising order."""
    sums: Floats = np.empty((4, 0))
    """Σ Wᵏ in each, for k from 0 to 3."""
    lost_digits: int = 0

    @staticmethod
    def of(returns: Floats, weights: Floats) -> ReturnBins:
        return _binned(returns, _powers(weights), 0)

    def merged(self, other: ReturnBins) -> ReturnBins:
        returns, sums = np.append(self.returns, other.returns), np.hstack([self.sums, other.sums])
        return _binned(returns, sums, max(self.lost_digits, other.lost_digits))

    def rounded(self, returns: Floats) -> Floats:
        """Each as the greatest of its bin, if it has one."""
        places = np.searchsorted(self.returns, returns).clip(max=len(self.returns) - 1)
        own, of_bins = (_keys(it) >> self.lost_digits for it in (returns, self.returns[places]))
        return np.where(own == of_bins, np.maximum(returns, self.returns[places]), returns)

    def sums_about(self, knots: Floats) -> Floats:
        """Of the bins at or under each of the rising `knots`, and over it: by power, knot, side and 1."""
        return _sums_about(np.searchsorted(knots, self.returns), self.sums, (len(knots) + 1, 1))


def condensed(returns: Floats, weights: Floats, knots: Floats) -> tuple[Ints, Floats]:
    """The episodes that a band needs one by one: the heaviest of all, and on either side of each knot. And the others'
    sums as in `sums_about`, but for each of some strata, within which weights differ by a factor of 2 at most."""
    stretches, heaviest = np.searchsorted(knots, returns), np.zeros(len(knots) + 1)
    np.maximum.at(heaviest, stretches, weights)
    on_a_side = np.minimum(np.maximum.accumulate(heaviest), np.maximum.accumulate(heaviest[::-1])[::-1])
    is_kept, leaders = np.zeros(len(weights), bool), np.zeros(len(heaviest), int) - 1
    leads = np.flatnonzero(weights >= on_a_side[stretches])
    leaders[stretches[leads]] = leads
    is_kept[leaders[leaders >= 0]] = is_kept[np.argpartition(weights, -HEAVIEST)[-HEAVIEST:]] = True
    weights = weights[~is_kept]
    octaves, top = np.frexp(weights)[1], int(np.frexp(weights.max())[1])
    strata = np.where(weights > 0, (top - octaves).clip(max=OCTAVES), OCTAVES + 1)
    shape = len(heaviest), OCTAVES + 2
    return np.flatnonzero(is_kept), _sums_about(stretches[~is_kept] * shape[1] + strata, _powers(weights), shape)


def _powers(weights: Floats) -> Floats:
    return np.array([np.ones(len(weights)), weights, weights**2, weights * weights**2])


def _sums_about(cells: Ints, powers: Floats, shape: tuple[int, int]) -> Floats:
    """The `cells` are of a table of this `shape`: the stretches between knots, by the strata."""
    sums = np.array([np.bincount(cells, it, shape[0] * shape[1]).reshape(shape) for it in powers], float)
    return np.stack([sums.cumsum(axis=1)[:, :-1], sums[:, ::-1].cumsum(axis=1)[:, -2::-1]], axis=2)


@np.errstate(invalid="ignore", divide="ignore")
def stand_ins(sums: Floats) -> Floats:
    """The counts, weights and values of [G ≤ knot], by knot, of two episodes for each side and stratum, whose weights
    have its sums of powers. Some counts are 0."""
    count, (mean, square, cube) = sums[0], sums[1:] / sums[0]
    variance = square - mean**2
    varies = variance > 1e-10 * square
    lean = np.where(varies, (cube - 3 * mean * variance - mean**3) / (2 * variance), 0)
    reach, sides = np.where(varies, np.sqrt(variance + lean**2), 0), np.reshape([-1, 1], (2, 1, 1, 1))
    shares = (1 - sides * np.where(varies, lean / reach, 1)) / 2
    columns = np.broadcast_arrays(count * shares, mean + lean + sides * reach, np.array([[1.0], [0.0]]))
    return np.moveaxis(np.array(columns), 2, 0).reshape(sums.shape[1], 3, -1)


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
