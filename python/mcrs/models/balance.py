"""Checks of the behaviour probabilities against a log's rows: overlap, calibration and the balance of the features."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mcrs import _native
from mcrs.core.types import Floats, Ints
from mcrs.logs.features import standardised
from mcrs.logs.log import Log
from mcrs.logs.row_policies import Pool
from mcrs.models.ratios import WeightedLog, by_row
from mcrs.models.tabular import share
from mcrs.results.verdict import normal_quantile

RARE = 0.001, 0.01, 0.05, 0.1  # behaviour probabilities
BINS = 10
IMBALANCE, SLIGHT_IMBALANCE = 0.1, 0.01  # standard deviations of a feature
MISCALIBRATION = 0.05
FALSE_ALARMS = 0.002
PROGNOSTIC_IMBALANCE = 1.5  # standard errors


class Balance(NamedTuple):
    """Sums over rows, which add up over the parts of a log. Rows count by their sampling weights."""

    totals: Floats
    """Of the rows, of the target's probabilities π of their actions, and of their ratios ρ."""
    features: dict[tuple[str, str], Floats]
    """For each column z that stands for a feature: Σ π z, Σ ρ z, and the variance of the second."""
    prognosis: Floats
    """The last two of those for a blend of the z, each by its covariance with the return. 0 unless b is fitted."""
    loggers: Floats
    """For each logger of a pool: the sum of its surprises times the weighted returns, and the variance of that."""
    rare: Floats
    """The target's probability of actions whose behaviour probability is under each of `RARE`."""
    bins: Floats | None
    """For each tenth of the probabilities, over the actions of all rows: how many, Σ b, those taken, Σ b (1 − b)."""

    @staticmethod
    def of(weighted: WeightedLog, clusters: Ints | None) -> Balance | None:
        log = weighted.log
        if weighted.ratios.behavior is None or not (log.features or weighted.behavior_rows or log.is_estimated):
            return None
        weights = np.ones(log.n_steps) if log.weight is None else log.weight.repeat(log.lengths)
        before = weights * by_row(weighted.ratios.target, log)
        ratios = weighted.step_ratios(clip=np.inf, staying=None)
        after = weights * ratios.clip(max=1e100)
        # Where a regime has no rule, no action is the target's.
        weights = weights * ~weighted.undefined[log.spec.state]
        units, features = None if clusters is None else clusters.repeat(log.lengths), {}
        excess = after - weights

        def imbalance(column: Floats) -> list[float]:
            terms = excess * column
            terms = terms if units is None else np.bincount(units, terms)
            return [float(after @ column), float(terms @ terms)]

        prognosis, gains = np.zeros(log.n_steps), _gains(log, before) if weighted.is_fitted else None
        for name, aspect, column in standardised(log, weights):
            features[name, aspect] = np.array([before @ column, *imbalance(column)])
            if gains is not None:
                prognosis += (gains @ column) * column

        target, behavior, bins = weighted.target_distributions(), weighted.behavior_rows, None
        chances, masses = by_row(weighted.ratios.behavior, log), after
        if behavior is not None and target is not None:
            rows, actions, wanted = target.entries
            chances, masses = behavior.at(rows, actions), wanted * weights[rows]
        rare = np.array([masses @ (chances < it) for it in RARE])
        if behavior is not None:
            rows, actions, chances = behavior.entries
            which, counts = (chances * BINS).astype(int).clip(max=BINS - 1), weights[rows] / (weights.mean() or 1)
            sums = 1, chances, actions == log.spec.action[rows], chances * (1 - chances) * counts
            bins = np.column_stack([np.bincount(which, counts * it, BINS) for it in sums]).astype(float)
        totals = np.array([weights.sum(), before.sum(), after.sum()])
        loggers = _of_loggers(weighted, ratios, clusters)
        return Balance(totals, features, np.array(imbalance(prognosis)), loggers, rare, bins)

    @staticmethod
    def merge(parts: Sequence[Balance]) -> Balance:
        features: dict[tuple[str, str], Floats] = {}
        for part in parts:
            features |= {key: features.get(key, 0) + sums for key, sums in part.features.items()}
        bins = [it.bins for it in parts if it.bins is not None]
        names = "totals", "prognosis", "loggers", "rare"
        sums = {name: np.sum([getattr(it, name) for it in parts], axis=0) for name in names}
        return Balance(features=features, bins=np.sum(bins, axis=0) if bins else None, **sums)

    @property
    def overlap(self) -> dict[float, float]:
        return dict(zip(RARE, share(self.rare, self.totals[0]).clip(max=1).round(6).tolist(), strict=True))

    @property
    def calibration(self) -> Floats:
        if self.bins is None:
            return np.empty((0, 3))
        count, predicted, taken, _ = self.bins[self.bins[:, 0] > 0].T
        return np.column_stack([predicted / count, taken / count, count])

    @property
    def differences(self) -> dict[str, tuple[float, float]]:
        """Before and after weighting. For a category, each is that of its least balanced level."""
        found: dict[str, tuple[float, float]] = {}
        for (name, aspect), sums in self.features.items():
            if aspect != "spread":
                (before, after), worst = share(sums[:2], self.totals[1:]).tolist(), found.get(name, (0.0, 0.0))
                found[name] = max(worst[0], before, key=abs), max(worst[1], after, key=abs)
        return found

    @property
    def has_unlike_loggers(self) -> bool:
        sums, variances = self.loggers
        return bool((sums**2 > normal_quantile(1 - FALSE_ALARMS / max(len(sums), 1)) ** 2 * variances).any())

    def faults(self, *, has_independent_rows: bool, is_doubly_robust: bool) -> list[str]:
        """What is beyond chance, and large enough to matter. Without a value model, any imbalance is a bias."""
        least = IMBALANCE if is_doubly_robust else SLIGHT_IMBALANCE
        found, z = [], normal_quantile(1 - FALSE_ALARMS / max(len(self.features), 1))
        gaps = {
            key: abs(after) / self.totals[2]
            for key, (_, after, variance) in self.features.items()
            if abs(after) > max(least * self.totals[2], z * math.sqrt(variance)) and self.totals[2]
        }
        if gaps:
            name, aspect = worst = max(gaps, key=gaps.__getitem__)
            found.append(
                f"weighting leaves the feature {name!r} unbalanced ({aspect}: {gaps[worst]:.2f} standard deviations), "
                "so the behaviour probabilities miss something"
            )
        elif not is_doubly_robust and abs(self.prognosis[0]) > PROGNOSTIC_IMBALANCE * math.sqrt(self.prognosis[1]):
            found.append(
                "the fitted behaviour probabilities leave unbalanced the features that predict the return, which "
                "biases the estimate. Pass a regressor as q=, for a doubly robust one"
            )
        if self.bins is not None and has_independent_rows:
            count, predicted, taken, variance = self.bins.T
            errors, z = np.abs(taken - predicted), normal_quantile(1 - FALSE_ALARMS / BINS)
            is_wrong = (errors > z * np.sqrt(variance) + 3) & (errors > MISCALIBRATION * count)
            if is_wrong.any():
                mean, rate = share(self.bins[:, 1:3].T, count)[:, np.argmax(is_wrong * errors)]
                found.append(
                    f"the behaviour probabilities are not calibrated: actions with about {mean:.2f} were taken "
                    f"{rate:.0%} of the time"
                )
        return found


def _gains(log: Log, weights: Floats) -> Floats:
    """Each row's return less their mean, times its share of the `weights`, in units of the largest."""
    returns, shares = _native.discounted_sums(log.offsets, log.reward, 1.0), weights / (weights.sum() or 1)
    returns -= shares @ returns
    return np.asarray(shares * returns / (np.abs(returns).max() or 1))


def _of_loggers(weighted: WeightedLog, ratios: Floats, clusters: Ints | None) -> Floats:
    log, firsts = weighted.log, weighted.log.offsets[:-1]
    if not isinstance(weighted.rule, Pool):
        return np.zeros((2, 0))
    logarithms = np.add.reduceat(np.log(ratios.clip(1e-300)), firsts)
    weights = np.zeros(log.n_steps)
    weights[firsts] = np.exp(logarithms - logarithms.max()) * (1 if log.weight is None else log.weight)
    terms = weighted.rule.surprises(log).round(12) * _gains(log, weights)[firsts]
    terms = terms if clusters is None else np.array([np.bincount(clusters, it) for it in terms])
    return np.array([terms.sum(axis=1), (terms**2).sum(axis=1)])
