"""Compiles a simulator with Numba, together with the loop that steps it for the engine's agent."""

import ctypes
import inspect
import types as python_types
import weakref
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.core.typing import Signature
from numba.extending import intrinsic, is_jitted, models, overload, overload_method, register_model

from mcrs import _native
from mcrs.environments import parameters
from mcrs.environments.functions import Derived, Functions, functions_of

OPTIONS = {"boundscheck": True, "forceinline": True}  # an index out of range is an IndexError, as in plain Python
STOP, RESET, RESET_TO = -1, -2, -3  # the agent's answers that are no action; the last, less a state's index
KEPT_ON_A_WORKER = 4

type Intrinsic = tuple[Signature, Callable[..., ir.Value]]  # with the function that generates its code

_calls = _native.agent_calls()
_address, _int, _float = ctypes.c_size_t, ctypes.c_int64, ctypes.c_double
begin = ctypes.CFUNCTYPE(_int, _address)(_calls["begin"])
first_action = ctypes.CFUNCTYPE(_int, _address, _int)(_calls["first_action"])
record = ctypes.CFUNCTYPE(_int, _address, _int, _float, _int, _int)(_calls["record"])
refill = ctypes.CFUNCTYPE(None, _address)(_calls["refill"])
draw_normal = ctypes.CFUNCTYPE(_float, _address)(_calls["normal"])


class RandomType(types.Type):  # type: ignore[misc]
    """`rng`: two words on the stack. One is the address of the engine's `Draws`, which start with the number of
    words left and then the words. The other copies the next word, so that a branch on it need not wait for memory."""


random_type, words_type = RandomType("mcrs.Random"), types.CPointer(types.uint64)
DRAWS, AHEAD = 0, 1


@register_model(RandomType)
class _RandomModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: object, kind: RandomType) -> None:
        super().__init__(manager, kind, cgutils.intp_t.as_pointer())


@intrinsic
def new_random(_: object) -> Intrinsic:
    return random_type(), lambda context, builder, *_: cgutils.alloca_once(builder, cgutils.intp_t, 2)


@intrinsic
def fields(_: object, rng: RandomType) -> Intrinsic:
    return words_type(rng), lambda context, builder, _, arguments: arguments[0]


@intrinsic
def words_at(_: object, address: types.Integer) -> Intrinsic:
    pointer = ir.IntType(64).as_pointer()
    return words_type(address), lambda context, builder, _, arguments: builder.inttoptr(arguments[0], pointer)


@intrinsic
def high_product(_: object, word: types.Integer, bound: types.Integer) -> Intrinsic:
    def generate(context: object, builder: ir.IRBuilder, signature: Signature, arguments: list[ir.Value]) -> ir.Value:
        wide = ir.IntType(128)
        product = builder.mul(*(builder.zext(argument, wide) for argument in arguments))
        return builder.trunc(builder.lshr(product, wide(64)), arguments[0].type)

    return types.int64(types.uint64, types.int64), generate


@numba.njit(forceinline=True)
def look_ahead(rng: RandomType) -> None:
    own = fields(rng)
    draws = words_at(own[DRAWS])
    if draws[0] == 0:
        refill(own[DRAWS])
    own[AHEAD] = draws[draws[0]]


@numba.njit(forceinline=True)
def next_word(rng: RandomType) -> types.uint64:
    word = fields(rng)[AHEAD]
    words_at(fields(rng)[DRAWS])[0] -= numba.uint64(1)
    look_ahead(rng)
    return word


# An overload is given Numba's types, and returns the code for values of them. Unless `strict` is off, Numba wants
# the two annotated alike.
@overload_method(RandomType, "random", strict=False)
def _random(rng: RandomType) -> Callable[..., float]:
    return lambda rng: numba.int64(next_word(rng) >> numba.uint64(11)) * 2.0**-53


@overload_method(RandomType, "integers", strict=False)
def _integers(rng: RandomType, n: types.Type) -> Callable[..., int] | None:
    def integers(rng: RandomType, n: int) -> types.int64:
        if n < 1:
            raise ValueError("rng.integers(n) needs n of at least 1")
        return high_product(next_word(rng), n)

    return integers if isinstance(n, types.Integer) else None


@overload_method(RandomType, "normal", strict=False)
def _normal(rng: RandomType) -> Callable[..., float]:
    def normal(rng: RandomType) -> float:
        value: float = draw_normal(fields(rng)[DRAWS])
        look_ahead(rng)
        return value

    return normal


@overload(float, strict=False)
def _float_of_flag(flag: types.Type) -> Callable[[bool], float] | None:
    """Numba lacks `float(won)`, which rewards are often written as."""
    return (lambda flag: 1.0 if flag else 0.0) if isinstance(flag, types.Boolean) else None


def is_truncated(answer: object) -> object:
    """The fourth item of what `step` gave, if there is one."""


@overload(is_truncated, strict=False)
def _is_truncated(answer: types.Type) -> Callable[..., bool]:
    if not isinstance(answer, types.BaseTuple) or len(answer) not in (3, 4):
        raise numba.TypingError(f"step must return (next_state, reward, terminated[, truncated]), not {answer}")
    return (lambda answer: bool(answer[3])) if len(answer) == 4 else (lambda answer: False)


def as_index(state: object) -> object:
    """The state itself, which must be an integer."""


@overload(as_index, strict=False)
def _as_index(state: types.Type) -> Callable[..., int]:
    if not isinstance(state, (types.Integer, types.Boolean)):
        raise numba.TypingError(f"a state, or what observe makes of it, must be an integer, not {state}")
    return lambda state: numba.int64(state)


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


def _compile(functions: Functions, jit: Compiler) -> object:
    own_reset = functions.reset
    reset, step = jit(functions.reset), jit(functions.step)
    observe = jit(functions.observe or (lambda state: state))
    fallback = (lambda index, rng: own_reset(rng)) if functions.observe else (lambda index, rng: index)
    reset_to = jit(functions.reset_to or fallback)

    def play(session: int, draws: int) -> None:
        rng = new_random()
        fields(rng)[DRAWS] = draws
        look_ahead(rng)
        action = begin(session)
        while action != STOP:
            state = reset(rng) if action == RESET else reset_to(RESET_TO - action, rng)
            action = first_action(session, as_index(observe(state)))
            while action >= 0:
                answer = step(state, action, rng)
                state, terminated = answer[0], bool(answer[2])
                index = -1 if terminated else as_index(observe(state))
                action = record(session, index, answer[1], terminated, is_truncated(answer))

    try:
        return numba.njit(types.void(types.uintp, types.uintp), nogil=True)(play)
    except numba.core.errors.NumbaError as error:
        raise TypeError(
            f"Numba cannot compile this simulator. Its rng has only random(), integers(n) and normal().\n{error}"
        ) from error


class Compiled:
    """Pickles as its functions, and is compiled again where it lands."""

    def __init__(self, functions: Functions | Derived) -> None:
        self._functions, self.digest = functions, 0
        self._uncloneable: list[Callable[..., object]] = []
        self.refreshed()

    def refreshed(self) -> Compiled:
        """Compiled again, if any value that the functions read has changed."""
        functions = functions_of(self._functions)
        if (digest := parameters.digest(functions)) != self.digest:
            jit = Compiler()
            self.play, self.digest, self._uncloneable = _compile(functions, jit), digest, jit.uncloneable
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
        return _on_worker, (self._functions,)


_first_digests: weakref.WeakKeyDictionary[Callable[..., object], int] = weakref.WeakKeyDictionary()
_on_this_worker: dict[int, Compiled] = {}


def _on_worker(functions: Functions | Derived) -> Compiled:
    digest = parameters.digest(functions_of(functions))
    if (compiled := _on_this_worker.get(digest)) is None:
        if len(_on_this_worker) >= KEPT_ON_A_WORKER:
            _on_this_worker.clear()
        compiled = _on_this_worker[digest] = Compiled(functions)
    return compiled
