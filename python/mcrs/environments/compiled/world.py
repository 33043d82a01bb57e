"""A compiled simulator, as the engine takes it."""

import weakref
from collections.abc import Callable

from mcrs.environments import parameters
from mcrs.environments.compiled.clones import Compiler
from mcrs.environments.compiled.failures import failure
from mcrs.environments.compiled.labels import WordCode
from mcrs.environments.compiled.loop import compiled_loop
from mcrs.environments.functions import Derived, Functions, Moves, functions_of

KEPT = 16


class Compiled:
    """Pickles as its functions, and is compiled again where it lands."""

    def __init__(self, functions: Functions | Derived, moves: Moves, is_open: bool) -> None:
        self._recipe, self.digest = (functions, moves, is_open), 0
        self._uncloneable: list[Callable[..., object]] = []
        self.refreshed()

    def refreshed(self) -> Compiled:
        """Compiled again, if any value that the functions read has changed."""
        functions, moves, is_open = functions_of(self._recipe[0]), *self._recipe[1:]
        if (digest := parameters.digest(functions)) != self.digest:
            jit, code = Compiler(), WordCode()
            jitted = Functions._make(function and jit(function) for function in functions)
            try:
                self.play = compiled_loop(jitted, moves, code if is_open else None)
            except Exception as error:
                raise failure(error, functions) from error
            self.code, self.digest, self._uncloneable = code, digest, jit.uncloneable
        for source in self._uncloneable:
            digest = parameters.digest(source)
            if _first_digests.setdefault(source, digest) != digest:
                raise ValueError(
                    f"a value that {source.__qualname__} reads has changed, but Numba keeps the old one: helpers made "
                    "with @overload, @vectorize, @cfunc or @jitclass cannot be compiled again. Pass it the value as an "
                    "argument, or define it again"
                )
        return self

    def __reduce__(self) -> tuple[object, ...]:
        return recently_compiled, self._recipe


_first_digests: weakref.WeakKeyDictionary[Callable[..., object], int] = weakref.WeakKeyDictionary()
_recent: dict[int, Compiled] = {}


def recently_compiled(functions: Functions | Derived, moves: Moves, is_open: bool) -> Compiled:
    """For a worker, or for functions that each call derives afresh."""
    digest = parameters.digest((functions_of(functions), moves, is_open))
    if (compiled := _recent.get(digest)) is None or compiled.digest != parameters.digest(functions_of(functions)):
        if len(_recent) >= KEPT:
            _recent.clear()
        compiled = _recent[digest] = Compiled(functions, moves, is_open)
    return compiled
