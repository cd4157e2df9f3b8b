"""Machine instructions that Numba does not reach by itself, for use inside compiled kernels."""

from itertools import product
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def _prefetch(typing: Any, address: Any) -> Any:
    """Start to load the memory at an address, for writing. This is a hint, safe at any address."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, word = cgutils.voidptr_t, cgutils.int32_t
        kind = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        builder.call(function, [builder.inttoptr(arguments[0], pointer), word(1), word(3), word(1)])

    return types.void(types.uint64), generate


def _add_outer(typing: Any, planes: Any, stride: Any, x: Any, y: Any, z: Any, steps: Any) -> Any:
    """Add x[a] y[b] z[c] to number c of the row at the address planes[a] + b stride.

    Each index takes as many values as there are `steps`. A row is added as one vector, and all of
    the rows are read before any is written, so they must not overlap.
    """
    order = len(steps)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        starts, along_x, along_y, along_z = (
            cgutils.unpack_tuple(builder, arguments[n])[:order] for n in (0, 2, 3, 4)
        )
        row, sums = _vector(builder, along_z), []
        rows = [builder.fmul(row, _vector(builder, [share] * order)) for share in along_y]
        for a, b in product(range(order), repeat=2):
            address = builder.add(starts[a], builder.mul(arguments[1], arguments[1].type(b)))
            pointer = builder.inttoptr(address, row.type.as_pointer())
            added = builder.fmul(rows[b], _vector(builder, [along_x[a]] * order))
            sums.append((builder.fadd(builder.load(pointer, align=1), added), pointer))
        for total, pointer in sums:
            builder.store(total, pointer, align=1)

    return types.void(planes, stride, x, y, z, steps), generate


def _vector(builder: Any, values: list[Any]) -> Any:
    vector = ir.VectorType(values[0].type, len(values))(ir.Undefined)
    for lane, value in enumerate(values):
        vector = builder.insert_element(vector, value, cgutils.int32_t(lane))
    return vector


prefetch: Any = intrinsic(_prefetch)
add_outer: Any = intrinsic(_add_outer)
