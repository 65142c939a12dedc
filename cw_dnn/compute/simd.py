"""A vector type for Numba, of 512 bits unless its lanes are counted. LLVM splits it to fit narrower processors.

Numba's own vectoriser keeps sums in memory; these keep them in registers. Indices are into the
flattened array, and nothing checks them. A scalar to the right of an operator stands in every lane.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

intrinsic: Any = extending.intrinsic  # its own annotations count the typing context as an argument
_INDEX = ir.IntType(32)
LANES = 16 if binding.get_host_cpu_features().get("avx512f") else 8  # of float32, in one of this processor's registers


class Vector(types.Type):
    def __init__(self, dtype: Any, count: int | None = None) -> None:
        self.dtype, self.count = dtype, count or 512 // dtype.bitwidth
        super().__init__(f"Vector({dtype}, {self.count})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.count))


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any, pointee: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), pointee.as_pointer())


def _shuffle(builder: Any, value: Any, order: Any) -> Any:
    return builder.shuffle_vector(value, value, ir.Constant(ir.VectorType(_INDEX, len(order)), list(order)))


def _repeated(context: Any, builder: Any, scalar: Any, vector: Vector) -> Any:
    empty = ir.Constant(context.get_value_type(vector), ir.Undefined)
    return _shuffle(builder, builder.insert_element(empty, scalar, _INDEX(0)), [0] * vector.count)


def _operands(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    """Return the arguments as vectors like the first."""
    vector = signature.args[0]
    return [
        value
        if kind == vector
        else _repeated(context, builder, context.cast(builder, value, kind, vector.dtype), vector)
        for kind, value in zip(signature.args, args, strict=True)
    ]


def _call(builder: Any, name: str, vector: Vector, args: list[Any]) -> Any:
    """Call one of LLVM's functions from vectors to a vector of the same type."""
    name += f".v{vector.count}{'f' if isinstance(vector.dtype, types.Float) else 'i'}{vector.dtype.bitwidth}"
    shape = ir.FunctionType(args[0].type, [each.type for each in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, shape, name), args)


def _load(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    pointee = context.get_value_type(signature.return_type)
    return builder.load(_address(context, builder, signature.args[0], args[0], args[1], pointee), align=1, typ=pointee)


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    return Vector(array.dtype)(array, types.intp), _load


@intrinsic(prefer_literal=True)
def load_lanes(_: Any, array: Any, index: Any, count: Any) -> Any:
    """`count` must be a constant."""
    return Vector(array.dtype, count.literal_value)(array, types.intp, count), _load


@intrinsic
def element(_: Any, array: Any, index: Any) -> Any:
    """Return `array.flat[index]`, without the test for a negative index."""
    return array.dtype(array, types.intp), _load


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Ask for the line of cache that holds `array.flat[index]`, which need not exist."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, array, args[0], args[1], ir.IntType(8))
        shape = ir.FunctionType(ir.VoidType(), [address.type, _INDEX, _INDEX, _INDEX])
        function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        builder.call(function, [address, _INDEX(0), _INDEX(3), _INDEX(1)])

    return types.void(array, types.intp), generate


@intrinsic
def gather(_: Any, array: Any, start: Any, offsets: Any) -> Any:
    """Return `array.flat[start + offsets]`. Single loads are quicker than the instruction on AMD's processors."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        found = ir.Constant(context.get_value_type(signature.return_type), ir.Undefined)
        first = _address(context, builder, array, args[0], args[1], found.type.element)
        for lane in map(_INDEX, range(offsets.count)):
            offset = builder.zext(builder.extract_element(args[2], lane), ir.IntType(64))
            found = builder.insert_element(found, builder.load(builder.gep(first, [offset])), lane)
        return found

    return Vector(array.dtype, offsets.count)(array, types.intp, offsets), generate


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, array, args[0], args[1], args[2].type), align=1)

    return types.void(array, types.intp, value), generate


@intrinsic(prefer_literal=True)
def zeros(_: Any, dtype: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.get_constant_null(signature.return_type)

    return Vector(dtype.instance_type, count.literal_value)(dtype, count), generate


@intrinsic
def view(_: Any, value: Any, dtype: Any) -> Any:
    """Read the same bits as lanes of another type."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(signature.return_type))

    count = value.count * value.dtype.bitwidth // dtype.instance_type.bitwidth
    return Vector(dtype.instance_type, count)(value, dtype), generate


@intrinsic
def convert(_: Any, value: Any, dtype: Any) -> Any:
    """Cast each lane, as C would. Integers are taken to be signed."""
    old, new = value.dtype, dtype.instance_type
    wider = new.bitwidth > old.bitwidth
    instruction = {
        (True, True): "fpext" if wider else "fptrunc",
        (True, False): "fptosi",
        (False, True): "sitofp",
        (False, False): "sext" if wider else "trunc",
    }[isinstance(old, types.Float), isinstance(new, types.Float)]

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return getattr(builder, instruction)(args[0], context.get_value_type(signature.return_type))

    return Vector(new, value.count)(value, dtype), generate


@intrinsic
def rint(_: Any, value: Any) -> Any:
    return value(value), lambda context, builder, signature, args: _call(builder, "llvm.rint", value, list(args))


@intrinsic
def sqrt(_: Any, value: Any) -> Any:
    return value(value), lambda context, builder, signature, args: _call(builder, "llvm.sqrt", value, list(args))


@intrinsic
def add_saturated(_: Any, left: Any, right: Any) -> Any:
    """Add signed integers, stopping at the ends of their range."""
    return left(left, left), lambda context, builder, signature, args: _call(builder, "llvm.sadd.sat", left, list(args))


@intrinsic
def above(_: Any, value: Any, level: Any) -> Any:
    """Return a bit for each lane of signed integers that exceeds a level, with the first lane lowest."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        flags = builder.icmp_signed(">", *_operands(context, builder, signature, args))
        bits = builder.bitcast(flags, ir.IntType(value.count))
        return builder.zext(bits, ir.IntType(64)) if value.count < 64 else bits

    return types.uint64(value, level), generate


@intrinsic(prefer_literal=True)
def strided(_: Any, value: Any, first: Any, step: Any) -> Any:
    """Return `value[first::step]`, for constants."""
    lanes = range(first.literal_value, value.count, step.literal_value)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _shuffle(builder, args[0], lanes)

    return Vector(value.dtype, len(lanes))(value, first, step), generate


@intrinsic
def reverse(_: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _shuffle(builder, args[0], range(value.count)[::-1])

    return value(value), generate


def _chooser(comparison: str) -> Any:
    @intrinsic
    def choose(_: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            operands = _operands(context, builder, signature, args)
            if isinstance(left.dtype, types.Float):
                return builder.select(builder.fcmp_ordered(comparison, *operands), *operands)
            compare = builder.icmp_signed if left.dtype.signed else builder.icmp_unsigned
            return builder.select(compare(comparison, *operands), *operands)

        return left(left, right), generate

    return choose


maximum = _chooser(">")
minimum = _chooser("<")


def _define(operators: tuple[Callable[..., Any], ...], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            operands = _operands(context, builder, signature, args)
            if isinstance(left.dtype, types.Float):
                return getattr(builder, "f" + instruction)(*operands, flags=("contract",))
            is_arithmetic_shift = instruction == "lshr" and left.dtype.signed
            return getattr(builder, "ashr" if is_arithmetic_shift else instruction)(*operands)

        return left(left, right), generate

    def choose(left: Any, right: Any) -> Any:
        def run(left: Any, right: Any) -> Any:
            return apply(left, right)

        return run if isinstance(left, Vector) and (left == right or isinstance(right, types.Number)) else None

    for function in operators:
        overload(function)(choose)


_define((operator.add, operator.iadd), "add")
_define((operator.sub, operator.isub), "sub")
_define((operator.mul,), "mul")
_define((operator.truediv,), "div")
_define((operator.and_,), "and_")
_define((operator.lshift,), "shl")
_define((operator.rshift,), "lshr")
