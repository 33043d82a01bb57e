"""Objects as JSON and numbered arrays, and back. Only the types that are named here can be made from a file."""

import collections
import datetime
import decimal
import fractions
import functools
import math
import uuid
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from mcrs.core.arguments import shown
from mcrs.core.errors import require
from mcrs.core.labels import Names, as_labels, plain
from mcrs.core.types import Array
from mcrs.logs.arrays import library, objects
from mcrs.storage.migration import from_version_1
from mcrs.storage.schema import SCHEMAS, TUPLES

SCHEMA_NAMES = {schema.kind: name for name, schema in SCHEMAS.items()}
TUPLE_NAMES: dict[type, str] = {Names: "Names", **{kind: name for name, kind in TUPLES.items()}}
TEXTS: dict[str, tuple[type, Callable[[str], object]]] = {
    "datetime": (datetime.datetime, datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.fromisoformat),
    "fraction": (fractions.Fraction, lambda text: fractions.Fraction(*map(int, text.split("/")))),
    "decimal": (decimal.Decimal, decimal.Decimal),
    "uuid": (uuid.UUID, uuid.UUID),
    "float": (float, float),
}
FROM_ITEMS: dict[str, Callable[[list[Any]], object]] = {
    "Names": lambda items: as_labels("labels", items),
    "objects": objects,
    "tuple": tuple,
    "frozenset": frozenset,
    "bytes": bytes,
    "scalar": lambda items: items[0][0],
    "timedelta": lambda items: datetime.timedelta(*items),
    "pandas interval": lambda items: _pandas_interval(*items),
    "pandas period": lambda items: require("pandas", "pandas").Period(ordinal=items[0], freq=items[1]),
}


def encode(value: Any, arrays: list[Array]) -> object:
    """JSON's own scalars stand for themselves. Anything else is a list that starts with its kind."""

    def each(values: Iterable[object]) -> list[object]:
        return [encode(item, arrays) for item in values]

    if name := SCHEMA_NAMES.get(type(value)):
        return [name, {field: encode(get(value), arrays) for field, get in SCHEMAS[name].getters.items()}]
    if type(value).__name__ == "Interval" and library(value) == "pandas":
        return ["pandas interval", *each((value.left, value.right, value.closed))]
    if type(value).__name__ == "Period" and library(value) == "pandas":
        return ["pandas period", *each((value.ordinal, value.freqstr))]
    if getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0):
        value = value.to_numpy()
    if isinstance(value, np.generic):
        value = plain(value)
    if isinstance(value, (np.datetime64, np.timedelta64)):
        return ["scalar", encode(np.array([value]), arrays)]
    if isinstance(value, datetime.timedelta):
        return ["timedelta", value.days, value.seconds, value.microseconds]
    if value is None or isinstance(value, (bool, int, str)) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, np.ndarray):
        if value.dtype.kind == "O":
            return ["objects", *each(value)]
        arrays.append(np.asarray(value, order="C"))
        return ["array", len(arrays) - 1]
    if isinstance(value, range):
        return ["range", len(value)]
    if isinstance(value, (tuple, list)):
        if hasattr(value, "_fields") and type(value) not in TUPLE_NAMES:
            return ["named", type(value).__name__, list(value._fields), *each(value)]
        return [TUPLE_NAMES.get(type(value), "tuple"), *each(value)]
    if isinstance(value, dict):
        return ["dict", *map(each, value.items())]
    if isinstance(value, (frozenset, bytes)):
        return [type(value).__name__, *each(value)]
    for kind, (cls, _) in TEXTS.items():
        if isinstance(value, cls):
            return [kind, str(value)]
    raise TypeError(f"{shown(value)} cannot be saved: labels must be numbers, text, dates or tuples of them")


def decode(data: object, array: Callable[[int], Array], version: int) -> object:
    def each(items: Iterable[object]) -> list[Any]:
        return [decode(item, array, version) for item in items]

    if not isinstance(data, list):
        return data
    kind, *items = data
    if kind == "array":
        return array(items[0])
    if kind == "range":
        return range(items[0])
    if kind in TEXTS:
        return TEXTS[kind][1](items[0])
    if kind == "dict":
        return dict(map(each, items))
    if kind == "named":
        return _named_tuple(items[0], tuple(items[1]))(*each(items[2:]))
    if items and isinstance(items[0], dict):
        fields = dict(zip(items[0], each(items[0].values()), strict=True))
        fields = from_version_1(kind, fields) if version == 1 else fields
        return SCHEMAS[kind].build(**{name: fields[name] for name in SCHEMAS[kind].getters})
    return TUPLES[kind](*each(items)) if kind in TUPLES else FROM_ITEMS[kind](each(items))


@functools.lru_cache(maxsize=64)
def _named_tuple(name: str, fields: tuple[str, ...]) -> type:
    """`namedtuple` accepts only identifiers."""
    return collections.namedtuple(name, fields, rename=True)


def _pandas_interval(left: object, right: object, closed: str) -> object:
    pandas = require("pandas", "pandas")
    kinds: dict[type, type] = {datetime.datetime: pandas.Timestamp, datetime.timedelta: pandas.Timedelta}
    return pandas.Interval(*(kinds[type(end)](end) if type(end) in kinds else end for end in (left, right)), closed)
