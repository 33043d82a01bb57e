"""The columns of a data frame or dict, as checked NumPy arrays."""

import contextlib
import datetime
import itertools
import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from mcrs import _native
from mcrs.core.arguments import first_true, shown
from mcrs.core.labels import Labels, are_own_indices, as_labels, is_blank, order, plain, spelling
from mcrs.core.types import DEFAULT, Array, Codes, Flags, Floats, Ints
from mcrs.logs import arrays
from mcrs.logs.sorting import BucketSort, unique

FLAG_SPELLINGS = {"0", "1", "0.0", "1.0", "true", "false", "t", "f", "yes", "no", "y", "n"}
LARGEST = np.finfo(float).max
type Keys = tuple[Array, Array | None]
"""A number for each row, which is its label or its place among the distinct labels; and those, if so."""


class Stretch(NamedTuple):
    """Where some rows lie in a table that is scanned. Nothing will change their memory."""

    first_row: int | None
    """`None` if it is unknown."""
    first_id: int = 0
    """For episodes that have none."""
    positions: Ints | None = None
    """If an engine has sorted them, where each one was."""


WHOLE_FRAME = Stretch(0)


class Frame:
    """Rows are counted from 0 as the user has them, whatever has been dropped or sorted since."""

    def __init__(self, frame: object, *, exact_labels: bool = True, stretch: Stretch = WHOLE_FRAME) -> None:
        self.names, self._column_at = arrays.columns_of(frame)
        self.stretch = stretch
        self._exact_labels = exact_labels
        self._arrays: dict[Hashable, Array] = {}
        self._respelt: dict[Hashable, dict[str, str]] = {}
        self._kept: Array | None = None
        self.sorting: BucketSort | None = None
        self.length = -1  # until a column has been read
        self.describe_row: Callable[[int], str] = lambda row: ""

    def find(self, role: str, name: object) -> Hashable:
        """The column that a keyword means, or `None`."""
        if name is None:
            return None
        wanted = role if name is DEFAULT else name
        if not isinstance(wanted, (str, int)):
            raise TypeError(f"{role} must be the name of a column, not {shown(name)}")
        if wanted in self.names:
            return wanted
        alike = [known for known in self.names if normalised(known) == normalised(wanted)]
        if len(alike) > 1:
            raise ValueError(f"the columns {alike} could each be {role}: name one exactly, with {role}=")
        if not alike and name is not DEFAULT:
            raise ValueError(f"{role}={name!r}, but there is no such column. The columns are {self.names}")
        return alike[0] if alike else None

    def require(self, role: str, name: object, advice: str = "") -> Hashable:
        if (found := self.find(role, name)) is None:
            raise ValueError(f"there is no {role!r} column: name it with {role}={advice}. The columns are {self.names}")
        return found

    @property
    def keeps_order(self) -> bool:
        return self.sorting is None and self._kept is None

    def drop_empty_rows(self, probe: Hashable) -> int:
        """Drops rows with nothing in any column, and counts the rest. There can be some only where the column `probe`
        has gaps."""
        empty = missing(self.raw(probe))
        if empty.any():
            for place, name in enumerate(self.names):
                empty[empty] = missing(self._checked(name, arrays.as_array(name, self._column_at(place)))[empty])
        if empty.any():
            self._kept, self._arrays = np.flatnonzero(~empty), {}
            self.length = len(self._kept)
        return self.length

    def describe_episodes(self, keys: Array, distinct: Array | None = None) -> None:
        self.describe_row = lambda row: f" (episode {plain(keys[row] if distinct is None else distinct[keys[row]])!r})"

    def raw(self, name: Hashable) -> Array:
        """The column, which may be the user's own memory."""
        return self._sorted(self._unsorted(name))

    def _sorted(self, column: Array) -> Array:
        return column if self.sorting is None else self.sorting(column)

    def _native(self, name: Hashable) -> object:
        if self.names.count(name) > 1:
            raise ValueError(f"there are {self.names.count(name)} columns named {name!r}: rename or drop all but one")
        return self._column_at(self.names.index(name))

    def _unsorted(self, name: Hashable) -> Array:
        if name not in self._arrays:
            column = arrays.as_array(name, self._native(name))
            if self._kept is not None:
                column = arrays.as_array(name, column[self._kept]) if len(column) > self._kept[-1] else column
            self._arrays = {name: self._checked(name, column)}
        return self._arrays[name]

    def _checked(self, name: Hashable, column: Array) -> Array:
        if self.length not in (-1, len(column)):
            raise ValueError(f"column {name!r} has {len(column):,} rows, but others have {self.length:,}")
        self.length = len(column)
        return column

    def labels_at(self, name: Hashable, rows: Ints, like: Hashable) -> list[Hashable]:
        """The labels in some rows, spelt as in the column `like`, or `None` for nulls."""
        labels = self._as_labels(name, self.raw(name)[rows])
        if not are_hashable(labels):
            raise TypeError(f"column {name!r} holds something that cannot be a label")
        respelt = self._respelt.get(like, {})
        whole = (int(it) if isinstance(it, float) and it.is_integer() else it for it in labels)
        return [None if is_null(it) else respelt.get(it.strip(), it) if isinstance(it, str) else it for it in whole]

    def _as_labels(self, name: Hashable, values: Array) -> list[Hashable]:
        if values.dtype.kind not in "mM":
            return list(map(plain, values.tolist())) if values.dtype.kind == "O" else list(values.tolist())
        labels = list(map(plain, values))
        zone = datetime.UTC if arrays.has_zone(self._native(name)) else None
        return [it.replace(tzinfo=zone) if zone and isinstance(it, datetime.datetime) else it for it in labels]

    def refuse(self, name: Hashable, wrong: Flags, complaint: str) -> None:
        """Fails at the first row that is `wrong`."""
        if (place := first_true(wrong)) is not None:
            row = place if self.sorting is None else self.sorting.origin(place)
            row = row if self._kept is None else int(self._kept[row])
            value, first = plain(self.raw(name)[place]), self.stretch.first_row
            where = "a row" if first is None else f"row {first + row}"
            raise ValueError(f"column {name!r} has {shown(value)} in {where}{self.describe_row(place)}: {complaint}")

    def complete(self, name: Hashable) -> Array:
        column = self.raw(name)
        if column.dtype.kind not in "biu":
            self.refuse(name, missing(column), "a null or NaN, where every row needs a value")
        return column

    def numbers(self, name: Hashable) -> Floats:
        """In memory that the user cannot change, with every number finite."""
        column = self.raw(name)
        if column.dtype.kind in "mM":
            self.refuse(name, ~missing(column), "that is a time, and not a number. Divide durations by a unit")
        if column.dtype.kind not in "biuf":
            self.refuse(name, not_numbers(self.complete(name)), "that is not a number")
        numbers = column.astype(float, copy=self.sorting is None and self.stretch is WHOLE_FRAME)
        if _native.outside(numbers, -LARGEST, LARGEST):
            self.complete(name)
            self.refuse(name, ~np.isfinite(numbers), "every number must be finite")
        return numbers

    def holds_text(self, name: Hashable) -> bool:
        column = self.raw(name)
        return column.dtype.kind in "OU" and any(isinstance(it, str) and it.strip() for it in column)

    def labels(self, name: Hashable) -> Array:
        """An object for each row, and `None` for nulls."""
        column = self.raw(name)
        is_given, labels = ~missing(column), np.full(len(column), None)
        ranks, distinct = self._ranked_labels(name, column[is_given])
        if not self._exact_labels:
            ranks, distinct = self._spelt_alike(name, ranks, distinct, are_ids=False)
        labels[is_given] = distinct[ranks]
        return labels

    def categories(self, name: Hashable) -> tuple[Hashable, ...] | None:
        return arrays.categories(self._native(name))

    def feature(self, name: Hashable) -> Array:
        """Labels, or a copy of the numbers, in which NaN stands for nulls."""
        column = self.raw(name)
        has_flags = column.dtype.kind == "O" and any(isinstance(it, bool) for it in column)
        if has_flags or self.categories(name) is not None or self.holds_text(name):
            return self.labels(name)
        if column.dtype.kind in "biu":
            return column.copy()
        is_given, numbers = ~missing(column), np.full(len(column), np.nan)
        if column.dtype.kind != "f":
            is_number = np.fromiter(map(_is_number, column), bool) & (column.dtype.kind == "O")
            complaint = "a feature must be a number, text or a category. Turn times into numbers, such as hours"
            self.refuse(name, is_given & ~is_number, complaint)
        numbers[is_given] = column[is_given]
        self.refuse(name, np.isinf(numbers), "every number must be finite, or missing")
        return numbers

    def flags(self, name: Hashable) -> Flags:
        column = self.raw(name)
        if column.dtype.kind == "b":
            return column
        numbers = self.numbers(name)
        self.refuse(name, (numbers != 0) & (numbers != 1), "a flag must be true or false, or 0 or 1")
        return np.asarray(numbers == 1)

    def holds_flags(self, name: Hashable) -> bool:
        column = self.raw(name)
        given = column[~missing(column)]
        values = given if given.dtype.kind == "O" else np.unique(given)
        return len(values) > 0 and all(spelling(value) in FLAG_SPELLINGS for value in values)

    def keys(self, names: Sequence[Hashable], *, are_ids: bool = False) -> Keys:
        """The labels that one column holds, or the tuples that several do."""
        if len(names) > 1:
            columns = (self.keys([name]) for name in names)
            labels = (numbers.tolist() if distinct is None else distinct[numbers] for numbers, distinct in columns)
            return ranked(list(zip(*labels, strict=True)))
        name = names[0]
        # Text is slow to move, so it becomes numbers first.
        if self._kept is None and (text := arrays.factorised(self._native(name))) is not None:
            ranks, distinct = ranked(text[1])
            ranks = ranks[self._checked(name, text[0])]
        elif (column := self._unsorted(name)).dtype.kind in "biuf":
            return self._whole_if_possible(name), None
        elif column.dtype.kind in "mM":
            if are_ids and not arrays.has_zone(self._native(name)):
                return self.complete(name), None
            times, ranks = np.unique(self.complete(name), return_inverse=True)
            return ranks, arrays.objects(self._as_labels(name, times))
        else:
            ranks, distinct = self._ranked_labels(name, column)
        if missing(distinct).any():
            self.complete(name)
        if not self._exact_labels:
            ranks, distinct = self._spelt_alike(name, ranks, distinct, are_ids)
        return self._sorted(ranks), distinct

    @staticmethod
    def _ranked_labels(name: Hashable, column: Array) -> tuple[Array, Array]:
        try:
            return ranked(column.tolist())
        except TypeError as error:
            raise TypeError(f"column {name!r} holds something that cannot be a label ({error})") from None

    def _whole_if_possible(self, name: Hashable) -> Array:
        """3.0 and 3 are one label."""
        column = self.complete(name)
        if column.dtype.kind == "f" and (column == np.rint(column)).all():
            is_rounded = np.isfinite(column) & (np.abs(column) > 2.0 ** (np.finfo(column.dtype).nmant + 1))
            self.refuse(name, is_rounded, "a float this large has lost digits, so labels may have run together")
            return column.astype(np.int64) if np.isfinite(column).all() else column
        return column.astype(np.int64) if column.dtype.kind == "b" else column

    def _spelt_alike(self, name: Hashable, ranks: Array, distinct: Array, are_ids: bool) -> tuple[Array, Array]:
        """Spaces around a label mean nothing. Letter case may, and in ids it often does."""
        labels = distinct.tolist()
        spellings = [str(label).strip() for label in labels] if are_ids else list(map(spelling, labels))
        if len(set(spellings)) == len(labels):
            return ranks, distinct
        first: dict[str, Hashable] = {}
        respelt = self._respelt[name] = {}
        for label, spelt in zip(labels, spellings, strict=True):
            other = first.setdefault(spelt, label)
            if other is label:
                continue
            if not (isinstance(label, str) and isinstance(other, str) and label.strip() == other.strip()):
                raise ValueError(
                    f"column {name!r} has both {other!r} and {label!r}. Spell them alike or, if they are really two, "
                    "pass exact_labels=True"
                )
            if len(label) == len(other):  # so the spaces are places, as on a board
                self._respelt.pop(name)
                return ranks, distinct
            respelt[label.strip()], example = label.strip(), (other, label)
        message = f"column {name!r} has both {example[0]!r} and {example[1]!r}, which are read as one"
        warnings.warn(message, stacklevel=6)
        merged, distinct = ranked([respelt.get(it.strip(), it) if isinstance(it, str) else it for it in labels])
        return merged[ranks], distinct


def normalised(name: Hashable) -> str:
    """A column's name, without its letter case, spaces and punctuation."""
    return "".join(filter(str.isalnum, str(name).casefold())) or str(name)


def are_hashable(values: Iterable[object]) -> bool:
    with contextlib.suppress(TypeError):
        hash(tuple(values))
        return True
    return False


def _is_number(value: object) -> bool:
    if not hasattr(type(value), "__float__") or isinstance(value, (np.ndarray, complex, np.complexfloating)):
        return False
    return not isinstance(value, int) or abs(value) < 1e308


def _reads_as_number(value: object) -> bool:
    with contextlib.suppress(ValueError):
        return _is_number(float(value) if isinstance(value, str) else value)
    return False


def not_numbers(column: Array) -> Flags:
    """Where one stray cell has made a whole column text, it is the only one flagged."""
    values = column.tolist()
    is_stray = ~np.fromiter(map(_reads_as_number, values), bool)
    return is_stray if is_stray.any() else ~np.fromiter(map(_is_number, values), bool)


def distinct_labels(column: Array) -> tuple[Array, list[Hashable]]:
    """For an extra column or a feature: each row's place among its labels, and those. Nulls are `None`."""
    if column.dtype.kind == "O":
        places, labels = ranked(column.tolist())
    else:
        labels, places = unique(column)
    whole = (int(it) if isinstance(it, float) and it.is_integer() else it for it in labels.tolist())
    return places, [None if is_blank(it) else it for it in whole]


def is_null(value: object) -> bool:
    return not value.strip() if isinstance(value, str) else is_blank(value)


def missing(column: Array) -> Flags:
    if column.dtype.kind in "fmM":
        return np.asarray(np.isnan(column))
    if column.dtype.kind in "biu":
        return np.zeros(len(column), bool)
    values = column.tolist()
    with contextlib.suppress(TypeError):  # for unhashable values
        if not any(map(is_null, set(values))):
            return np.zeros(len(column), bool)
    return np.fromiter(map(is_null, values), bool, len(values))


def ranked(values: Sequence[Hashable]) -> tuple[Array, Array]:
    """Each value's place among the distinct labels, and those. Text sorts so that "s2" is before "s10"."""

    def by_first_appearance(labels: Iterable[Hashable]) -> tuple[Array, list[Hashable]]:
        seen: dict[Hashable, int] = defaultdict(itertools.count().__next__)
        return np.fromiter(map(seen.__getitem__, labels), np.int64, len(values)), list(seen)

    try:
        places, labels = by_first_appearance(values)
    except TypeError:
        places, labels = by_first_appearance(map(plain, values))
    ranking = sorted(range(len(labels)), key=list(map(order, labels)).__getitem__)
    return np.argsort(ranking).astype(np.int32)[places], arrays.objects(map(plain, labels))[ranking]


def coded(name: str, keys: Keys, spare: int | None) -> tuple[Labels, Codes]:
    """Labels, and each row's index among them. Given some `spare` indices, whole numbers that leave few gaps are
    their own."""
    numbers, distinct = keys
    if distinct is not None and all(type(label) is int and abs(label) < 2**63 for label in distinct):
        numbers, distinct = distinct.astype(np.int64)[numbers], None
    if distinct is None and numbers.dtype.kind in "iu" and spare is not None:
        # Read as unsigned, a negative number is too large: so one pass checks both ends.
        top = int(numbers.astype(np.int64, copy=False).view(np.uint64).max())
        if top < spare:
            return range(top + 1), numbers.astype(np.int32)
        if are_own_indices(top, len(numbers), spare):
            is_present = np.zeros(top + 1, bool)
            is_present[numbers] = True
            if are_own_indices(top, int(is_present.sum()), spare):
                return range(top + 1), numbers.astype(np.int32)
            codes = is_present.cumsum(dtype=np.int32)[numbers] - np.int32(1)
            return as_labels(name, np.flatnonzero(is_present).tolist()), codes
    if distinct is None:
        distinct, numbers = unique(numbers)
    return as_labels(name, distinct.tolist()), numbers.astype(np.int32)
