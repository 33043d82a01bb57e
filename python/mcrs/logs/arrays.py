"""The columns of pandas, Polars and PyArrow tables and of dicts as NumPy arrays, with nothing lost.

A null is `None` in an array of objects, or else NaN or NaT.
"""

import contextlib
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sized
from typing import TYPE_CHECKING, Any

import numpy as np

from mcrs.core.arguments import MAX_SIZE, shown
from mcrs.core.labels import plain
from mcrs.core.types import Array

if TYPE_CHECKING:
    import narwhals

EXACT_IN_A_FLOAT = 2**53


def library(value: object) -> str:
    """Subclasses, such as GeoPandas', count as their base's."""
    packages = [kind.__module__.partition(".")[0] for kind in type(value).__mro__]
    return next((name for name in packages if name in ("pandas", "polars", "pyarrow")), "")


def columns_of(frame: Any) -> tuple[list[Hashable], Callable[[int], object]]:
    """The names, which may repeat, and a way to get each column by its place."""
    if isinstance(frame, Mapping):
        return list(frame), list(frame.values()).__getitem__
    if library(frame) == "pandas" and hasattr(frame, "columns"):
        names = list(frame.columns)
        levels = [level for level, name in enumerate(frame.index.names) if name is not None and name not in names]

        def column(place: int) -> object:
            if place < len(names):
                return frame.iloc[:, place]
            return frame.index.get_level_values(levels[place - len(names)]).to_series()

        return names + [frame.index.names[level] for level in levels], column
    if library(frame) == "polars" and hasattr(frame, "to_series"):
        return list(frame.columns), frame.to_series
    if library(frame) == "pyarrow" and hasattr(frame, "column_names"):
        return list(frame.column_names), frame.column
    import narwhals

    try:
        other = narwhals.from_native(frame, eager_only=True)
    except TypeError:
        raise TypeError(
            f"expected a pandas, Polars or PyArrow table, or a dict of columns, not {shown(frame)}. "
            "Read a lazy table with Episodes.scan"
        ) from None
    return list(other.columns), lambda place: other[:, place].to_numpy()


def as_array(name: Hashable, column: Any) -> Array:
    """It may be the user's own memory. Times with a zone are in UTC."""
    is_sequence = isinstance(column, Collection) or (isinstance(column, Sized) and hasattr(column, "__array__"))
    if not is_sequence or isinstance(column, (str, bytes, Mapping, set)) or getattr(column, "ndim", 1) == 0:
        raise TypeError(f"column {name!r} must be a list or an array, not {shown(column)}")
    if len(column) > MAX_SIZE:
        raise ValueError(f"column {name!r} has {len(column):,} rows, and the limit is {MAX_SIZE:,}")
    array = _converted(column)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim > 1 or array.dtype.kind == "V":
        return objects(map(plain, array))
    if array.dtype.kind != "O":
        return array
    kinds = set(map(type, array))
    if kinds & {list, np.ndarray}:
        array = objects(it[0] if _is_one_wide(it) else it for it in array)
        kinds = set(map(type, array))
    if any(issubclass(kind, np.generic) for kind in kinds):
        array = objects(plain(it) if isinstance(it, np.generic) else it for it in array)
        kinds = set(map(type, array))
    if kinds == {bool, float} and all(type(it) is bool or it != it for it in array):  # flags with gaps
        return objects(it if it == it else None for it in array)
    if kinds <= {bool, int, float}:
        with contextlib.suppress(OverflowError):
            numbers = array.astype(float if float in kinds else np.int64)
            if {int, float} - kinds or not (np.abs(numbers) >= EXACT_IN_A_FLOAT).any():
                return numbers
    return array


def _is_one_wide(cell: object) -> bool:
    return len(cell) == 1 if isinstance(cell, list) else isinstance(cell, np.ndarray) and cell.shape == (1,)


def _converted(column: Any) -> Array:
    if hasattr(column, "recordmask") and isinstance(column, np.ma.MaskedArray) and np.ma.is_masked(column):
        filled = objects(map(plain, column.data.ravel())).reshape(column.shape)
        filled[np.ma.getmaskarray(column)] = None
        return filled
    if (series := _series(column)) is None:
        return np.asarray(column) if hasattr(column, "__array__") else objects(column)
    import narwhals

    kind = series.dtype
    if isinstance(kind, narwhals.Datetime) and kind.time_zone is not None:
        series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    keeps_nulls = kind.is_float() or kind in (narwhals.Datetime, narwhals.Duration)
    is_plain = (kind.is_integer() and kind not in (narwhals.Int128, narwhals.UInt128)) or kind == narwhals.Boolean
    if keeps_nulls or (is_plain and not series.null_count()):
        return np.asarray(series.to_numpy())
    if library(column) == "pandas":
        return np.asarray(series.to_native().astype(object))  # its `to_numpy` makes floats of integers beside a null
    return objects(series.to_list())


def _series(column: Any) -> narwhals.Series[Any] | None:
    """As narwhals has it, if it has a type of a data-frame library's own."""
    if not library(column) or isinstance(getattr(column, "dtype", None), np.dtype):
        return None  # NumPy has it as it is
    import narwhals

    if library(column) == "pyarrow":
        import pyarrow

        if isinstance(column, pyarrow.Array):
            column = pyarrow.chunked_array([column])
        if isinstance(column, pyarrow.ChunkedArray):
            # Few of Arrow's kernels take views.
            without_views = {"string_view": pyarrow.large_string(), "binary_view": pyarrow.large_binary()}
            if pyarrow.types.is_dictionary(column.type):
                values = without_views.get(str(column.type.value_type), column.type.value_type)
                chunks = [chunk.dictionary.cast(values).take(chunk.indices) for chunk in column.chunks]
                column = pyarrow.chunked_array(chunks, values)
            if pyarrow.types.is_time64(column.type):  # Python's times have no nanoseconds
                column = column.cast(pyarrow.int64()).cast(pyarrow.duration(column.type.unit))
            column = column.cast(without_views.get(str(column.type), column.type))
    series = narwhals.from_native(column, series_only=True, pass_through=True)
    return series if isinstance(series, narwhals.Series) else None


def has_zone(column: object) -> bool:
    return getattr(getattr(_series(column), "dtype", None), "time_zone", None) is not None


def categories(column: Any) -> tuple[Hashable, ...] | None:
    """Those of a categorical column. Only pandas gives them an order that a model may rely on."""
    kind = getattr(column, "type" if library(column) == "pyarrow" else "dtype", None)
    if library(column) == "pandas":
        return tuple(map(plain, kind.categories)) if kind is not None and kind.name == "category" else None
    return () if type(kind).__name__ in ("Categorical", "Enum", "DictionaryType") else None


def factorised(column: object) -> tuple[Array, list[str]] | None:
    """For text with no nulls: each row's place among the distinct strings, with no Python string for each row."""
    if (text := _series(column)) is None:
        return None
    import narwhals

    if text.dtype != narwhals.String or text.null_count():
        return None
    if library(column) == "pandas":  # where `replace_strict` is twenty times as slow
        codes, labels = text.to_native().factorize()
        return codes, labels.tolist()
    labels = text.unique().to_list()
    return text.replace_strict(labels, list(range(len(labels))), return_dtype=narwhals.Int64).to_numpy(), labels


def objects(values: Iterable[object]) -> Array:
    return np.fromiter(values, object)
