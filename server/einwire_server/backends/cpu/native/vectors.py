"""The vector instructions of the kernels, which Numba's own loops would not arrive at.

Addresses are plain integers, and strides count bytes.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.datamodel import default_manager
from numba.extending import intrinsic

from einwire.tensor import dtypes
from einwire.tensor.dtypes import DType

from ....plan.kernels.native import TABLE_LENGTH, parts

_INT64, _INT32 = ir.IntType(64), ir.IntType(32)
# A prefetch takes its address from up to this far past a table. Any address is harmless.
_READ_AHEAD = 8
_PREFETCH_BYTES = 128
_FLOATS = {dtypes.FLOAT16: ir.HalfType(), dtypes.FLOAT32: ir.FloatType()}
_FLOATS[dtypes.FLOAT64] = ir.DoubleType()


def _instruction(emit: Callable[..., Any], result: Any = types.void) -> Any:
    """Make a Numba function of `emit`, which takes an IR builder and then a tuple's integers."""

    def typed(_context: Any, arguments: Any) -> tuple[Any, Any]:
        def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
            numbers = zip(cgutils.unpack_tuple(builder, values[0]), arguments, strict=True)
            value = emit(builder, *(context.cast(builder, n, t, types.int64) for n, t in numbers))
            return context.get_dummy_value() if value is None else value

        return result(arguments), generate

    return intrinsic(typed)


def _vector(dtype: DType, width: int) -> Any:
    """Return the type of `width` elements. A complex one takes two lanes."""
    part = np.finfo(dtype).dtype if dtype.kind == "c" else dtype
    return ir.VectorType(_FLOATS.get(part) or ir.IntType(8 * part.itemsize), width * parts(dtype))


def _load(builder: Any, kind: Any, address: Any) -> Any:
    return builder.load(builder.inttoptr(address, kind.as_pointer()), align=1)


def _store(builder: Any, value: Any, address: Any) -> None:
    builder.store(value, builder.inttoptr(address, value.type.as_pointer()), align=1)


def _prefetch(builder: Any, address: Any) -> None:
    byte = ir.IntType(8).as_pointer()
    kind = ir.FunctionType(ir.VoidType(), [byte, _INT32, _INT32, _INT32])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [builder.inttoptr(address, byte), _INT32(0), _INT32(2), _INT32(1)])


def _nth(builder: Any, address: Any, stride: Any, number: int) -> Any:
    step = _INT64(stride) if isinstance(stride, int) else stride
    return builder.add(address, builder.mul(step, _INT64(number)))


def _shuffle(builder: Any, left: Any, right: Any, lanes: Sequence[int]) -> Any:
    return builder.shuffle_vector(left, right, ir.VectorType(_INT32, len(lanes))(list(lanes)))


def _converted(builder: Any, vector: Any, source: DType, target: DType) -> Any:
    width = vector.type.count
    wanted = _vector(target, width)
    if source == target:
        return vector
    if source == dtypes.BFLOAT16:
        bits = ir.VectorType(_INT32, width)
        return builder.bitcast(builder.shl(builder.zext(vector, bits), bits([16] * width)), wanted)
    if source.kind in "iu":
        return (builder.sitofp if source.kind == "i" else builder.uitofp)(vector, wanted)
    return (builder.fpext if source.itemsize < target.itemsize else builder.fptrunc)(vector, wanted)


def _transposed(builder: Any, rows: list[Any]) -> list[Any]:
    """Swap the off-diagonal quarters of a square, then of each quarter, and so on."""
    width, half = rows[0].type.count, len(rows) // 2
    while half:
        span = half * width // len(rows)
        low = [lane + (width - span if lane & span else 0) for lane in range(width)]
        high = [lane + (width if lane & span else span) for lane in range(width)]
        for top in (row for row in range(len(rows)) if not row & half):
            pair = rows[top], rows[top + half]
            rows[top], rows[top + half] = (_shuffle(builder, *pair, x) for x in (low, high))
        half //= 2
    return rows


def mover(source: DType, target: DType, width: int) -> Any:
    """Return `move((from, to))`, which copies and converts `width` adjacent elements."""

    def emit(builder: Any, origin: Any, destination: Any) -> None:
        vector = _load(builder, _vector(source, width), origin)
        _store(builder, _converted(builder, vector, source, target), destination)

    return _instruction(emit)


def turner(source: DType, target: DType, width: int) -> Any:
    """Return `turn((from, stride, to, stride))`, which transposes and converts a square."""

    def emit(builder: Any, origin: Any, stride: Any, destination: Any, step: Any) -> None:
        kind = _vector(source, width)
        starts = [_nth(builder, origin, stride, number) for number in range(width)]
        for start in starts:
            _prefetch(builder, builder.add(start, _INT64(_PREFETCH_BYTES)))
        rows = [_load(builder, kind, start) for start in starts]
        rows = [_converted(builder, row, source, target) for row in rows]
        for number, row in enumerate(_transposed(builder, rows)):
            _store(builder, row, _nth(builder, destination, step, number))

    return _instruction(emit)


def multiplier(dtype: DType, vector_bytes: int, row_count: int, vector_count: int) -> Any:
    """Return the innermost loop of a contraction, which sums one block of C in registers.

    It takes A, the tables of its rows' and its summed offsets, the sum's length, B's packed
    vectors, C, and the tables of its rows' and its columns' offsets. Last come an address and a
    table of offsets from it, to prefetch one with each term; a second pair would spill registers.

    The real and the imaginary parts of a complex A each have sums of their own, which are joined
    at the end.
    """
    vector, part_bytes = (
        _vector(dtype, vector_bytes // dtype.itemsize),
        dtype.itemsize // parts(dtype),
    )
    element, lanes = vector.element, vector.count

    def emit(
        builder: Any,
        a: Any,
        a_rows: Any,
        a_summed: Any,
        length: Any,
        packed: Any,
        c: Any,
        c_rows: Any,
        c_columns: Any,
        wanted: Any,
        wanted_lines: Any,
    ) -> None:
        def entry(table: Any, number: int) -> Any:
            return _load(builder, _INT64, _nth(builder, table, 8, number))

        name = f"llvm.fmuladd.v{lanes}f{8 * part_bytes}"
        fused = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector] * 3), name
        )
        starts = [
            _nth(builder, builder.add(a, entry(a_rows, row)), part_bytes, part)
            for row in range(row_count)
            for part in range(parts(dtype))
        ]
        sums = [
            [cgutils.alloca_once_value(builder, vector(None)) for _ in range(vector_count)]
            for _ in starts
        ]
        columns = [builder.add(c, entry(c_columns, n)) for n in range(vector_count)]
        # These columns of the next rows, so that their lines are there when they are written.
        for later in range(row_count, 2 * row_count):
            for column in columns[:: 64 // vector_bytes]:
                _prefetch(builder, builder.add(column, entry(c_rows, later)))
        with cgutils.for_range(builder, length) as loop:
            place = builder.shl(loop.index, _INT64(3))
            offset = entry(builder.add(a_summed, place), 0)
            _prefetch(builder, builder.add(wanted, entry(builder.add(wanted_lines, place), 0)))
            line = builder.add(packed, builder.mul(loop.index, _INT64(vector_count * vector_bytes)))
            b = [
                _load(builder, vector, _nth(builder, line, vector_bytes, n))
                for n in range(vector_count)
            ]
            for start, row in zip(starts, sums, strict=True):
                one = _load(builder, ir.VectorType(element, 1), builder.add(start, offset))
                spread = _shuffle(builder, one, one, [0] * lanes)
                for factor, total in zip(b, row, strict=True):
                    builder.store(builder.call(fused, [spread, factor, builder.load(total)]), total)
        for number in range(row_count):
            offset = entry(c_rows, number)
            own = sums[number * parts(dtype) :][: parts(dtype)]
            for column, *totals in zip(columns, *own, strict=True):
                total = _joined(builder, *map(builder.load, totals))
                _store(builder, total, builder.add(column, offset))

    return _instruction(emit)


def _joined(builder: Any, first: Any, second: Any = None) -> Any:
    """Return a vector of complex numbers plus i times a second, if there is one."""
    if second is None:
        return first
    lanes = first.type.count
    turned = [lane - 1 if lane % 2 else lanes + lane + 1 for lane in range(lanes)]
    return builder.fadd(first, _shuffle(builder, second, builder.fneg(second), turned))


def pointer(dtype: DType) -> Any:
    """Return `at((address,))`, which gives a pointer to index."""
    kind = types.CPointer(getattr(types, dtype.name))
    lowered = default_manager[kind].get_value_type()
    return _instruction(lambda builder, at: builder.inttoptr(at, lowered), kind)


def _table(builder: Any, _unused: Any) -> Any:
    return builder.ptrtoint(
        cgutils.alloca_once(builder, _INT64, TABLE_LENGTH + _READ_AHEAD), _INT64
    )


def _ticket(builder: Any, address: Any) -> Any:
    counter = builder.inttoptr(address, _INT64.as_pointer())
    return builder.atomic_rmw("add", counter, _INT64(1), "monotonic")


def _call(builder: Any, address: Any, *arguments: Any) -> None:
    """Numba's convention puts two addresses first, for a result and an error."""
    unused = builder.ptrtoint(cgutils.alloca_once(builder, _INT64, 2), _INT64)
    kind = ir.FunctionType(_INT32, [_INT64] * (2 + len(arguments)))
    builder.call(builder.inttoptr(address, kind.as_pointer()), [unused, unused, *arguments])


prefetch = _instruction(_prefetch)
# Adds 1 to the integer at an address, whatever other threads do, and returns what it was.
take_ticket = _instruction(_ticket, types.int64)
# Calls the kernel at an address with five arguments.
call = _instruction(_call)
# The address of room on the stack for a table of offsets.
new_table = _instruction(_table, types.int64)
