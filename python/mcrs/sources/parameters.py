"""The values that a simulator's functions read from outside their arguments."""

import dis
import functools
import inspect
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from mcrs import _native

LIBRARIES = frozenset(("numpy", "numba", "scipy", "gymnasium", "llvmlite", *sys.stdlib_module_names))
MAX_DEPTH = 12


def is_users(value: Any) -> bool:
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
    text = "\0".join(_described(value, frozenset(), set(), 0))
    return _native.digest(np.frombuffer(text.encode(errors="replace"), np.uint8))


def _described(value: Any, attributes: frozenset[str], seen: set[int], depth: int) -> Iterator[str]:
    """Of a module, only the `attributes` that code names count."""
    if value is None or isinstance(value, (int, float, complex, str, bytes, range, np.generic)):
        yield repr(value)
        return
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        yield f"{value.dtype} {value.shape} {_native.digest(np.ascontiguousarray(value).reshape(-1).view(np.uint8))}"
        return
    yield type(value).__qualname__
    is_once = inspect.isfunction(value) or (hasattr(value, "__dict__") and not inspect.ismodule(value))
    if depth < MAX_DEPTH and id(value) not in seen:
        seen |= {id(value)} if is_once else set()
        if inspect.isfunction(value):
            attributes = names_in(value.__code__)[1]
        for part in _parts(value, attributes):
            yield from _described(part, attributes, seen, depth + 1)


def _parts(value: Any, attributes: frozenset[str]) -> list[Any]:
    if hasattr(type(value), "description"):
        return [value.description]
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
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, (set, frozenset)):
        return sorted(map(repr, value))
    if isinstance(value, (list, tuple, np.ndarray)):
        return list(value)
    own = getattr(value, "__dict__", {})
    if wrapped := own.get("py_func") or own.get("__wrapped__"):
        return [wrapped]
    kind = value if isinstance(value, type) else type(value)
    if not is_users(kind):
        return [kind.__qualname__, *(it for it in own.values() if isinstance(value, types.SimpleNamespace))]
    members = [it for name, it in vars(kind).items() if not name.startswith("_") or name == "__call__"]
    return [*members, *(() if value is kind else own.items())]


def closure_of(function: Any) -> list[Any]:
    """A variable that has not been assigned yet is `None`."""
    return [None if cell == types.CellType() else cell.cell_contents for cell in function.__closure__ or ()]
