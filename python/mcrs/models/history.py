"""The test of the Markov property: once its state and action are known, nothing in the past predicts a step's residual.

rust/accumulate/history.rs lists the summaries of the past that it tries.
"""

import math
from typing import NamedTuple

import numpy as np

from mcrs import _native
from mcrs.core.record import Record
from mcrs.core.types import Floats
from mcrs.engine.records import FoldedSpec
from mcrs.models.occupancy import FoldModels
from mcrs.models.tabular import share

FEWEST_VISITS = 10
SUMMARIES = (
    "the last step's surprise",
    "the surprises so far",
    "the last action",
    "the actions so far",
    "the last state",
    "the number of the step",
    "the behaviour probability",
)


class Finding(NamedTuple):
    p_value: float
    """NaN if there is nothing to test."""
    summary: str = ""
    """The one that predicts best."""


class MarkovTest(Record):
    by_move: Floats
    """The fields of the engine's `TestedMove`."""
    groups: int
    """The pairs that are tested, after one group for all the others."""
    rounding: float

    @staticmethod
    def of(models: FoldModels) -> "MarkovTest":
        """A residual counts by the root of its weight, so that the test looks where an error would matter."""
        whole, moves, values = models.whole, models.whole.tallies.moves, models.values.mean(axis=0)
        counts, mean_weight = whole.of_rewards.counts, whole.tallies.starts.sum() / whole.tallies.episodes
        weights = share(models.occupancy[:, None] * whole.target, counts) * (counts >= FEWEST_VISITS * mean_weight)
        groups = np.cumsum(weights > 0) * (weights.ravel() > 0)
        offsets = whole.offsets(models.next_values, np.ones(1))
        centred = values - np.average(values, weights=whole.visits)
        by_move = np.column_stack(
            [offsets, np.sqrt(weights).ravel()[moves.pairs], centred[moves.states], groups[moves.pairs]]
        )
        return MarkovTest(by_move, int(groups.max()) + 1, 1e-9 * (np.abs(values).max() + np.abs(offsets).max()))

    def sums(self, part: FoldedSpec, ratios: Floats) -> Floats:
        """They add up over the parts of a log."""
        sums = _native.history_sums(part, self.by_move.ravel(), ratios, self.groups, self.rounding)
        return sums.reshape(self.groups, -1, _native.HISTORY_FEATURES)


def finding(sums: Floats) -> Finding:
    """Each summary is centred within its pair. Its products with the residuals are then martingale differences, whose
    squares give the variance. Bonferroni's correction allows for trying several."""
    features, linear, squares, products = sums[1:].transpose(1, 0, 2)
    means = share(features, features[:, :1])
    scores = (products - means * products[:, :1]).sum(axis=0)[1:]
    variances = (squares - 2 * means * linear + means**2 * linear[:, :1]).sum(axis=0)[1:]
    varies = variances > 1e-9 * squares.sum(axis=0)[1:]
    if not varies.any():
        return Finding(math.nan)
    statistics = share(scores**2, variances * varies)
    p_value = np.count_nonzero(varies) * math.erfc(math.sqrt(statistics.max() / 2))
    return Finding(min(float(p_value), 1.0), SUMMARIES[int(statistics.argmax())])
