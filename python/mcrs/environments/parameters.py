"""The values that a simulator's functions read from outside their arguments."""

import argparse
import array
import collections
import datetime
import dis
import functools
import gc
import inspect
import marshal
import numbers
import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from mcrs import _native

LIBRARIES = frozenset(("numpy", "numba", "scipy", "pandas", "gymnasium", "llvmlite", *sys.stdlib_module_names))
MAX_DEPTH, MAX_PLAIN_DEPTH = 12, 6
SHOWN_IN_FULL = type(None), numbers.Number, str, bytes, range, np.generic, datetime.date, datetime.timedelta
SEQUENCES = list, tuple, collections.deque, bytearray, array.array
PLAIN = frozenset((type(None), bool, int, float, str, bytes, np.bool_, np.int64, np.float64, tuple, list, dict, set))


def is_users(value: object) -> bool:
    """Whether this function or module is the user's own, and so may read their parameters."""
    name = value.__name__ if inspect.ismodule(value) else value.__module__ or ""
    return name == "__main__" or name.partition(".")[0] not in LIBRARIES


@functools.lru_cache(maxsize=256)
def names_in(code: types.CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The globals that some code reads, and the attributes, nested functions included."""
    instructions = list(dis.get_instructions(code))
    inner = [names_in(constant) for constant in code.co_consts if isinstance(constant, types.CodeType)]
    read = frozenset(it.argval for it in instructions if it.opname == "LOAD_GLOBAL").union(*(it[0] for it in inner))
    return read, frozenset(code.co_names).union(*(it[1] for it in inner))


def digest(value: object) -> int:
    """Equal for the same code over the same values, in any process."""
    return _digest_of_bytes("\0".join(map(_described, reached(value))).encode(errors="replace"))


def reached(value: object, unopened: Iterable[object] = ()) -> Iterator[object]:
    """The value, and all that it holds or reads. Plain data is not taken apart, but comes as its bytes."""
    return _reached(value, frozenset(), {id(it): it for it in unopened}, 0)


def _reached(value: object, attributes: frozenset[str], seen: dict[int, object], depth: int) -> Iterator[object]:
    """Of a module, only the `attributes` that code names count."""
    yield value
    if isinstance(value, SHOWN_IN_FULL) or depth == MAX_DEPTH or id(value) in seen:
        return
    if hasattr(value, "__dict__") and not inspect.ismodule(value):
        seen[id(value)] = value  # kept alive, so that its id is not used again
    if inspect.isfunction(value):
        attributes = names_in(value.__code__)[1]
    for part in _parts(value, attributes):
        yield from _reached(part, attributes, seen, depth + 1)


def _described(value: object) -> str:
    if isinstance(value, bytes):
        return str(_digest_of_bytes(value))
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return f"{value.dtype} {value.shape} {_native.digest(np.ascontiguousarray(value).reshape(-1).view(np.uint8))}"
    return repr(value) if isinstance(value, SHOWN_IN_FULL) else type(value).__qualname__


def _digest_of_bytes(data: bytes) -> int:
    return _native.digest(np.frombuffer(data, np.uint8))


def _parts(value: Any, attributes: frozenset[str]) -> list[object]:
    if hasattr(type(value), "mcrs_identity"):  # what tells it from another, in place of all that it holds
        return [value.mcrs_identity()]
    if inspect.ismodule(value):
        named = sorted(attributes & vars(value).keys()) if is_users(value) else []
        return [value.__name__, *(vars(value)[name] for name in named)]
    if inspect.isfunction(value):
        if not is_users(value):
            return [value.__qualname__]
        named = sorted(names_in(value.__code__)[0] & value.__globals__.keys())
        read = [*closure_of(value), *(value.__globals__[name] for name in named)]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, *read]
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_names, *value.co_consts]
    if inspect.ismethod(value):
        return [value.__func__, value.__self__]
    if inspect.isbuiltin(value) or isinstance(value, np.ufunc):
        return [value.__name__, getattr(value, "__self__", None)]
    if isinstance(value, (staticmethod, classmethod)):
        return [value.__func__]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if (items := _items(value)) is not None:
        # Version 2 is the last that does not depend on which of the items are one object.
        return [marshal.dumps(items, 2)] if _is_plain(items) else items
    return _members(value)


def _items(value: Any) -> list[Any] | None:
    """What a container holds."""
    if isinstance(value, Mapping):
        return [*value.keys(), *value.values()]
    if isinstance(value, (set, frozenset)):
        return sorted(map(repr, value))
    if isinstance(value, SEQUENCES):
        return list(value)
    if isinstance(value, np.ndarray):
        return [value.shape, *value.flat] if value.dtype.hasobject else []
    if hasattr(type(value), "iloc"):
        return [*(axis.tolist() for axis in value.axes), value.to_numpy()]
    if hasattr(type(value), "tocoo"):
        entries = value.tocoo()
        return [entries.shape, *entries.nonzero(), entries.data]
    return None


def _is_plain(items: list[object]) -> bool:
    """Looks at a whole level at a time, which is far faster than a walk."""
    for _ in range(MAX_PLAIN_DEPTH):
        if not PLAIN.issuperset(map(type, items)):
            return False
        items = gc.get_referents(*items)
    return not items


def _members(value: object) -> list[object]:
    own = getattr(value, "__dict__", {})
    if wrapped := own.get("py_func") or own.get("__wrapped__"):
        return [wrapped]
    kind = value if isinstance(value, type) else type(value)
    shared = [
        member
        for base in filter(is_users, kind.__mro__)
        for name, member in vars(base).items()
        if not name.startswith("__") or inspect.isfunction(member)
    ]
    if value is kind:
        return [kind.__qualname__, *shared]
    if is_users(kind) or isinstance(value, (types.SimpleNamespace, argparse.Namespace)):
        slots = [getattr(value, it.__name__, None) for it in shared if inspect.ismemberdescriptor(it)]
        return [kind, *slots, *own.items()]
    # What other libraries' objects hold, such as generators and loggers, differs from process to process.
    is_distribution = kind.__module__.startswith("scipy.stats")
    return [(name, it) for name, it in own.items() if is_distribution and not name.startswith("_")]


def closure_of(function: types.FunctionType) -> list[object]:
    """A variable that has not been assigned yet is `None`."""
    return [None if cell == types.CellType() else cell.cell_contents for cell in function.__closure__ or ()]
