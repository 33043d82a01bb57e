"""The episodes of a log that share the values of some columns."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from mcrs import _native
from mcrs.core.labels import order
from mcrs.core.record import Record
from mcrs.core.types import Ints
from mcrs.logs.columns import distinct_labels
from mcrs.logs.episodes import Episodes, as_log
from mcrs.logs.log import Log
from mcrs.logs.partitions import Partitions, Parts
from mcrs.logs.scans.scanned import Scanned

MOST_GROUPS = 100


def subgroups(source: Parts, names: Sequence[str]) -> dict[Hashable, Callable[[Parts], Parts]]:
    """For each label, in order, a way to select its episodes from this source, or from it with more columns. A label is
    a tuple if there are several names."""
    if isinstance(source, Log):
        members = _members(source, names)
        labels = [label for label, it in members.items() if source.weight is None or source.weight[it].any()]
        return {label: partial(_selection, chosen=members[label]) for label in sorted(labels, key=order)}
    partitions = Partitions(source)
    partitions.require_rereading("by")
    found = partitions.total(partial(_labels, names), partial(_all_labels, names))
    return {label: partial(_selected, names, label) for label in sorted(found, key=order)}


def _labels(names: Sequence[str], log: Log) -> set[Hashable]:
    return set(_members(log, names))


def _all_labels(names: Sequence[str], parts: Sequence[set[Hashable]]) -> set[Hashable]:
    _check_count(len(found := set[Hashable]().union(*parts)), names)
    return found


def _selected(names: Sequence[str], label: Hashable, source: Parts) -> Parts:
    select = partial(_group, names, label)
    if isinstance(source, Log):  # a scan that was small enough to be fitted in memory
        return select(source) or ()
    return source.changed(select) if isinstance(source, Scanned) else _Selected(source, select)


def _group(names: Sequence[str], label: Hashable, log: Log) -> Log | None:
    return None if (chosen := _members(log, names).get(label)) is None else _selection(log, chosen)


def _selection(source: object, chosen: Ints) -> Log:
    log = as_log(source)
    return log.selection(chosen, log.lengths[chosen])


class _Selected(Record):
    parts: Iterable[Episodes | Log]
    select: Callable[[Log], Log | None]

    def __iter__(self) -> Iterator[Log]:
        return (group for part in self.parts if (group := self.select(as_log(part))) is not None)


def _members(log: Log, names: Sequence[str]) -> dict[Hashable, Ints]:
    codes, labels = np.zeros(len(log), np.int64), list[tuple[Hashable, ...]]([()])
    for name in names:
        places, own = distinct_labels(log.by_episode("by", name))
        distinct, ranks = _native.ranked(codes * len(own) + places)
        codes = ranks.astype(np.int64)
        _check_count(len(distinct), names)
        labels = [(*labels[it // len(own)], own[it % len(own)]) for it in distinct.tolist()]
    return {label if len(names) > 1 else label[0]: np.flatnonzero(codes == code) for code, label in enumerate(labels)}


def _check_count(groups: int, names: Sequence[str]) -> None:
    if groups > MOST_GROUPS:
        raise ValueError(
            f"by={list(names)} makes {groups:,} groups, and the limit is {MOST_GROUPS}: put numbers in bins"
        )
