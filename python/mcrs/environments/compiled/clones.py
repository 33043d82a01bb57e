"""Hands users' functions to Numba, with the values that they read now."""

import inspect
import types as python_types
from collections.abc import Callable
from typing import Any

import numba
from numba.core.registry import cpu_target
from numba.extending import is_jitted

from mcrs.environments import parameters

OPTIONS = {"boundscheck": True, "forceinline": True}  # an index out of range is an IndexError, as in plain Python


class Compiler:
    """Numba takes what a function reads as constants, once. So this compiles clones, of the user's helpers too, and
    nothing that was compiled before is used again, but for the helpers that are `uncloneable`."""

    def __init__(self) -> None:
        self._clones: dict[object, object] = {}
        self.uncloneable: list[Callable[..., object]] = []

    def __call__(self, function: Any) -> Any:
        if not (inspect.isfunction(function) or is_jitted(function)):
            raise TypeError(f"with compile=True, a simulator is made of plain functions, not {function!r}")
        if function in self._clones:
            return self._clones[function]
        source = getattr(function, "py_func", function)
        read, attributes = parameters.names_in(source.__code__)
        cells = tuple(python_types.CellType() for _ in source.__closure__ or ())
        defaults = self._current(source.__defaults__, attributes)
        clone = python_types.FunctionType(source.__code__, dict(source.__globals__), source.__name__, defaults, cells)
        options = {"locals": function.locals, **function.targetoptions} if is_jitted(function) else OPTIONS
        jitted = self._clones[function] = numba.jit(**{**options, "nopython": True})(clone)
        for name in read & source.__globals__.keys():
            clone.__globals__[name] = self._current(source.__globals__[name], attributes)
        for cell, value in zip(cells, parameters.closure_of(source), strict=True):
            cell.cell_contents = self._current(value, attributes)
        if is_jitted(function) and not function._can_compile:  # noqa: SLF001  # it was given its signatures
            for signature in function.nopython_signatures:
                jitted.compile(signature)
            jitted.disable_compile()
        return jitted

    def _current(self, value: object, attributes: frozenset[str], within: tuple[object, ...] = ()) -> Any:
        """A value that some code reads, with clones in place of the user's functions."""
        if inspect.ismodule(value) and parameters.is_users(value) and value not in within:
            module = python_types.ModuleType(value.__name__)
            for name in attributes & vars(value).keys():
                setattr(module, name, self._current(vars(value)[name], attributes, (*within, value)))
            return module
        if isinstance(value, tuple):
            items = [self._current(item, attributes, within) for item in value]
            return getattr(type(value), "_make", tuple)(items)
        if sources := _uncloneable_sources(value):
            self.uncloneable += filter(parameters.is_users, sources)
            return value
        is_function = inspect.isfunction(value) or is_jitted(value)
        return self(value) if is_function and parameters.is_users(value) else value


def _uncloneable_sources(value: object) -> list[Callable[..., object]]:
    """The Python behind a helper that Numba compiles in a way of its own: @overload, @vectorize, @cfunc, @jitclass."""
    if inspect.isfunction(value):
        cpu_target.typing_context.refresh()
        templates = getattr(cpu_target.typing_context._get_global_type(value), "templates", ())  # noqa: SLF001
        overloads = [getattr(template, "_overload_func", template) for template in templates]
        return [it for it in overloads if not it.__qualname__.startswith("register_jitable.")]
    if is_jitted(value) or not type(value).__module__.startswith("numba."):
        return []
    if isinstance(value, type):
        return list(value.__bases__)
    return [value.__wrapped__] if hasattr(value, "__wrapped__") else []
