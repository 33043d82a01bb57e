"""The test of the Markov property: once its state and action are known, nothing in the past predicts a step's residual.

rust/accumulate/history.rs lists the summaries of the past that it tries.
"""

import math
from typing import NamedTuple

import numpy as np

from mcrs import _native
from mcrs.core.record import Record
from mcrs.core.types import Floats
from mcrs.engine.records import HistorySpec
from mcrs.models.occupancy import FoldModels
from mcrs.models.tabular import share

FEWEST_VISITS, PAIRS_APART = 10, 50
ROUNDED_VALUE = 1e-3  # the least unit of the residuals, beside the values that they are differences of
LEAST_SPREAD = 1e-4  # of a summary's squares, which are summed in single precision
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
    spec: HistorySpec
    weights: Floats
    """Of a step of each pair that is tested. The groups are those pairs, after one for all the others."""

    @staticmethod
    def of(models: FoldModels) -> MarkovTest:
        whole, moves, values = models.whole, models.whole.tallies.moves, models.values.mean(axis=0)
        counts, mean_weight = whole.of_rewards.counts, whole.tallies.mean_weight
        weights = share(models.target_visits, counts).ravel()
        is_tested = (weights > 0) & (counts.ravel() >= FEWEST_VISITS * mean_weight)
        groups = (np.cumsum(is_tested) * is_tested).astype(np.uint32)
        offsets = whole.offsets(models.next_values, np.ones(1))
        unit = float(max(np.abs(offsets).max(), ROUNDED_VALUE * np.abs(values).max())) or 1.0
        levels = ((values - np.average(values, weights=whole.visits)) / unit).astype(np.float32)
        by_move = offsets, groups[moves.pairs], levels[moves.states]
        return MarkovTest(HistorySpec(*by_move, int(is_tested.sum()) + 1, unit, mean_weight), weights[is_tested])

    def finding(self, sums: Floats) -> Finding:
        """Each summary is centred within its pair, so its products with the residuals are martingale differences.

        They are tested in sum, each by the root of its weight, so that the test looks where an error would matter; and
        by χ² over the pairs that matter most, since an effect may differ in sign from pair to pair. Bonferroni's
        correction allows for all those tests.
        """
        from scipy.special import chdtrc

        by_group = sums.reshape(self.spec.n_groups, -1, _native.HISTORY_FEATURES)[1:]
        features, feature_squares, products, linear, squares = by_group.transpose(1, 0, 2)
        means = share(features, features[:, :1])
        scores, spreads = (products - means * products[:, :1])[:, 1:], (feature_squares - means * features)[:, 1:]
        # Rare residuals make the products' own squares too small, and uneven weights the variance under independence.
        own = (squares - 2 * means * linear + means**2 * linear[:, :1])[:, 1:]
        independent = share(linear[:, :1], features[:, :1]) * spreads
        varies = (spreads > LEAST_SPREAD * feature_squares[:, 1:]) & (independent > 0)
        if not varies.any():
            return Finding(math.nan)
        scores, own, independent = scores * varies, own * varies, independent * varies
        variances = np.maximum(*(np.einsum("i,ij", self.weights, it) for it in (own, independent)))
        pooled = share(np.einsum("i,ij", np.sqrt(self.weights), scores) ** 2, variances)
        chosen = np.argsort(-self.weights * linear[:, 0], kind="stable")[:PAIRS_APART]
        apart = share(scores[chosen] ** 2, np.maximum(own[chosen], independent[chosen])).sum(axis=0)
        p_values = np.minimum(chdtrc(1, pooled), chdtrc(varies[chosen].sum(axis=0).clip(1), apart))
        p_value = 2 * np.count_nonzero(varies.any(axis=0)) * p_values.min()
        return Finding(min(float(p_value), 1.0), SUMMARIES[int(p_values.argmin())])
