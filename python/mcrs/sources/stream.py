"""A log that comes in parts, and can be read more than once."""

from collections.abc import Callable, Iterator

import numpy as np

from mcrs.labels import SPARE_ACTIONS, SPARE_STATES, Labels, in_order, rearranged
from mcrs.origin import Origin, Provenance, overlap
from mcrs.sources.episodes import Episodes, parts
from mcrs.sources.partition import Partition, concatenated, rejoined
from mcrs.table import GrowingTable

FEWEST_BATCH_STEPS = 1 << 16


class Stream:
    """Yields the parts of `source`, each after `prepare`. A single log is prepared only once.

    The first reading checks that the parts make one log. If it is to `trace` them, it notes their `provenance`.
    """

    def __init__(
        self, source: object, prepare: Callable[[Episodes], Episodes] = lambda log: log, *, trace: bool = False
    ) -> None:
        self._source, self._prepare, self._traces = rejoined(source), prepare, trace
        self._whole: Episodes | None = None
        self._labels: tuple[Labels, Labels] | None = None
        self._sizes: list[int] | None = None
        self.provenance: list[Provenance] = []
        self._lengths: tuple[int, ...] = ()
        if isinstance(self._source, Episodes):
            self._whole, self.provenance = prepare(self._source), [self._source._provenance] if trace else []
        elif isinstance(self._source, list):
            self._lengths = sum(map(len, self._source)), sum(part.n_steps for part in self._source)

    def __iter__(self) -> Iterator[Episodes]:
        if self._whole is not None:
            yield self._whole
        elif self._labels is None:
            yield from self._parts()
        else:
            yield from self._batches(*self._labels)

    def _batches(self, states: Labels, actions: Labels) -> Iterator[Episodes]:
        """Under common labels each part costs a whole table, so small ones are joined."""
        batch, steps = [], 0
        for part in self._parts():
            batch.append(part._recoded(states, actions))
            steps += part.n_steps
            if steps >= max(len(states) * len(actions), FEWEST_BATCH_STEPS):
                yield concatenated(batch)._with(_lengths_of_whole=self._lengths)
                batch, steps = [], 0
        if batch:
            yield concatenated(batch)._with(_lengths_of_whole=self._lengths)

    def _parts(self) -> Iterator[Episodes]:
        sizes, partition = [], Partition()
        for part in parts(self._source):
            sizes.append(part.n_steps)
            if self._sizes is None:
                partition.add(part)
                self.provenance += [part._provenance] if self._traces else []
            elif self._sizes[len(sizes) - 1 : len(sizes)] != [part.n_steps]:
                break
            yield self._prepare(part._with(_lengths_of_whole=self._lengths))
        if self._sizes not in (None, sizes):
            raise ValueError("the source gave other episodes when it was read again")
        partition.check()
        self._sizes = sizes

    def has_taught(self, origin: Origin) -> bool:
        """Whether something was learned from any of the episodes that have been traced."""
        return overlap(origin.learned_from, self.provenance)

    def check_held_out(self, policy: Origin) -> None:
        if self.has_taught(policy):
            raise ValueError(
                "this policy was learned from these same episodes, and would look far better on them than it is. "
                "Use train, test = log.split(0.5): learn from one part, and judge on the other"
            )

    def require_rereading(self, reader: str) -> None:
        if isinstance(self._source, Iterator):
            raise ValueError(
                f"{reader} needs more than one pass over the episodes, and an iterator gives only one. "
                "Pass a list of Episodes, or an object whose __iter__ reads the parts afresh"
            )

    def unify(self, widen: Callable[[Episodes], Episodes]) -> Episodes:
        """Gives all parts one set of labels: theirs, and those that `widen` adds.

        The result is one part under those labels, in which the states and actions of all parts count as logged.
        """
        if self._whole is not None:
            self._whole = widen(self._whole._tabular())
            return self._whole
        live, offered, first = GrowingTable(np.maximum), GrowingTable(np.maximum), None
        for part in self:
            part = widen(part._tabular())
            live.add(part._live.astype(float), [part.states])
            offered.add(part._offered.astype(float), [part.actions])
            first = part if first is None else first
        assert first is not None
        labels, flags = [], []
        for table, spare in ((live.table, SPARE_STATES), (offered.table, SPARE_ACTIONS)):
            assert table is not None
            labels.append(table.labels[0] if first._ordered else in_order(table.labels[0], spare))
            flags.append(rearranged(table.values, table.labels, labels[-1:], 0.0) > 0)
        self._labels = labels[0], labels[1]
        return first._recoded(*self._labels)._with(_live=flags[0], _offered=flags[1])
