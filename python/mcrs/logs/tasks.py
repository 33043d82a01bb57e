"""What is done with each part of a log in one reading, here or on a worker."""

import copy
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from mcrs.core.labels import Labels
from mcrs.core.origin import Provenance, thinned
from mcrs.core.record import Record
from mcrs.core.types import Flags
from mcrs.engine.run import Run
from mcrs.logs.horizon import Estimand, Horizon, to_horizon
from mcrs.logs.log import Clusters, Log, SpeltNames
from mcrs.logs.whole import LacksPairs, Whole


class Note(NamedTuple):
    """What a reading learns of a part."""

    steps: int
    episodes: int
    horizon: Horizon
    has_probabilities: bool
    names: SpeltNames
    provenance: Provenance | None
    checksum: int | None
    clusters: Clusters | None
    """Those two only if there will be another reading."""

    def is_like(self, earlier: Note | None) -> bool:
        return earlier is not None and earlier[:2] == self[:2] and earlier.checksum in (None, self.checksum)


class Preparation(NamedTuple):
    estimand: Estimand | None
    traces: bool
    is_scan: bool
    is_read_again: bool = False
    sizes: tuple[int, ...] = ()
    """The episodes and steps of a list of parts."""
    labels: tuple[Labels, Labels] | None = None
    offered: Flags | None = None

    def prepared(self, raw: Log, *, is_whole: bool = False) -> tuple[Log, Note]:
        """At the estimand's horizon, and under any common labels."""
        part, horizon = (raw if is_whole else raw.changed(whole_sizes=self.sizes)).sampled, Horizon()
        if self.estimand is not None:
            if self.estimand.is_markov and part.state is None:
                raise ValueError(
                    "markov=True assumes that the state holds all that the future depends on, but the log has no "
                    "states: name their column with from_frame(state=...)"
                )
            part, horizon = to_horizon(part, self.estimand)
            horizon.check(self.estimand)
        provenance = raw.provenance if self.traces else None
        note = Note(
            raw.n_steps,
            len(part),
            horizon,
            raw.behavior_prob is not None,
            () if is_whole else raw.names,
            thinned([provenance.by_id()]) if provenance and self.is_scan else provenance,
            raw.checksum if self.is_read_again and not self.sizes else None,
            part.clusters and part.clusters.without_places() if self.is_read_again else None,
        )
        if self.labels is not None:
            part = (part.in_one_state() if len(self.labels[0]) == 1 else part).recoded(*self.labels)
        return part, note

    def placed(self, part: Log) -> Log:
        """For a part under the common labels."""
        return part.changed(whole_sizes=self.sizes, whole_offered=self.offered)


class Outcome[State](NamedTuple):
    """Of a run of parts."""

    notes: dict[int, Note]
    states: list[State]
    """One, unless they were all empty."""
    lacks_pairs: bool = False

    @staticmethod
    def merge(merge: Callable[[Sequence[State]], State], runs: list[Outcome[State]]) -> Outcome[State]:
        if any(it.lacks_pairs for it in runs):
            return Outcome({}, [], True)
        states = [state for it in runs for state in it.states]
        return Outcome({place: note for it in runs for place, note in it.notes.items()}, states and [merge(states)])


class Task[State](Record):
    """It pickles. Each thread has a copy of `map`, so that whatever that works out is the same for all."""

    preparation: Preparation
    map: Callable[[Log, Whole], State]
    whole: Whole
    wholes: Mapping[int, Whole]
    """By the place of the part, after a first reading."""

    def __call__(self, place: int, raw: Log | None) -> Outcome[State]:
        if raw is None:
            return Outcome({}, [])
        part, note = self.preparation.prepared(raw)
        if self.preparation.labels is not None:
            part = self.preparation.placed(part)
        if (thread := threading.get_ident()) not in self._maps:
            self._maps[thread] = copy.deepcopy(self.map)
        try:
            return Outcome({place: note}, [self._maps[thread](part, self.wholes.get(place, self.whole))])
        except LacksPairs:
            return Outcome({}, [], True)

    @cached_property
    def _maps(self) -> dict[int, Callable[[Log, Whole], State]]:
        return {}

    def __reduce__(self) -> tuple[object, ...]:
        return Task, tuple(getattr(self, name) for name in self._fields)


class Arrivals[State]:
    """Passes on the outcomes of runs in their order, so that no result depends on which worker was the quicker."""

    def __init__(self, take: Callable[[Outcome[State]], None], run: Run) -> None:
        self._take, self._run, self._waiting = take, run, dict[int, Outcome[State]]()
        self._turn = self._steps = self.parts = 0

    def add(self, place: int, outcome: Outcome[State]) -> None:
        if outcome.lacks_pairs:
            raise LacksPairs
        self._waiting[place] = outcome
        while self._turn in self._waiting:
            self._take(self._waiting.pop(self._turn))
            self._turn += 1
        self.parts += len(outcome.notes)
        self._steps += sum(it.steps for it in outcome.notes.values())
        self._run.advance(self._steps)

    def flush(self) -> None:
        """After Ctrl-C, those that came out of turn."""
        for place in sorted(self._waiting):
            self._take(self._waiting.pop(place))
