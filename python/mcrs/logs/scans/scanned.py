"""A scan as the layers handle it: the parts of a lazy table, and what is to be done to each."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import attrgetter
from typing import Self

import numpy as np

from mcrs.core.labels import hashes
from mcrs.core.record import Record
from mcrs.core.types import Floats
from mcrs.logs.joining import Spellings, joined
from mcrs.logs.log import Log
from mcrs.logs.scans.reading import Reading

type Change = Callable[[Log], Log | None]
TRAINING_STEPS = 1_000_000  # that a learner may hold in memory
NO_EPISODES = "the scan holds no episodes"


class Scanned(Record):
    """Its parts hold whole episodes, and no two have the same one."""

    reading: Reading
    changes: tuple[Change, ...] = ()

    def afresh(self) -> Self:
        return self._replace(reading=self.reading._replace())

    def changed(self, change: Change) -> Self:
        """`None` leaves a part out."""
        return self._replace(changes=(*self.changes, change))

    def share(self, low: float, high: float, seed: int) -> Self:
        """The episodes whose `draws` are from `low` up to `high`."""
        return self.changed(partial(_drawn, low, high, seed))

    def __iter__(self) -> Iterator[Log]:
        return (part for log in self.reading if (part := _changed(self.changes, log)) is not None)

    def on_workers[T](
        self, task: Callable[[int, Log | None], T], merge: Callable[[list[T]], T], finished: Callable[[int, T], None]
    ) -> None:
        self.reading.on_workers(partial(_task, task, self.changes), merge, finished)

    def each[T](self, function: Callable[[Log], T]) -> list[T]:
        """Of each part, in order."""
        if not self.reading.is_distributed:
            return list(map(function, self))
        runs: dict[int, list[T]] = {}
        self.on_workers(partial(_listed, function), _chained, runs.__setitem__)
        return _chained([runs[place] for place in sorted(runs)])

    def for_learning(self) -> Self | Log:
        """In memory, if it is small enough."""
        return self if sum(self.each(attrgetter("n_steps"))) > TRAINING_STEPS else self.collected()

    def training_sample(self, steps: int, seed: int) -> Log:
        """Of a scan that has so many `steps`."""
        return self.share(0, TRAINING_STEPS / steps, seed).collected()

    def collected(self) -> Log:
        logs, spellings = self.each(lambda log: log), Spellings()
        if not logs:
            raise ValueError(NO_EPISODES)
        for log in logs:
            spellings.add(log.names)
        return joined(logs)


def draws(log: Log, seed: int) -> Floats:
    """For each episode, a number from 0 to 1 that depends only on the `seed`, and on its cluster or else its id."""
    keys = hashes(log.ids if log.cluster is None else log.cluster)
    return np.asarray((hashes(hashes(keys ^ np.uint64(seed))) >> np.uint64(11)) * 2.0**-53)


def _drawn(low: float, high: float, seed: int, log: Log) -> Log | None:
    own = draws(log, seed)
    chosen = np.flatnonzero((low <= own) & (own < high))
    return log.selection(chosen, log.lengths[chosen]) if len(chosen) else None


def _changed(changes: Sequence[Change], log: Log | None) -> Log | None:
    for change in changes:
        log = None if log is None else change(log)
    return log


def _task[T](task: Callable[[int, Log | None], T], changes: Sequence[Change], place: int, log: Log | None) -> T:
    return task(place, _changed(changes, log))


def _listed[T](function: Callable[[Log], T], place: int, log: Log | None) -> list[T]:
    return [] if log is None else [function(log)]


def _chained[T](runs: list[list[T]]) -> list[T]:
    return [it for run in runs for it in run]
