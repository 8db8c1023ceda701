"""SIMD vectors of float32 for Numba, which vectorises neither exp nor short loops. LLVM fits them to any CPU."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from fairseq_ext.backends.kernels.compiling import helper

LANES = 16
FLOAT, INT32 = ir.FloatType(), ir.IntType(32)
FLAGS = ("contract",)


class Vector(types.Type):
    """It is held in equal parts of a power of two, since LLVM takes other sizes apart number by number."""

    def __init__(self, lanes: int) -> None:
        super().__init__(f"Vector({lanes})")
        self.part = ir.VectorType(FLOAT, math.gcd(lanes, LANES))
        self.parts = lanes // self.part.count


@register_model(Vector)
class _Registers(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.ArrayType(vector.part, vector.parts))


def call(builder: Any, name: str, result: Any, *arguments: Any, **options: Any) -> Any:
    """One of LLVM's intrinsics."""
    kind = ir.FunctionType(result, [each.type for each in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}"), arguments, **options)


def splat(builder: Any, value: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(INT32, lanes)(None))


def larger(builder: Any, a: Any, b: Any) -> Any:
    """`b` if either is NaN, as x86's one instruction has it."""
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _parts(builder: Any, vector: Vector, value: Any) -> list[Any]:
    """Of a vector, or of one that is filled with a number."""
    if value.type == FLOAT:
        return [splat(builder, value, vector.part.count)] * vector.parts
    return cgutils.unpack_tuple(builder, value)


def _addresses(context: Any, builder: Any, signature: Any, arguments: Any, vector: Vector) -> list[Any]:
    kind, index = signature.args[0], zip(cgutils.unpack_tuple(builder, arguments[1]), signature.args[1], strict=True)
    array, places = (
        context.make_array(kind)(context, builder, arguments[0]),
        [context.cast(builder, *x, types.intp) for x in index],
    )
    first = cgutils.get_item_pointer(context, builder, kind, array, places)
    first = builder.bitcast(first, ir.VectorType(first.type.pointee, vector.part.count).as_pointer())
    return [builder.gep(first, [INT32(part)]) for part in range(vector.parts)]


@intrinsic(prefer_literal=True)
def load(typing: Any, array: Any, index: Any, lanes: Any) -> Any:
    """So many neighbours from `array[index]` on, with no check of bounds. `lanes` is a constant.

    NumPy has no bfloat16, so int16 stands for it.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = signature.return_type
        parts = [
            builder.load(address, align=1) for address in _addresses(context, builder, signature, arguments, vector)
        ]
        if array.dtype == types.int16:
            sixteen = splat(builder, INT32(16), vector.part.count)
            parts = [builder.bitcast(builder.shl(builder.zext(x, sixteen.type), sixteen), vector.part) for x in parts]
        return cgutils.pack_array(builder, parts)

    return Vector(lanes.literal_value)(array, index, lanes), emit


@intrinsic
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """Into int8, each number is rounded."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        addresses, lanes = _addresses(context, builder, signature, arguments, vector), vector.part.count
        for address, part in zip(addresses, _parts(builder, vector, arguments[2]), strict=True):
            if array.dtype == types.int8:
                whole = builder.fptosi(call(builder, f"rint.v{lanes}f32", part.type, part), ir.VectorType(INT32, lanes))
                part = builder.trunc(whole, address.type.pointee)
            builder.store(part, address, align=1)

    return types.none(array, index, vector), emit


@intrinsic(prefer_literal=True)
def filled(typing: Any, value: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.pack_array(builder, _parts(builder, signature.return_type, arguments[0]))

    return Vector(lanes.literal_value)(types.float32, lanes), emit


def _elementwise(operation: Callable[[Any, Any, Any], Any]) -> Any:
    """For a vector, and another or a number."""

    def typed(typing: Any, a: Any, b: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pairs = zip(*(_parts(builder, a, each) for each in arguments), strict=True)
            return cgutils.pack_array(builder, [operation(builder, *pair) for pair in pairs])

        return a(a, b if isinstance(b, Vector) else types.float32), emit

    return intrinsic(typed)


def _reduction(operation: Callable[[Any, Any, Any], Any]) -> Any:
    def typed(typing: Any, a: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            rest = functools.reduce(functools.partial(operation, builder), _parts(builder, a, arguments[0]))
            while half := rest.type.count // 2:
                masks = (ir.VectorType(INT32, half)([*range(first, first + half)]) for first in (0, half))
                rest = operation(builder, *(builder.shuffle_vector(rest, rest, mask) for mask in masks))
            return builder.extract_element(rest, INT32(0))

        return types.float32(a), emit

    return intrinsic(typed)


@intrinsic
def has_above(typing: Any, vector: Any, least: Any) -> Any:
    """Or NaN."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(*(_parts(builder, vector, each) for each in arguments), strict=True)
        above = functools.reduce(builder.or_, (builder.fcmp_unordered(">", *pair) for pair in pairs))
        return call(builder, f"vector.reduce.or.v{vector.part.count}i1", ir.IntType(1), above)

    return types.boolean(vector, types.float32), emit


def _bits(builder: Any, a: Any) -> Any:
    return builder.bitcast(a, ir.VectorType(INT32, a.type.count))


def _larger_magnitude(builder: Any, a: Any, b: Any) -> Any:
    """As integers, magnitudes keep their order, and NaN is the largest."""
    bits, sign = _bits(builder, a), splat(builder, INT32(0x7FFFFFFF), a.type.count)
    other = builder.and_(_bits(builder, b), sign)
    return builder.bitcast(builder.select(builder.icmp_signed(">", bits, other), bits, other), a.type)


def _shifted_left(builder: Any, a: Any, places: Any) -> Any:
    return builder.bitcast(builder.shl(_bits(builder, a), builder.fptosi(places, _bits(builder, a).type)), a.type)


def _add(builder: Any, a: Any, b: Any) -> Any:
    return builder.fadd(a, b, flags=FLAGS)


def _overload(operation: Any, compiled: Any) -> None:
    overload(operation, jit_options={"forceinline": True})(
        lambda a, b: (lambda a, b: compiled(a, b)) if isinstance(a, Vector) else None
    )


_overload(operator.add, _elementwise(_add))
_overload(operator.sub, _elementwise(lambda builder, a, b: builder.fsub(a, b, flags=FLAGS)))
_overload(operator.mul, _elementwise(lambda builder, a, b: builder.fmul(a, b, flags=FLAGS)))
maximum = _elementwise(lambda builder, a, b: larger(builder, b, a))  # NaN stays in the first
larger_magnitude = _elementwise(_larger_magnitude)  # the first is not negative
total, largest, largest_magnitude = map(_reduction, (_add, larger, _larger_magnitude))
_shift_bits = _elementwise(_shifted_left)

LOG2_E, ROUNDER = math.log2(math.e), 1.5 * 2**23 + 127  # adding it leaves a whole number in a float's last bits
C1, C2, C3, C4, C5, C6 = (math.log(2) ** n / math.factorial(n) for n in range(1, 7))


@helper
def exp(x: Any) -> Any:
    """Of numbers up to 0. Below -88 it is 0."""
    power = maximum(x * LOG2_E, -127)
    rounded = power + ROUNDER
    rest = power - (rounded - ROUNDER)
    scale = _shift_bits(rounded, 23)  # into the exponent
    return scale * ((((((rest * C6 + C5) * rest + C4) * rest + C3) * rest + C2) * rest + C1) * rest + 1)
