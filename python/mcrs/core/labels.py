"""The names of states and actions, and how tables under different names line up."""

import datetime
import numbers
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from mcrs import _native
from mcrs.core.arguments import is_several, shown
from mcrs.core.types import Array, Hashes, Ints, LabelsLike

SPARE_STATES, SPARE_ACTIONS = 1024, 32


class Names(tuple[Any, ...]):
    """Distinct labels, with a look-up that takes constant time."""

    were_found = False
    """Whether they are the states that a simulator came to."""

    @cached_property
    def places(self) -> dict[Hashable, int]:
        return {label: place for place, label in enumerate(self)}

    @cached_property
    def has_integers(self) -> bool:
        return any(isinstance(label, numbers.Real) for label in self)

    @cached_property
    def spellings(self) -> dict[str, Hashable]:
        return {spelling(label): label for label in self}

    def __reduce__(self) -> tuple[object, ...]:
        return Names, (tuple(self),)


type Labels = range | Names
"""`range(n)` where things are known by their indices."""


def as_labels(name: str, labels: LabelsLike, size: int | None = None) -> Labels:
    if labels is None:
        return range(size or 0)
    if isinstance(labels, (set, frozenset)) or not is_several(labels):
        raise TypeError(f"{name} must be a sequence of labels, not {shown(labels)}")
    if size is not None and isinstance(labels, Sequence) and len(labels) != size:
        raise ValueError(f"{name} has {len(labels):,} labels, but there are {size:,} {name}")
    if isinstance(labels, Names) or (isinstance(labels, range) and (labels.start, labels.step) == (0, 1)):
        return labels
    names = Names(map(plain, labels))
    try:
        repeated = [label for place, label in enumerate(names) if names.places[label] != place]
    except TypeError as error:
        raise TypeError(f"the labels in {name} must be hashable ({error})") from None
    if repeated:
        raise ValueError(f"{name} has the label {repeated[0]!r} twice")
    are_indices = (not names or type(names[0]) is int) and names == tuple(range(len(names)))
    return as_labels(name, range(len(names)) if are_indices else names, size)


def plain(value: Any) -> Any:
    """A label for `value`: NumPy scalars become Python's, and arrays, lists and dicts become tuples."""
    if type(value) in (str, int):
        return value
    if isinstance(value, (np.datetime64, np.timedelta64)):  # whose `tolist` can be a count of nanoseconds
        micro = value.astype(f"{value.dtype.kind}8[us]")
        return micro.item() if micro == value and not isinstance(micro.item(), int) else value
    if isinstance(value, np.ndarray) and value.dtype.kind in "mM" and value.ndim:
        value = list(value)
    if isinstance(value, (np.ndarray, np.generic)):
        value = value.tolist()
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value, key=order)]
    return tuple(map(plain, value)) if type(value) in (list, tuple) else value


def spelling(label: Hashable) -> str:
    """Equal for labels that differ only in letter case, in surrounding spaces, or in being text."""
    return str(label).strip().casefold()


def order(label: Hashable) -> tuple[Any, ...]:
    """Sorts labels of any kinds, with "s2" before "s10"."""
    if isinstance(label, str):
        return 1, len(label), label
    if isinstance(label, tuple):
        return 2, tuple(map(order, label))
    if hasattr(label, "left") and hasattr(label, "right"):  # a bin of pandas' `cut`
        return order((label.left, label.right))
    if isinstance(label, datetime.date):
        return 1, 0, str(label)
    if isinstance(label, datetime.timedelta):
        return 0, label.total_seconds()
    is_number = isinstance(label, numbers.Number) and not isinstance(label, (complex, np.timedelta64))
    return (0, label) if is_number else (1, len(str(label)), str(label))


def are_own_indices(greatest: int, count: int, spare: int) -> bool:
    """Whether so many whole numbers from 0 leave few enough gaps to index a table."""
    return greatest < 2 * count + spare


def in_order(labels: Labels, spare: int) -> Labels:
    """The labels as a log that had them all would list them."""
    if isinstance(labels, range):
        return labels
    if all(type(label) is int and label >= 0 for label in labels) and are_own_indices(max(labels), len(labels), spare):
        return range(max(labels) + 1)
    return Names(sorted(labels, key=order))


def sorted_labels(labels: list[Any]) -> tuple[Ints, Labels]:
    """The places of some distinct labels from the least to the greatest, and the labels in that order."""
    labels = [label if _native.is_plain(label) else plain(label) for label in labels]
    places = range(len(labels))
    try:
        in_turn = sorted(places, key=labels.__getitem__) if all(map(_is_numeric, labels[:1])) else None
    except TypeError:
        in_turn = None
    in_turn = in_turn or sorted(places, key=lambda place: order(labels[place]))
    return np.array(in_turn, np.int64), distinct_labels([labels[place] for place in in_turn])


def _is_numeric(label: object) -> bool:
    return all(map(_is_numeric, label)) if isinstance(label, tuple) else isinstance(label, numbers.Real)


def distinct_labels(labels: list[Hashable]) -> Labels:
    """`as_labels` without its checks, for the states that a simulator came to."""
    are_indices = all(type(label) is int and label == place for place, label in enumerate(labels))
    if are_indices:
        return range(len(labels))
    names = Names(labels)
    names.were_found = True
    return names


def hashes(labels: Labels | Array) -> Hashes:
    """The same for equal labels, in any process."""
    if isinstance(labels, range):
        labels = np.arange(len(labels))
    elif not isinstance(labels, np.ndarray) or labels.dtype.kind not in "iu":
        is_objects = isinstance(labels, np.ndarray) and labels.dtype.kind == "O"
        own = list(labels if is_objects or isinstance(labels, Names) else map(plain, labels))
        if set(map(type, own)) == {str}:
            return _native.text_digests(own)
        whole = [place for place, label in enumerate(own) if type(label) is int and abs(label) < 2**63]
        digests = _native.text_digests([str(tuple(it) if isinstance(it, tuple) else it) for it in own])
        digests[whole] = hashes(np.array([own[place] for place in whole], np.int64))
        return digests
    mixed = (labels.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    return np.asarray(mixed ^ (mixed >> np.uint64(29)))


def find(labels: Labels, label: Any) -> int | None:
    if isinstance(labels, range):
        is_number = isinstance(label, (numbers.Real, np.bool_)) and not isinstance(label, np.timedelta64)
        return int(label) if is_number and 0 <= label < len(labels) and label % 1 == 0 else None
    try:
        return labels.places.get(label)
    except TypeError:
        return None


def find_or_index(labels: Labels, label: object) -> int | None:
    """Where no label is a number, an integer can only be an index."""
    place = find(labels, label)
    if place is None and isinstance(label, numbers.Integral) and isinstance(labels, Names) and not labels.has_integers:
        return find(range(len(labels)), label)
    return place


def locate(labels: Labels, label: object, what: str) -> int:
    place = find_or_index(labels, label)
    if place is None:
        raise ValueError(f"{what} is {shown(label)}, which is not among {sample(labels)}")
    return place


def sample(labels: Labels) -> str:
    if isinstance(labels, range):
        return f"0 to {len(labels) - 1}"
    return ", ".join(map(repr, labels[:4])) + (", …" if len(labels) > 4 else "")


def union(first: Labels, second: Labels) -> Labels:
    """`first`, followed by the labels that only `second` has."""
    if isinstance(first, range) and isinstance(second, range):
        return max(first, second, key=len)
    more = [] if first is second else [label for label in second if find(first, label) is None]
    return as_labels("labels", [*first, *more]) if more else first


class LabelIndex:
    """The union of many sets of labels, at a cost that follows each one's own size."""

    def __init__(self, first: Labels) -> None:
        self._first = first
        self._places: dict[Hashable, int] | None = None

    def add(self, labels: Labels) -> Ints:
        """The place of each of `labels`."""
        if self._places is None:
            are_indices = isinstance(labels, range) and isinstance(self._first, range)
            if are_indices or labels is self._first:
                self._first = max(self._first, labels, key=len)
                return np.arange(len(labels))
            self._places = {label: place for place, label in enumerate(self._first)}
        known = self._places
        return np.fromiter((known.setdefault(label, len(known)) for label in labels), np.int64, len(labels))

    def __len__(self) -> int:
        return len(self._places or self._first)

    @property
    def labels(self) -> Labels:
        return self._first if len(self) == len(self._first) else as_labels("labels", list(self._places or ()))


def places(wanted: Labels, among: Labels) -> Ints:
    """The place of each of `wanted` in `among`, or −1."""
    if isinstance(wanted, range) and isinstance(among, range):
        return np.where(np.arange(len(wanted)) < len(among), np.arange(len(wanted)), -1)
    found = (find(among, label) for label in wanted)
    return np.fromiter((-1 if place is None else place for place in found), np.int64, len(wanted))


def rearranged(table: Array, labels: Sequence[Labels], wanted: Sequence[Labels], fill: object) -> Array:
    """`table`, whose first axes have `labels`, under the `wanted` ones. What it lacks is `fill`."""
    for axis, (have, want) in enumerate(zip(labels, wanted, strict=False)):
        if have is not want and have != want:
            found = places(want, have)
            table = table[(slice(None),) * axis + (found,)]
            if (found < 0).any():
                table[(slice(None),) * axis + (found < 0,)] = fill
    return table


def pandas_labels(table: Any) -> list[Labels]:
    """The index, and any columns, of a pandas Series or DataFrame. One that has only the default ones is a bare
    array."""
    axes = [as_labels("a pandas index", axis.tolist()) for axis in table.axes] if hasattr(table, "iloc") else []
    return [] if all(isinstance(axis, range) for axis in axes) else axes


def is_blank(value: object) -> bool:
    """Whether this is any library's null."""
    kind = type(value).__name__
    if isinstance(value, (float, np.floating)) or kind in ("Decimal", "datetime64", "timedelta64"):
        return bool(value != value)
    return value is None or kind in ("NAType", "NaTType", "MaskedConstant")
