"""The inner loop of the int8 matmul: a few rows times a block of columns, with the sums in registers."""

import itertools
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fairseq_ext.backends.kernels.compiling import FEATURES
from fairseq_ext.backends.kernels.vectors import FLAGS, FLOAT, INT32, call, larger, splat

HAS_AVX512, HAS_AVX2 = "+avx512bw" in FEATURES, "+avx2" in FEATURES
HAS_VNNI = ("+avx512vnni" if HAS_AVX512 else "+avxvnni") in FEATURES
LANES, VECTORS, ROWS = (
    (16, 4, 6 if HAS_VNNI else 5) if HAS_AVX512 else (8, 2, 6 if HAS_VNNI else 5)
)  # fill the registers
COLUMNS, DEPTH = LANES * VECTORS, 4  # a lane sums the products of four bytes
INPUT_LEVELS = 63 if HAS_AVX2 and not HAS_VNNI else 127  # without VNNI, two products must fit 16 bits
CACHE_LINE = 64

BYTES, SUMS, FLOATS = (
    ir.VectorType(ir.IntType(8), DEPTH * LANES),
    ir.VectorType(INT32, LANES),
    ir.VectorType(FLOAT, LANES),
)
INDEX = ir.IntType(64)


def _add_products(builder: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    bits = 32 * LANES
    if HAS_VNNI:
        return call(builder, f"x86.avx512.vpdpbusd.{bits}", SUMS, sums, unsigned, signed)
    if HAS_AVX2:
        names = (
            ("avx512.pmaddubs.w.512", "avx512.pmaddw.d.512") if HAS_AVX512 else ("avx2.pmadd.ub.sw", "avx2.pmadd.wd")
        )
        shorts = ir.VectorType(ir.IntType(16), 2 * LANES)
        pairs = call(builder, f"x86.{names[0]}", shorts, unsigned, signed)
        return builder.add(sums, call(builder, f"x86.{names[1]}", SUMS, pairs, shorts([1] * shorts.count)))
    wide = ir.VectorType(INT32, BYTES.count)
    products = builder.mul(builder.zext(unsigned, wide), builder.sext(signed, wide))
    for first in range(DEPTH):
        sums = builder.add(sums, builder.shuffle_vector(products, products, SUMS([*range(first, wide.count, DEPTH)])))
    return sums


@intrinsic(prefer_literal=True)
def multiply_tile(typing: Any, rows: Any, inputs: Any, weights: Any, out: Any, places: Any, floor: Any) -> Any:
    """Writes max(x Wᵀ + b, floor) to a constant number of `rows`. `places` are the first of them, the block,
    and a later block to fetch.

    `inputs` and `weights` are the tuples of arrays that `int8.py` describes.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def arrays(place: int) -> list[Any]:
            kinds, values = signature.args[place], cgutils.unpack_tuple(builder, arguments[place])
            return [context.make_array(kind)(context, builder, x) for kind, x in zip(kinds, values, strict=True)]

        result = context.make_array(out)(context, builder, arguments[3])
        tile = _Tile(builder, rows.literal_value, *cgutils.unpack_tuple(builder, arguments[4]))
        packed, scales, bias = arrays(2)
        tile.fetch_for_writing(result)
        tile.multiply(packed, *arrays(1))
        tile.write(scales, bias, splat(builder, arguments[5], LANES), result)

    return types.none(rows, inputs, weights, out, types.UniTuple(types.intp, 3), types.float32), emit


class _Tile:
    """Emits the instructions. Its Python loops are unrolled."""

    def __init__(self, builder: Any, rows: int, first_row: Any, block: Any, later_block: Any) -> None:
        self.builder, self.first_row, self.block, self.later_block = builder, first_row, block, later_block
        self.rows = [builder.add(first_row, INDEX(row)) for row in range(rows)]
        self.totals = [[self._variable(FLOATS(None)) for _ in range(VECTORS)] for _ in self.rows]

    def fetch_for_writing(self, out: Any) -> None:
        """The rows lie far apart, so the CPU does not foresee them."""
        first = self.builder.mul(self.block, INDEX(COLUMNS))
        for row, column in itertools.product(self.rows, range(0, COLUMNS, CACHE_LINE // 4)):
            self._prefetch(self._address(out, ir.IntType(8), row, self.builder.add(first, INDEX(column))), writing=True)

    def multiply(self, packed: Any, integers: Any, steps: Any, corrections: Any) -> None:
        builder, (_, groups, quads, _) = self.builder, cgutils.unpack_tuple(self.builder, packed.shape)
        # Each of the first tiles fetches a quarter of the later block, so that none waits for memory.
        ahead = builder.mul(
            builder.urem(builder.udiv(self.first_row, INDEX(ROWS)), INDEX(4)), builder.mul(groups, quads)
        )
        later = self._address(packed, ir.IntType(8), self.later_block)
        with cgutils.for_range(builder, groups) as each_group:
            group = each_group.index
            starts = [splat(builder, self._load(corrections, INT32, row, group), LANES) for row in self.rows]
            sums = [[self._variable(start) for _ in range(VECTORS)] for start in starts]
            with cgutils.for_range(builder, quads) as each_quad:
                quad = each_quad.index
                line = builder.add(ahead, builder.add(builder.mul(group, quads), quad))
                self._prefetch(builder.gep(later, [builder.mul(line, INDEX(CACHE_LINE))]), writing=False)
                places = [INDEX(vector * BYTES.count) for vector in range(VECTORS)]
                columns = [self._load(packed, BYTES, self.block, group, quad, place) for place in places]
                for row, own in zip(self.rows, sums, strict=True):
                    four = self._load(integers, INT32, row, group, builder.mul(quad, INDEX(DEPTH)))
                    repeated = builder.bitcast(splat(builder, four, LANES), BYTES)
                    for column, variable in zip(columns, own, strict=True):
                        builder.store(_add_products(builder, builder.load(variable), column, repeated), variable)
            for row, own, totals in zip(self.rows, sums, self.totals, strict=True):
                step = splat(builder, self._load(steps, FLOAT, row, group), LANES)
                for variable, total in zip(own, totals, strict=True):
                    scaled = builder.fmul(builder.sitofp(builder.load(variable), FLOATS), step, flags=FLAGS)
                    builder.store(builder.fadd(builder.load(total), scaled, flags=FLAGS), total)

    def write(self, scales: Any, bias: Any, floor: Any, out: Any) -> None:
        builder, outputs = self.builder, cgutils.unpack_tuple(self.builder, out.shape)[1]
        for vector in range(VECTORS):
            column = builder.add(builder.mul(self.block, INDEX(COLUMNS)), INDEX(vector * LANES))
            scale, added = self._load(scales, FLOATS, column), self._load(bias, FLOATS, column)
            scaled = (builder.fmul(builder.load(totals[vector]), scale, flags=FLAGS) for totals in self.totals)
            values = [larger(builder, floor, builder.fadd(each, added, flags=FLAGS)) for each in scaled]
            stores = [(x, self._address(out, FLOATS, row, column)) for x, row in zip(values, self.rows, strict=True)]
            left = builder.trunc(builder.sub(outputs, column), INT32)
            with builder.if_else(builder.icmp_signed(">=", left, INT32(LANES)), likely=True) as (whole, partial):
                with whole:
                    for value, address in stores:
                        builder.store(value, address, align=4)
                with partial:
                    mask = builder.icmp_signed("<", SUMS([*range(LANES)]), splat(builder, left, LANES))
                    for value, address in stores:
                        call(builder, f"masked.store.v{LANES}f32.p0", ir.VoidType(), value, address, INT32(4), mask)

    def _prefetch(self, address: Any, *, writing: bool) -> None:
        call(self.builder, "prefetch.p0", ir.VoidType(), address, INT32(int(writing)), INT32(2), INT32(1))

    def _variable(self, first: Any) -> Any:
        return cgutils.alloca_once_value(self.builder, first)

    def _load(self, array: Any, kind: Any, *index: Any) -> Any:
        return self.builder.load(self._address(array, kind, *index), align=1)

    def _address(self, array: Any, kind: Any, *index: Any) -> Any:
        builder = self.builder
        shape, strides = (cgutils.unpack_tuple(builder, part) for part in (array.shape, array.strides))
        if len(shape) == 4:  # the packed weights, whose last size is better known to the compiler
            shape[-1] = INDEX(DEPTH * COLUMNS)
        index = (*index, *[INDEX(0)] * (len(shape) - len(index)))
        pointer = cgutils.get_item_pointer2(None, builder, array.data, shape, strides, "C", index)
        return builder.bitcast(pointer, kind.as_pointer())
