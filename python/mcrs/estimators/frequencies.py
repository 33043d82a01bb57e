"""The part of an estimate's error that comes from the behaviour policy being estimated from the log.

A value, or a difference of two, only gains from that, so their errors can leave it out. But the log's mean return has
the luck of the actions in it, which an estimated policy takes out of the other side of an improvement.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from mcrs.core.labels import Labels, rearranged
from mcrs.core.table import Table, merge_tables
from mcrs.core.types import Codes, Flags, Floats, Ints
from mcrs.estimators.point import PointEstimate
from mcrs.estimators.sample import Part, Pass, Sample
from mcrs.logs.features import standardised
from mcrs.logs.log import Log
from mcrs.models.tabular import share


class PairsOfPart(NamedTuple):
    labels: list[Labels]
    pairs: Codes
    lengths: Ints

    def summed(self, by_episode: Floats) -> Table:
        shape = tuple(map(len, self.labels))
        sums = np.bincount(self.pairs, by_episode.repeat(self.lengths), shape[0] * shape[1])
        return Table(np.asarray(sums, float).reshape(shape), self.labels)

    def sums_of(self, table: Table) -> Floats:
        by_row = rearranged(table.values, table.labels, self.labels, 0.0).ravel()[self.pairs]
        return np.asarray(np.add.reduceat(by_row, self.lengths.cumsum() - self.lengths))


class FeaturesOfPart(NamedTuple):
    log: Log

    def effects(self, deviations: Floats) -> Floats:
        """For each episode. Regressions on the features, in each action and in all, stand for pairs and states."""
        log, weights = (
            self.log,
            np.ones(self.log.n_steps) if self.log.weight is None else self.log.weight.repeat(self.log.lengths),
        )
        design = np.column_stack([np.ones(log.n_steps), *(column for *_, column in standardised(log, weights))])
        outcomes = deviations.repeat(log.lengths)

        def fitted(rows: Flags | slice) -> Floats:
            own = design[rows]
            return np.asarray(own @ np.linalg.lstsq((own.T * weights[rows]) @ own, own.T @ outcomes[rows], 1e-10)[0])

        effects = -fitted(slice(None))
        for action in np.unique(log.spec.action):
            effects[log.action == action] += fitted(log.action == action)
        return np.asarray(np.add.reduceat(effects, log.offsets[:-1]))


class LoggedPairs(Pass):
    """If the behaviour policy is estimated, it keeps each step's pair, or its features."""

    parts: tuple[PairsOfPart, ...] = ()
    features: tuple[FeaturesOfPart, ...] = ()

    @classmethod
    def map(cls, part: Part, sample: Sample) -> Self:
        log = part.weighted.log
        if not part.weighted.is_estimated or log.action is None:
            return cls()
        if log.features and part.weighted.is_fitted:
            return cls((), (FeaturesOfPart(log),))
        return cls((PairsOfPart([log.states, log.actions], log.pairs, log.lengths),))

    @classmethod
    def merge(cls, states: Sequence[Self]) -> Self:
        return cls(
            tuple(part for it in states for part in it.parts), tuple(part for it in states for part in it.features)
        )

    def __bool__(self) -> bool:
        return bool(self.parts or self.features)

    def _summed(self, by_episode: Floats) -> Table:
        pieces = np.split(by_episode, np.cumsum([len(it.lengths) for it in self.parts])[:-1])
        return merge_tables(map(PairsOfPart.summed, self.parts, pieces, strict=True), np.add)

    def corrected(self, point: PointEstimate) -> PointEstimate:
        """Each step raises its pair's frequency and lowers the others' in its state, and so moves their ratios."""
        if self.features:
            pieces = np.split(point.deviations, np.cumsum([len(it.log) for it in self.features])[:-1])
            by_episode = np.concatenate(list(map(FeaturesOfPart.effects, self.features, pieces, strict=True)))
            return point._replace(deviations=point.deviations - point.design.weighted(by_episode))
        counts, sums = (
            self._summed(it) for it in (point.design.weighted(np.ones(len(point.deviations))), point.deviations)
        )
        of_states = share(sums.values.sum(axis=1), counts.values.sum(axis=1))
        effects = Table(share(sums.values, counts.values) - of_states[:, None], counts.labels)
        by_episode = np.concatenate([part.sums_of(effects) for part in self.parts])
        return point._replace(deviations=point.deviations - point.design.weighted(by_episode))
