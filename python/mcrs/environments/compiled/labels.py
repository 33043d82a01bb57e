"""The labels of a compiled simulator's states, which the engine keeps as so many 64-bit words."""

import numbers
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.core.typing import Signature
from numba.extending import intrinsic

from mcrs.core.arguments import shown
from mcrs.core.types import Ints
from mcrs.environments.compiled.machine import Intrinsic, at_once, inlined, memory_at, usually
from mcrs.environments.compiled.random import STEP, WORD


def width_of(kind: types.Type) -> int:
    """0 for what cannot be a label."""
    if isinstance(kind, types.BaseTuple):
        widths = [width_of(it) for it in kind]
        return sum(widths) if all(widths) else 0
    return int(isinstance(kind, (types.Integer, types.Boolean)))


class WordCode:
    """Learns the type of the labels while the loop is compiled."""

    def __init__(self) -> None:
        self._kinds: list[types.Type] = []

        @intrinsic
        def words_of(_: object, label: types.Type) -> Intrinsic:
            """A tuple of 64-bit integers."""
            return types.UniTuple(types.int64, max(width_of(label), 1))(label), self._generate

        self.words_of = words_of

    def _generate(self, context: Any, builder: ir.IRBuilder, signature: Signature, given: list[ir.Value]) -> ir.Value:
        (kind,) = signature.args
        self._kinds.append(types.unliteral(kind))
        words = _flattened(context, builder, kind, given[0]) if width_of(kind) else [cgutils.intp_t(0)]
        return context.make_tuple(builder, signature.return_type, list(words))

    def codec(self) -> Codec:
        kind = cpu_target.typing_context.unify_types(*self._kinds)
        if kind is None or not width_of(kind):
            raise TypeError(
                "with compile=True, a state's label must be an integer, or a tuple or named tuple of them, not "
                f"{' or '.join(dict.fromkeys(map(str, self._kinds)))}. Give the simulator an observe= that makes one"
            )
        return Codec(_shape(kind), width_of(kind))


def _flattened(context: Any, builder: ir.IRBuilder, kind: types.Type, value: ir.Value) -> Iterator[ir.Value]:
    if isinstance(kind, types.BaseTuple):
        for place, part in enumerate(kind):
            yield from _flattened(context, builder, part, builder.extract_value(value, place))
    else:
        yield context.cast(builder, value, kind, types.int64)


@intrinsic
def address_of(_: object, words: types.UniTuple) -> Intrinsic:
    """Of a copy on the stack."""

    def generate(context: Any, builder: ir.IRBuilder, _: Signature, arguments: list[ir.Value]) -> ir.Value:
        return builder.ptrtoint(cgutils.alloca_once_value(builder, arguments[0]), cgutils.intp_t)

    return types.int64(words), generate


@inlined
def at_first_try(words: tuple[int, ...], slots: int, shift: int, known: int) -> int:
    """The index of a label, if it is in the first slot that `WordTable::find` would try; or −1."""
    total, factor = np.uint64(0), STEP
    for place in range(len(words)):
        total, factor = total + np.uint64(words[place]) * factor, factor * STEP
    mixed = (total ^ total >> np.uint64(32)) * WORD
    index = np.int64(memory_at(slots, np.uint32)[2 * np.int64(mixed >> np.uint64(shift)) + 1]) - 1
    if not usually(index >= 0):
        return -1
    differences = 0
    for place in range(len(words)):
        differences |= words[place] ^ memory_at(known, np.int64)[index * len(words) + place]
    return index if usually(at_once(differences) == 0) else -1  # type: ignore[return-value]


@intrinsic
def label_like(_: object, example: types.Type, address: types.Integer) -> Intrinsic:
    """The label whose words are at the `address`."""
    label = types.unliteral(example)

    def generate(context: Any, builder: ir.IRBuilder, _: Signature, arguments: list[ir.Value]) -> ir.Value:
        if not width_of(label):  # such a simulator has no table, so this is never run
            return context.get_constant_null(label)
        first, places = builder.inttoptr(arguments[1], cgutils.intp_t.as_pointer()), iter(range(width_of(label)))

        def built(kind: types.Type) -> ir.Value:
            if isinstance(kind, types.BaseTuple):
                return context.make_tuple(builder, kind, [built(part) for part in kind])
            word = builder.load(builder.gep(first, [cgutils.intp_t(next(places))]))
            return context.cast(builder, word, types.int64, kind)

        return built(label)

    return label(example, address), generate


type Shape = type | tuple[type, list[Shape]]
"""`int` or `bool`; or a kind of tuple, with its parts."""


def _shape(kind: types.Type) -> Shape:
    if isinstance(kind, types.BaseTuple):
        return getattr(kind, "instance_class", tuple), [_shape(part) for part in kind]
    return bool if isinstance(kind, types.Boolean) else int


class Codec:
    def __init__(self, shape: Shape, width: int) -> None:
        self._shape, self.width = shape, width

    def decoded(self, words: Ints) -> Iterable[Hashable]:
        return _decoded(self._shape, iter(words.reshape(-1, self.width).T.tolist()))

    def label(self, words: Sequence[int]) -> Hashable:
        (label,) = _decoded(self._shape, ([word] for word in words))
        return label

    def encoded(self, labels: Sequence[Hashable]) -> Ints:
        return np.array([word for label in labels for word in _words(self._shape, label, label)], np.int64)


def _decoded(shape: Shape, columns: Iterator[list[int]]) -> Iterable[Hashable]:
    if not isinstance(shape, tuple):
        return next(columns) if shape is int else map(bool, next(columns))
    rows = zip(*[_decoded(part, columns) for part in shape[1]], strict=True)
    return rows if shape[0] is tuple else map(shape[0]._make, rows)  # type: ignore[attr-defined]


def _words(shape: Shape, part: object, label: object) -> Iterator[int]:
    if isinstance(shape, tuple) and isinstance(part, tuple) and len(part) == len(shape[1]):
        for own_shape, item in zip(shape[1], part, strict=True):
            yield from _words(own_shape, item, label)
    elif not isinstance(shape, tuple) and isinstance(part, (numbers.Integral, np.bool_)) and abs(int(part)) < 2**63:
        yield int(part)
    else:
        raise ValueError(f"{shown(label)} is not of the kind that this simulator's states are labelled with")
