"""The columns of a data frame or dict, as checked NumPy arrays."""

import contextlib
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence, Sized
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mcrs.arguments import DEFAULT, MAX_SIZE, Codes, Flags, Floats, shown
from mcrs.labels import Labels, as_labels, plain
from mcrs.sources.sorting import Sorting


class Keys(NamedTuple):
    """A number for each row: its label, or its place among the `distinct` labels."""

    numbers: NDArray[Any]
    distinct: NDArray[Any] | None = None


class Table:
    """Rows are counted from 0 as the user has them, whatever has been dropped or sorted since."""

    def __init__(self, frame: Any) -> None:
        self._dict = frame
        self._frame = None if isinstance(frame, Mapping) else _as_narwhals(frame)
        self.names: list[Any] = list(frame if self._frame is None else self._frame.columns)
        self._kept: NDArray[Any] | None = None
        self.sorting: Sorting | None = None
        self.length: Any = None
        self.describe_row: Callable[[int], str] = lambda row: ""

    def find(self, role: str, name: Any) -> Any:
        """The column that a keyword means, or `None`."""
        if name is None:
            return None
        wanted = role if name is DEFAULT else name
        if not isinstance(wanted, (str, int)):
            raise TypeError(f"{role} must be the name of a column, not {shown(name)}")
        if wanted in self.names:
            return wanted
        alike = [known for known in self.names if folded(known) == folded(wanted)]
        if len(alike) > 1:
            raise ValueError(f"the columns {alike} could each be {role}: name one exactly, with {role}=")
        if not alike and name is not DEFAULT:
            raise ValueError(f"{role}={name!r}, but there is no such column. The columns are {self.names}")
        return alike[0] if alike else None

    def require(self, role: str, name: Any, advice: str = "") -> Any:
        found = self.find(role, name)
        if found is None:
            raise ValueError(f"there is no {role!r} column: name it with {role}={advice}. The columns are {self.names}")
        return found

    def drop_empty_rows(self, probe: Any) -> None:
        """Drops rows with nothing in any column. There can be some only where the column `probe` has gaps."""
        empty = missing(self.raw(probe))
        for name in self.names if empty.any() else ():
            empty[empty] = missing(self.raw(name)[empty])
        if empty.any():
            self._kept = np.flatnonzero(~empty)
            self.length = len(self._kept)
            # Filtering first keeps integers exact: beside a null they would become floats.
            self._frame = None if self._frame is None else self._frame[self._kept]
        if self.length == 0:
            raise ValueError("the frame has no rows")

    def raw(self, name: Any) -> NDArray[Any]:
        """The column, which may be the user's own memory."""
        return self._sorted(self._unsorted(name))

    def _sorted(self, column: NDArray[Any]) -> NDArray[Any]:
        return column if self.sorting is None else self.sorting(column)

    def _unsorted(self, name: Any) -> NDArray[Any]:
        column = (
            _as_array(name, self._dict[name], self._kept)
            if self._frame is None
            else self._frame.get_column(name).to_numpy()
        )
        if column.ndim > 1:
            column = _objects(map(plain, column))
        if self.length not in (None, len(column)):
            raise ValueError(f"column {name!r} has {len(column):,} rows, but others have {self.length:,}")
        if len(column) > MAX_SIZE:
            raise ValueError(f"column {name!r} has {len(column):,} rows, and the limit is {MAX_SIZE:,}")
        self.length = len(column)
        return np.asarray(column)

    def refuse(self, name: Any, wrong: Flags, complaint: str) -> None:
        """Fails at the first row that is `wrong`."""
        for place in np.flatnonzero(wrong)[:1].tolist():
            row = place if self.sorting is None else self.sorting.origin(place)
            row = row if self._kept is None else self._kept[row]
            value = plain(self.raw(name)[place])
            raise ValueError(f"column {name!r} has {shown(value)} in row {row}{self.describe_row(place)}: {complaint}")

    def complete(self, name: Any) -> NDArray[Any]:
        column = self.raw(name)
        if column.dtype.kind not in "biu":
            self.refuse(name, missing(column), "a null or NaN, where every row needs a value")
        return column

    def numbers(self, name: Any) -> Floats:
        """A copy, with every number finite."""
        column = self.raw(name)
        if column.dtype.kind not in "biuf":
            self.refuse(
                name,
                np.array([not _is_number(value) for value in self.complete(name).tolist()]),
                "that is not a number",
            )
        numbers = column.astype(float, copy=self.sorting is None)
        if not np.isfinite(numbers).all():
            self.complete(name)
            self.refuse(name, ~np.isfinite(numbers), "every number must be finite")
        return numbers

    def flags(self, name: Any) -> Flags:
        column = self.raw(name)
        if column.dtype.kind == "b":
            return column
        numbers = self.numbers(name)
        self.refuse(name, (numbers != 0) & (numbers != 1), "a flag must be true or false, or 0 or 1")
        return np.asarray(numbers == 1)

    def keys(self, names: Sequence[Any]) -> Keys:
        """The labels that one column holds, or the tuples that several do."""
        if len(names) > 1:
            columns = (whole_if_possible(self.complete(name)).tolist() for name in names)
            return _ranked(list(zip(*columns, strict=True)))
        # Text is slow to move, so it becomes numbers first.
        if self._frame is not None and _is_text(series := self._frame.get_column(names[0])):
            codes, labels = _factorised(series)
            ranks, distinct = _ranked(labels)
            ranks = ranks[codes]
        elif (column := self._unsorted(names[0])).dtype.kind in "biufmM":
            return Keys(whole_if_possible(self.complete(names[0])))
        else:
            ranks, distinct = _ranked(column.tolist())
        if distinct is not None and missing(distinct).any():
            self.complete(names[0])
        return Keys(self._sorted(ranks), distinct)


def folded(name: Any) -> str:
    return str(name).strip().casefold()


def _as_narwhals(frame: Any) -> Any:
    import narwhals

    # pandas keeps columns in its index too.
    if hasattr(frame, "reset_index") and hasattr(frame, "columns"):
        levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
        frame = frame.reset_index(level=levels) if levels else frame
    try:
        return narwhals.from_native(frame, eager_only=True)
    except TypeError:
        raise TypeError(
            f"expected a pandas, Polars or PyArrow table (collect a lazy one), or a dict of columns, not {shown(frame)}"
        ) from None


def _is_text(series: Any) -> bool:
    """pandas' columns of objects can hold anything after their first rows, but narwhals calls them text."""
    import narwhals

    return (
        series.dtype == narwhals.String
        and getattr(series.to_native(), "dtype", None) is not np.dtype(object)
        and not series.null_count()
    )


def _factorised(text: Any) -> tuple[NDArray[Any], list[str]]:
    """Each row's place among the distinct strings, with no Python string for each row."""
    if text.implementation.is_pandas():  # where `replace_strict` is twenty times as slow
        codes, labels = text.to_native().factorize()
        return codes, labels.tolist()
    labels = text.unique().to_list()
    return text.replace_strict(labels, list(range(len(labels)))).to_numpy(), labels


def _as_array(name: Any, column: Any, kept: NDArray[Any] | None) -> NDArray[Any]:
    if (
        isinstance(column, (str, bytes, Mapping, set))
        or not isinstance(column, Sized)
        or getattr(column, "ndim", 1) == 0
    ):
        raise TypeError(f"column {name!r} must be a list or an array, not {shown(column)}")
    if len(column) > MAX_SIZE:
        raise ValueError(f"column {name!r} has {len(column):,} rows, and the limit is {MAX_SIZE:,}")
    array = np.asarray(column) if hasattr(column, "__array__") else _objects(column)
    array = array if kept is None else array[kept]
    if array.dtype.kind == "O" and array.ndim == 1 and (kinds := set(map(type, array))) <= {bool, int, float}:
        with contextlib.suppress(OverflowError):
            return array.astype(float if float in kinds else np.int64)
    return array


def _objects(values: Any) -> NDArray[Any]:
    return np.fromiter(values, object)


def _is_number(value: Any) -> bool:
    return hasattr(value, "__float__") and not isinstance(value, (np.ndarray, complex)) and abs(value) < 1e308


def is_null(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return (
        value is None
        or type(value).__name__ in ("NAType", "NaTType")
        or (isinstance(value, (float, np.floating)) and math.isnan(value))
    )


def missing(column: NDArray[Any]) -> Flags:
    if column.dtype.kind in "fmM":
        return np.asarray(np.isnan(column))
    if column.dtype.kind in "biu":
        return np.zeros(len(column), bool)
    values = column.tolist()
    with contextlib.suppress(TypeError):  # for unhashable values
        if not any(map(is_null, set(values))):
            return np.zeros(len(column), bool)
    return np.fromiter(map(is_null, values), bool, len(values))


def whole_if_possible(column: NDArray[Any]) -> NDArray[Any]:
    """3.0 and 3 are one label."""
    if column.dtype.kind == "b" or (
        column.dtype.kind == "f" and ((column == np.rint(column)) & (np.abs(column) < 2.0**63)).all()
    ):
        return column.astype(np.int64)
    return column


def _ranked(values: list[Any]) -> Keys:
    """Text sorts so that "s2" is before "s10"."""

    def arrivals(labels: Iterable[Hashable]) -> tuple[NDArray[Any], list[Hashable]]:
        seen: dict[Hashable, int] = defaultdict(itertools.count().__next__)
        return np.fromiter(map(seen.__getitem__, labels), np.int64, len(values)), list(seen)

    try:
        places, labels = arrivals(values)
    except TypeError:
        places, labels = arrivals(map(plain, values))
    order = sorted(range(len(labels)), key=list(map(_order, labels)).__getitem__)
    return Keys(np.argsort(order).astype(np.int32)[places], _objects(map(plain, labels))[order])


def _order(value: Hashable) -> tuple[Any, ...]:
    if isinstance(value, tuple):
        return 2, tuple(map(_order, value))
    return (0, value) if _is_number(value) else (1, len(str(value)), str(value))


def coded(name: str, keys: Keys, as_written_below: int) -> tuple[Labels, Codes]:
    """Labels, and each row's index among them. Small integers are their own indices."""
    numbers, distinct = keys
    if distinct is not None and all(type(label) is int and 0 <= label < as_written_below for label in distinct):
        numbers, distinct = distinct.astype(np.int64)[numbers], None
    if distinct is None and numbers.dtype.kind in "iu":
        # Read as unsigned, a negative number is too large: so one pass checks both ends.
        top = int(numbers.astype(np.int64, copy=False).view(np.uint64).max())
        if top < as_written_below:
            return range(top + 1), numbers.astype(np.int32)
    if distinct is None:
        distinct, numbers = np.unique(numbers, return_inverse=True)
    return as_labels(name, distinct.tolist()), numbers.astype(np.int32)
