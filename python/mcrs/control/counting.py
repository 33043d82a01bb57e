"""What `improve` needs of a log."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial, reduce
from typing import NamedTuple

import numpy as np

from mcrs.control.propensities import logistic_propensities
from mcrs.core.types import Floats
from mcrs.logs.log import Log
from mcrs.logs.partitions import Partitions
from mcrs.logs.propensities import Propensities
from mcrs.models.ratios import with_behavior
from mcrs.models.tallies import MovesOfRows, Tallies


class Counts(NamedTuple):
    """They add up over the parts of a log."""

    tallies: Tallies
    by_pair: Floats
    """The steps; and their sums of sampling weights, of squared weights in the tallies, and of squared rewards."""
    propensities: Propensities | None
    longest: int
    has_cuts: bool

    @staticmethod
    def of(log: Log, is_reweighted: bool) -> Counts:
        weights, rows = log.step_weights, MovesOfRows.of(log)

        def summed(by_row: Floats | None) -> Floats:
            if by_row is None:
                return log.pair_counts.astype(float)
            return np.asarray(
                np.bincount(log.pairs, by_row, log.pair_counts.size).reshape(log.pair_counts.shape), float
            )

        sampled = summed(weights)
        if is_reweighted:
            rows = rows._replace(staying=(inverses := 1 / log.probabilities()))
            weights = inverses if weights is None else weights * inverses
        squares = log.reward**2 if weights is None else weights * log.reward**2
        by_pair = np.array([summed(None), sampled, summed(None if weights is None else weights**2), summed(squares)])
        propensities = None if log.behavior_prob is None else log.propensities
        return Counts(Tallies.count(log, rows), by_pair, propensities, log.longest, bool(log.truncated.any()))

    @staticmethod
    def merge(parts: Sequence[Counts]) -> Counts:
        known = [np.stack(it.propensities, axis=-1) for it in parts if it.propensities is not None]
        return Counts(
            Tallies.merge([it.tallies for it in parts]),
            np.sum([it.by_pair for it in parts], axis=0),
            Propensities(*reduce(Propensities.added, known).transpose(2, 0, 1)) if len(known) == len(parts) else None,
            max(it.longest for it in parts),
            any(it.has_cuts for it in parts),
        )


def counted(parts: Partitions, behavior: object) -> Counts:
    """Where the probabilities go by more than the state, each step counts by their inverse."""
    prepared: Callable[[Log], Log] = partial(_with_probabilities, behavior=behavior)
    if parts.is_one_log:
        prepared = lru_cache(1)(prepared)

    def total(is_reweighted: bool) -> Counts:
        return parts.total(partial(_counted, prepared, is_reweighted), Counts.merge)

    counts = total(False)
    is_by_state = counts.propensities is None or counts.propensities.depend_on_pair_alone
    return counts if is_by_state else total(True)._replace(propensities=None)


def _counted(prepared: Callable[[Log], Log], is_reweighted: bool, part: Log) -> Counts:
    return Counts.of(prepared(part), is_reweighted)


def _with_probabilities(log: Log, behavior: object) -> Log:
    log = log.sampled
    if behavior is not None:
        return with_behavior(log, behavior, np.inf).log
    if log.behavior_prob is None and log.features:
        return log.with_probabilities(logistic_propensities(log), is_estimated=True)
    return log
