"""Vectors of 16 single-precision numbers, which a kernel keeps in the processor's registers.

Numba turns only the innermost loop into vector instructions, so it cannot hold vectors of running
sums over one. With these a kernel can. They take the operators + and *, and the compiler splits
them to suit any processor.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16
VECTOR = ir.VectorType(ir.FloatType(), LANES)
Typed = tuple[Any, Callable[..., Any]] | None  # a signature and its code, unless types are wrong


class _LanesType(types.Type):
    """Numba's name for the `VECTOR`."""


_lanes = _LanesType("Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _LanesType) -> None:
        super().__init__(manager, kind, VECTOR)  # type: ignore[no-untyped-call]


def _instruction(definition: Callable[..., Typed]) -> Callable[..., Any]:
    """Make a function for kernels, which call it without its definition's first argument."""
    return intrinsic(definition)


def _is_flat_single(array: Any) -> bool:
    return (array.dtype, array.ndim, array.layout) == (types.float32, 1, "C")


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Where the vector starts, for the array and the index that are the first two arguments."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.bitcast(builder.gep(array.data, [arguments[1]]), VECTOR.as_pointer())


@_instruction
def load(_: Any, array: Any, start: Any) -> Typed:
    """The values of a flat array from `start` on. Its bounds are not checked."""

    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return (_lanes(array, types.intp), code) if _is_flat_single(array) else None


@_instruction
def store(_: Any, array: Any, start: Any, values: Any) -> Typed:
    """Write values into a flat array from `start` on. Its bounds are not checked."""

    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)

    return (types.void(array, types.intp, _lanes), code) if _is_flat_single(array) else None


@_instruction
def repeated(_: Any, value: Any) -> Typed:
    """One value in every lane."""

    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(VECTOR(None), arguments[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))

    return _lanes(types.float32), code


@_instruction
def maximum(_: Any, first: Any, second: Any) -> Typed:
    """The larger value in each lane."""

    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *arguments), *arguments)

    return _lanes(_lanes, _lanes), code


def _define(operation: Callable[..., Any], instruction: str) -> None:
    """Let an operator act on two vectors. A product may be fused with the sum that takes it."""

    @type_callable(operation)
    def result_type(_: Any) -> Callable[..., Any]:
        return lambda first, second: _lanes if first == second == _lanes else None

    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(*arguments, flags=["contract"])

    lower_builtin(operation, _lanes, _lanes)(code)


_define(operator.add, "fadd")
_define(operator.mul, "fmul")
