"""Objects as JSON and numbered arrays, and back. Only the types that are named here can be made from a file."""

import collections
import dataclasses
import datetime
import decimal
import fractions
import functools
import math
import uuid
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mcrs import _native
from mcrs.arguments import shown
from mcrs.control.result import Control, History
from mcrs.control.state import Memory, Settings
from mcrs.envs._blackjack import Hand, Natural
from mcrs.envs._racetrack import Car
from mcrs.errors import require
from mcrs.exact import Solution
from mcrs.labels import Names, as_labels, plain
from mcrs.layout import Layout
from mcrs.origin import Origin, Provenance
from mcrs.policy import Fallback, Policy
from mcrs.results.comparison import Comparison
from mcrs.results.consistency import check
from mcrs.results.distribution import Distribution
from mcrs.results.estimate import Diagnostics, Estimate, Interval
from mcrs.results.migration import from_version_1
from mcrs.results.schema import FIELDS
from mcrs.results.study import Study
from mcrs.results.values import LostWeight, Values
from mcrs.sources.episodes import Episodes
from mcrs.sources.mdp import MDP, Outcomes
from mcrs.sources.native import library
from mcrs.sources.records import Reading
from mcrs.table import Table
from mcrs.verdict import ModelSpread

RESULTS = Values, Estimate, Comparison, Distribution, Study, Control, History, Solution
SAVED = (MDP, Policy, Episodes, *RESULTS)
PARTS = Diagnostics, Fallback, Layout, LostWeight, Memory, ModelSpread, Origin, Reading, Settings, Table
RECORDS: dict[str, Any] = {kind.__name__: kind for kind in (*RESULTS, *PARTS)}
TUPLES: dict[str, Any] = {kind.__name__: kind for kind in (Hand, Natural, Car, Interval, Provenance, Outcomes)}
TEXTS: dict[str, tuple[type, Callable[[str], Any]]] = {
    "datetime": (datetime.datetime, datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.fromisoformat),
    "fraction": (fractions.Fraction, lambda text: fractions.Fraction(*map(int, text.split("/")))),
    "decimal": (decimal.Decimal, decimal.Decimal),
    "uuid": (uuid.UUID, uuid.UUID),
    "float": (float, float),
}
FROM_ITEMS: dict[str, Callable[[list[Any]], Any]] = {
    "Names": lambda items: as_labels("labels", items),
    "objects": lambda items: np.fromiter(items, object),
    "tuple": tuple,
    "frozenset": frozenset,
    "bytes": bytes,
    "scalar": lambda items: items[0][0],
    "timedelta": lambda items: datetime.timedelta(*items),
    "pandas interval": lambda items: _pandas_interval(*items),
    "pandas period": lambda items: require("pandas", "pandas").Period(ordinal=items[0], freq=items[1]),
}
POLICY_NOTES = "_is_bare", "_has_bare_actions", "_origin", "_fallback", "_uniform_share", "_layout"


def encode(value: Any, arrays: list[NDArray[Any]]) -> Any:
    """JSON's own scalars stand for themselves. Anything else is a list that starts with its kind."""

    def each(values: Any) -> list[Any]:
        return [encode(item, arrays) for item in values]

    if library(value) == "pandas" and type(value).__name__ in ("Interval", "Period"):
        is_interval = hasattr(value, "closed")
        parts = (value.left, value.right, value.closed) if is_interval else (value.ordinal, value.freqstr)
        return ["pandas interval" if is_interval else "pandas period", *each(parts)]
    if getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0):
        value = value.to_numpy()
    if isinstance(value, np.generic):
        value = plain(value)
    if isinstance(value, (np.datetime64, np.timedelta64)):
        return ["scalar", encode(np.array([value]), arrays)]
    if isinstance(value, datetime.timedelta):
        return ["timedelta", value.days, value.seconds, value.microseconds]
    if isinstance(value, list):
        value = tuple(value)
    if value is None or isinstance(value, (bool, int, str)) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, np.ndarray):
        if value.dtype.kind == "O":
            return ["objects", *each(value)]
        arrays.append(np.asarray(value))
        return ["array", len(arrays) - 1]
    if isinstance(value, range):
        return ["range", len(value)]
    if isinstance(value, tuple):
        kind = type(value).__name__
        if TUPLES.get(kind) is type(value) or isinstance(value, Names):
            return [kind, *each(value)]
        return (
            ["named", kind, list(value._fields), *each(value)] if hasattr(value, "_fields") else ["tuple", *each(value)]
        )
    if isinstance(value, dict):
        return ["dict", *map(each, value.items())]
    if isinstance(value, (frozenset, bytes)):
        return [type(value).__name__, *each(value)]
    for kind, (cls, _) in TEXTS.items():
        if isinstance(value, cls):
            return [kind, str(value)]
    fields = {name.lstrip("_"): field for name, field in _fields(value).items()}
    return [type(value).__name__, {name: encode(fields[name], arrays) for name in FIELDS[type(value).__name__]}]


def _fields(value: Any) -> dict[str, Any]:
    if isinstance(value, MDP):
        return {
            name: getattr(value, name)
            for name in ("outcomes", "start", "states", "actions", "allowed", "time_limit", "_layout")
        }
    if isinstance(value, Policy):
        return {
            "table": value._as_given(),
            **{name: getattr(value, name) for name in ("states", "actions", "allowed", *POLICY_NOTES)},
        }
    if isinstance(value, Episodes):
        return value.__getstate__()
    if isinstance(value, _native.Start):
        return {name: getattr(value, name) for name in ("cells", "probabilities", "by_pair")}
    if RECORDS.get(type(value).__name__) is not type(value):
        raise TypeError(f"{shown(value)} cannot be saved: labels must be numbers, text, dates or tuples of them")
    fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    # Code stays out of files: `resume` asks for it again.
    if isinstance(value, Control) and not isinstance(value._env, MDP):
        fields["_env"] = None
    if isinstance(value, Settings) and callable(value.epsilon):
        fields["epsilon"] = None
    return fields


def decode(data: Any, array: Callable[[int], NDArray[Any]], version: int) -> Any:
    def each(items: Any) -> list[Any]:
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
        return check(_build(kind, from_version_1(kind, fields) if version == 1 else fields))
    return TUPLES[kind](*each(items)) if kind in TUPLES else FROM_ITEMS[kind](each(items))


@functools.lru_cache(maxsize=64)
def _named_tuple(name: str, fields: tuple[str, ...]) -> Any:
    """`namedtuple` accepts only identifiers."""
    return collections.namedtuple(name, fields, rename=True)


def _pandas_interval(left: Any, right: Any, closed: str) -> Any:
    pandas = require("pandas", "pandas")
    kinds = {datetime.datetime: pandas.Timestamp, datetime.timedelta: pandas.Timedelta}
    return pandas.Interval(*(kinds[type(end)](end) if type(end) in kinds else end for end in (left, right)), closed)


def _build(kind: str, fields: dict[str, Any]) -> Any:
    built: Any
    if kind == "MDP":
        built = MDP.from_outcomes(
            *fields["outcomes"],
            **{name: fields[name] for name in ("start", "states", "actions", "allowed", "time_limit")},
        )
        built._layout = fields["layout"]
    elif kind == "Policy":
        built = Policy(fields["table"], states=fields["states"], actions=fields["actions"], allowed=fields["allowed"])
        vars(built).update({name: fields[name.lstrip("_")] for name in POLICY_NOTES})
    elif kind == "Episodes":
        built = Episodes._of(**{name: fields[name.lstrip("_")] for name in Episodes._FIELDS})
    elif kind == "Start":
        built = _native.Start(**fields)
    else:
        built = RECORDS[kind](
            **{field.name: fields[field.name.lstrip("_")] for field in dataclasses.fields(RECORDS[kind])}
        )
    return built
