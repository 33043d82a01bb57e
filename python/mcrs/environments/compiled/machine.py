"""What compiled code needs of the machine: the engine's functions, and memory by its address."""

import ctypes
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core.typing import Signature
from numba.extending import intrinsic

from mcrs import _native

type Intrinsic = tuple[Signature, Callable[..., ir.Value]]  # with the function that generates its code

inlined = numba.njit(forceinline=True)
KINDS = {"i": ctypes.c_int64, "u": ctypes.c_uint64, "f": ctypes.c_double, " ": None}


def engine_function(name: str, result: str, arguments: str) -> Any:
    """One of those in rust/bindings/compiled.rs, with a letter for each type."""
    return ctypes.CFUNCTYPE(KINDS[result], *(KINDS[it] for it in arguments))(_native.agent_calls()[name])  # type: ignore[arg-type]


@intrinsic
def memory_at(_: object, address: types.Integer, kind: types.NumberClass) -> Intrinsic:
    """To be indexed like an array of that kind, with no check."""
    pointer = types.CPointer(kind.instance_type)

    def generate(context: Any, builder: ir.IRBuilder, _: Signature, arguments: list[ir.Value]) -> ir.Value:
        return builder.inttoptr(arguments[0], context.get_value_type(pointer))

    return pointer(address, kind), generate


@intrinsic
def high_product(_: object, word: types.Integer, bound: types.Integer) -> Intrinsic:
    """A number under `bound`."""

    def generate(context: object, builder: ir.IRBuilder, _: Signature, arguments: list[ir.Value]) -> ir.Value:
        wide = ir.IntType(128)
        product = builder.mul(*(builder.zext(argument, wide) for argument in arguments))
        return builder.trunc(builder.lshr(product, wide(64)), arguments[0].type)

    return types.int64(types.uint64, types.int64), generate


@intrinsic
def usually(_: object, condition: types.Boolean) -> Intrinsic:
    """The condition, with a hint that keeps the other branch out of the way."""

    def generate(context: object, builder: ir.IRBuilder, _: Signature, arguments: list[ir.Value]) -> ir.Value:
        flag = arguments[0].type
        expect = builder.module.declare_intrinsic("llvm.expect", [flag], ir.FunctionType(flag, [flag, flag]))
        return builder.call(expect, [arguments[0], flag(1)])

    return types.boolean(types.boolean), generate


@intrinsic
def at_once(_: object, word: types.Integer) -> Intrinsic:
    """The word, worked out here: the compiler would put that off until after a branch that is hard to predict."""

    def generate(context: object, builder: ir.IRBuilder, _: Signature, arguments: list[ir.Value]) -> ir.Value:
        kind = arguments[0].type
        return builder.asm(ir.FunctionType(kind, [kind]), "", "=r,0", arguments, side_effect=True)

    return word(word), generate


@intrinsic
def select(_: object, condition: types.Boolean, chosen: types.Integer, other: types.Integer) -> Intrinsic:
    """Without a branch."""

    def generate(context: object, builder: ir.IRBuilder, _: Signature, arguments: list[ir.Value]) -> ir.Value:
        selection = builder.select(*arguments)
        selection.set_metadata("unpredictable", builder.module.add_metadata([]))
        return selection

    return chosen(types.boolean, chosen, chosen), generate
