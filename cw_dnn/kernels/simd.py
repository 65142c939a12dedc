"""A 512-bit vector type for Numba. LLVM splits it to fit narrower processors.

Numba's own vectoriser keeps sums in memory; these keep them in registers. Indices are into the
flattened array, and nothing checks them.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

intrinsic: Any = extending.intrinsic  # its own annotations count the typing context as an argument
_INDEX = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype, self.count = dtype, 512 // dtype.bitwidth
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.count))


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any, pointee: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), pointee.as_pointer())


def _shuffle(builder: Any, value: Any, order: Any) -> Any:
    return builder.shuffle_vector(value, value, ir.Constant(ir.VectorType(_INDEX, len(order)), list(order)))


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointee = context.get_value_type(signature.return_type)
        return builder.load(_address(context, builder, array, args[0], args[1], pointee), align=1, typ=pointee)

    return Vector(array.dtype)(array, types.intp), generate


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, array, args[0], args[1], args[2].type), align=1)

    return types.void(array, types.intp, value), generate


@intrinsic
def splat(_: Any, scalar: Any) -> Any:
    """Repeat a scalar in every lane."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        empty = ir.Constant(context.get_value_type(signature.return_type), ir.Undefined)
        return _shuffle(builder, builder.insert_element(empty, args[0], _INDEX(0)), [0] * empty.type.count)

    return Vector(scalar)(scalar), generate


@intrinsic
def view(_: Any, value: Any, dtype: Any) -> Any:
    """Read the same 512 bits as lanes of another type."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(signature.return_type))

    return Vector(dtype.instance_type)(value, dtype), generate


@intrinsic
def reverse(_: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _shuffle(builder, args[0], range(value.count)[::-1])

    return value(value), generate


@intrinsic
def largest(_: Any, value: Any) -> Any:
    """Return the largest lane of floats or unsigned integers."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = "fmax.v{}f{}" if isinstance(value.dtype, types.Float) else "umax.v{}i{}"
        name = "llvm.vector.reduce." + kind.format(value.count, value.dtype.bitwidth)
        shape = ir.FunctionType(args[0].type.element, [args[0].type])
        flags = ("nnan",) if isinstance(value.dtype, types.Float) else ()
        return builder.call(cgutils.get_or_insert_function(builder.module, shape, name), args, fastmath=flags)

    return value.dtype(value), generate


@intrinsic
def maximum(_: Any, left: Any, right: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        compare = builder.fcmp_ordered if isinstance(left.dtype, types.Float) else builder.icmp_unsigned
        return builder.select(compare(">", *args), *args)

    return left(left, right), generate


def _define(operators: tuple[Callable[..., Any], ...], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            if isinstance(left.dtype, types.Float):
                return getattr(builder, "f" + instruction)(*args, flags=("contract",))
            return getattr(builder, instruction)(*args)

        return left(left, right), generate

    def choose(left: Any, right: Any) -> Any:
        def run(left: Any, right: Any) -> Any:
            return apply(left, right)

        return run if isinstance(left, Vector) and left == right else None

    for function in operators:
        overload(function)(choose)


_define((operator.add, operator.iadd), "add")
_define((operator.sub, operator.isub), "sub")
_define((operator.mul,), "mul")
_define((operator.and_,), "and_")
_define((operator.lshift,), "shl")
_define((operator.rshift,), "lshr")
