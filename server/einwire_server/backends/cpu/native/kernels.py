"""The kernels, in Numba. Only the compiling process imports this.

Each takes the addresses of its tensors, of its workspace, and of the integers that `binding` lays
out. A group of axes is their count, the number of places that they span, and then each one's size
and two strides in bytes.
"""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numba

from einwire.tensor import dtypes
from einwire.tensor.dtypes import DType

from ....plan.kernels import native
from ....plan.kernels.native import TABLE_LENGTH
from . import vectors
from .vectors import call, new_table, prefetch, take_ticket

Kernel: TypeAlias = Callable[[int, int, int, int, int], None]

# Without checks for division by zero nothing can raise, so the code needs nothing of Python's.
OPTIONS = {
    "error_model": "numpy",
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "_nrt": False,
}
_helper: Callable[[Callable[..., Any]], Callable[..., Any]] = numba.njit(**OPTIONS)
_integers = vectors.pointer(dtypes.INT64)


@_helper
def _after(group: int) -> int:
    return int(group + 16 + 24 * _integers((group,))[0])


@_helper
def _fill(group: int, first: int, length: int, first_table: int, second_table: int) -> None:
    """Write the offsets of some of a group's places. The last place repeats to fill the tables."""
    axes, ones, twos = _integers((group,)), _integers((first_table,)), _integers((second_table,))
    last = 3 * axes[0] - 1
    size, step_one, step_two = axes[last], axes[last + 1], axes[last + 2]
    real = min(length, axes[1] - first)
    at = 0
    while at < real:
        rest = (first + at) // size
        index = first + at - rest * size
        one, two = index * step_one, index * step_two
        axis = last - 3
        while rest:
            outer = rest // axes[axis]
            one += (rest - outer * axes[axis]) * axes[axis + 1]
            two += (rest - outer * axes[axis]) * axes[axis + 2]
            rest, axis = outer, axis - 3
        stop = min(real, at + size - index)
        while at < stop:
            ones[at], twos[at] = one, two
            at, one, two = at + 1, one + step_one, two + step_two
    while at < length:
        ones[at], twos[at] = ones[at - 1], twos[at - 1]
        at += 1


def _copy(source: DType, target: DType) -> Kernel:
    """Copy planes. An edge that is no whole vector is covered by one that overlaps the last."""
    move_1, move_4, move_8 = (vectors.mover(source, target, width) for width in (1, 4, 8))
    turn_4, turn_8 = (vectors.turner(source, target, width) for width in (4, 8))
    # Squares are taken a cache line of the source at a time.
    line = max(64 // source.itemsize, 8)

    def copy(origin: int, _second: int, destination: int, _workspace: int, numbers: int) -> None:
        given = _integers((numbers,))
        width, turning = given[0], given[1]
        rows, row_from, row_to = given[2], given[3], given[4]
        columns, column_from, column_to = given[5], given[6], given[7]
        planes, plane_count = numbers + 64, given[9]
        starts, ends = new_table((0,)), new_table((0,))
        for plane in range(plane_count):
            slot = plane % TABLE_LENGTH
            if slot == 0:
                _fill(planes, plane, min(TABLE_LENGTH, plane_count - plane + 1), starts, ends)
            a, b = origin + _integers((starts,))[slot], destination + _integers((ends,))[slot]
            next_b = destination + _integers((ends,))[slot + 1]
            top = 0
            while top < rows:
                bottom = min(top + line, rows) if turning else top + 1
                # How far off the target's next rows are, whose lines take long to fetch.
                ahead = line * row_to if bottom < rows else next_b - b - top * row_to
                left = 0
                while left < columns:
                    column = min(left, columns - width)
                    x, y = a + column * column_from, b + column * column_to
                    if turning:
                        upper = top
                        while upper < bottom:
                            row = min(upper, rows - width)
                            square = (x + row * row_from, column_from, y + row * row_to, row_to)
                            for at in range(row, row + width):
                                prefetch((y + at * row_to + ahead,))
                            if width == 8:
                                turn_8(square)
                            else:
                                turn_4(square)
                            upper += width
                    elif width == 8:
                        move_8((x + top * row_from, y + top * row_to))
                    elif width == 4:
                        move_4((x + top * row_from, y + top * row_to))
                    else:
                        move_1((x + top * row_from, y + top * row_to))
                    left += width
                top = bottom

    return copy


def _packer(dtype: DType, vector_bytes: int) -> Callable[..., Any]:
    itemsize = dtype.itemsize
    lanes = vector_bytes // itemsize
    move_1, move_all = vectors.mover(dtype, dtype, 1), vectors.mover(dtype, dtype, lanes)
    turn = vectors.turner(dtype, dtype, lanes)

    def pack(
        b: int, columns: int, count: int, stride: int, summed: int, length: int, each: int, to: int
    ) -> None:
        """Lay `count` vectors of B out as blocks, each with its vectors side by side along k."""
        starts, offsets = _integers((columns,)), _integers((summed,))
        step = each * vector_bytes
        # Adjacent vectors are read a few rows at a time, and others each in one go.
        reach = 8 if stride == itemsize else length
        top = 0
        while top < length:
            bottom = min(top + reach, length)
            block, lane = to, 0
            for vector in range(count):
                x, y, k = b + starts[vector], block + lane, top
                while k < bottom:
                    if stride == itemsize:
                        move_all((x + offsets[k], y + k * step))
                    elif k + lanes <= length and _is_run(summed + 8 * k, lanes, itemsize):
                        turn((x + offsets[k], stride, y + k * step, step))
                        k += lanes - 1
                    else:
                        for at in range(lanes):
                            move_1((x + offsets[k] + at * stride, y + k * step + at * itemsize))
                    k += 1
                lane += vector_bytes
                if lane == step:
                    block, lane = block + length * step, 0
            top = bottom

    return _helper(pack)


@_helper
def _is_run(table: int, length: int, itemsize: int) -> bool:
    offsets = _integers((table,))
    misfit = 0
    for at in range(1, length):
        misfit |= offsets[at] - offsets[0] - at * itemsize
    return misfit == 0


def _contract(dtype: DType, vector_bytes: int) -> Kernel:
    """Contract straight into C, whatever the strides. B is packed, and A at most by the block.

    While a block is summed, it prefetches one of the next vectors to pack, or else A's next rows.
    """
    itemsize = dtype.itemsize
    lanes = vector_bytes // itemsize
    rows_for = {each: rows for rows, each in native.blocks(dtype, vector_bytes)}
    by_two, by_three, by_four = (
        vectors.multiplier(dtype, vector_bytes, rows_for.get(each, 0), each) for each in (2, 3, 4)
    )
    pack, move = _packer(dtype, vector_bytes), vectors.mover(dtype, dtype, 1)

    @_helper
    def gather(a: int, rows: int, count: int, summed: int, length: int, to: int) -> None:
        for row in range(count):
            x, y = a + _integers((rows,))[row], to + row * itemsize
            for k in range(length):
                move((x + _integers((summed,))[k], y + k * count * itemsize))

    def contract(a: int, b: int, c: int, workspace: int, numbers: int) -> None:
        given = _integers((numbers,))
        block_rows, each, most, vector_count = given[0], given[1], given[2], given[3]
        run, stride, packs_rows = given[4], given[5], given[6]
        batch_in = numbers + 56
        batch_out = _after(batch_in)
        rows = _after(batch_out)
        columns = _after(rows)
        summed = _after(columns)
        row_count, length = _integers((rows,))[1], _integers((summed,))[1]
        a_summed = workspace + length * most * vector_bytes
        b_summed = a_summed + 8 * length
        _fill(summed, 0, length, a_summed, b_summed)
        gathered_summed, gathered_rows = b_summed + 8 * length, new_table((0,))
        a_lines, b_lines = gathered_summed + 8 * length, gathered_summed + 16 * length
        gathered = b_lines + 8 * length
        a_rows, c_rows = new_table((0,)), new_table((0,))
        _fill(rows, 0, block_rows, a_rows, c_rows)
        # An offset for each term, so that together they touch a block's rows, or a vector of B.
        row = 0
        for k in range(length):
            _integers((a_lines,))[k] = _integers((a_summed,))[k] + _integers((a_rows,))[row]
            row = row + 1 if row + 1 < block_rows else 0
            lane = 0 if stride == itemsize else k % lanes
            _integers((b_lines,))[k] = _integers((b_summed,))[k - lane] + lane * stride
        for k in range(length if packs_rows else 0):
            _integers((gathered_summed,))[k] = k * block_rows * itemsize
        for row in range(block_rows):
            _integers((gathered_rows,))[row] = row * itemsize
        b_columns, c_columns, next_columns = new_table((0,)), new_table((0,)), new_table((0,))
        per_run = (run + lanes - 1) // lanes
        for matrix in range(_integers((batch_in,))[1]):
            _fill(batch_in, matrix, 2, a_rows, c_rows)
            x, y = a + _integers((a_rows,))[0], b + _integers((c_rows,))[0]
            next_x, next_y = a + _integers((a_rows,))[1], b + _integers((c_rows,))[1]
            _fill(batch_out, matrix, 1, a_rows, c_rows)
            z = c + _integers((a_rows,))[0]
            left = 0
            while left < vector_count:
                count = min(most, (vector_count - left + each - 1) // each * each)
                is_last = left + most >= vector_count
                next_b, fetched = next_y if is_last else y, 0
                _fill(columns, 0 if is_last else left + most, most, next_columns, c_columns)
                _fill(columns, left, count, b_columns, c_columns)
                for at in range(count if run % lanes else 0):
                    if min(left + at, vector_count - 1) % per_run == per_run - 1:
                        _integers((b_columns,))[at] -= (per_run * lanes - run) * stride
                        _integers((c_columns,))[at] -= (per_run * lanes - run) * itemsize
                pack(y, b_columns, count, stride, b_summed, length, each, workspace)
                top = 0
                while top < row_count:
                    slot = 8 * (top % TABLE_LENGTH)
                    if slot == 0:
                        filled = min(TABLE_LENGTH, row_count - top + block_rows)
                        _fill(rows, top, filled, a_rows, c_rows)
                    source = (x, a_rows + slot, a_summed)
                    if packs_rows:
                        gather(x, a_rows + slot, block_rows, a_summed, length, gathered)
                        source = (gathered, gathered_rows, gathered_summed)
                    next_a = x + _integers((a_rows + slot,))[block_rows]
                    if top + block_rows >= row_count:
                        next_a = next_x if is_last else x
                    at = 0
                    while at < count:
                        wanted = (next_a, a_lines)
                        if fetched < most and (at or count == each):
                            wanted = (next_b + _integers((next_columns,))[fetched], b_lines)
                            fetched += 1
                        packed = workspace + at * length * vector_bytes
                        target = (z, c_rows + slot, c_columns + 8 * at)
                        block = (*source, length, packed, *target, *wanted)
                        if each == 2:
                            by_two(block)
                        elif each == 3:
                            by_three(block)
                        else:
                            by_four(block)
                        at += each
                    top += block_rows
                left += most

    return contract


def _tiny(dtype: DType) -> Kernel:
    """Multiply a batch of tiny matrices. The commonest sizes get loops that are unrolled."""
    at, zero = vectors.pointer(dtype), dtype.type(0)

    @numba.njit(forceinline=True, **OPTIONS)  # type: ignore[untyped-decorator]
    def batch(a: int, b: int, c: int, given: Any, m: int, n: int, k: int) -> None:
        a_row, a_column, b_row, b_column = given[3], given[4], given[5], given[6]
        c_row, c_column = given[7], given[8]
        for matrix in range(given[9]):
            x, y = a + matrix * given[10], b + matrix * given[11]
            for i in range(m):
                for j in range(n):
                    total = zero
                    for p in range(k):
                        left = at((x + i * a_row + p * a_column,))[0]
                        total += left * at((y + p * b_row + j * b_column,))[0]
                    at((c + matrix * given[12] + i * c_row + j * c_column,))[0] = total

    def tiny(a: int, b: int, c: int, _workspace: int, numbers: int) -> None:
        given = _integers((numbers,))
        m, n, k = given[0], given[1], given[2]
        inputs = numbers + 104
        first, second, third = new_table((0,)), new_table((0,)), new_table((0,))
        for outer in range(_integers((inputs,))[1]):
            _fill(inputs, outer, 1, first, second)
            _fill(_after(inputs), outer, 1, third, third + 8)
            x, y = a + _integers((first,))[0], b + _integers((second,))[0]
            z = c + _integers((third,))[0]
            if m == n == k == 2:
                batch(x, y, z, given, 2, 2, 2)
            elif m == n == k == 3:
                batch(x, y, z, given, 3, 3, 3)
            elif m == n == k == 4:
                batch(x, y, z, given, 4, 4, 4)
            else:
                batch(x, y, z, given, m, n, k)

    return tiny


def _tiles(program: int, shared: int, scratch: int, most_tiles: int, _unused: int) -> None:
    """Take tiles of a loop, and call each step's kernel for them.

    A program is the counts of tiles, steps and axes, each axis's length, and then the steps. A
    step is its kernel, its integers, and four views: a slot of `shared`, an offset, and jumps.
    """
    words, addresses = _integers((program,)), _integers((shared,))
    tile_count, step_count, rank = words[0], words[1], words[2]
    found = _integers((new_table((0,)),))
    for _ in range(most_tiles):
        tile = take_ticket((shared,))
        if tile >= tile_count:
            return
        for step in range(step_count):
            first = 3 + rank + step * (2 + 4 * (2 + rank))
            for view in range(4):
                at = first + 2 + view * (2 + rank)
                found[view] = (addresses[words[at]] if words[at] else scratch) + words[at + 1]
                rest, axis = tile, rank
                while rest:
                    axis -= 1
                    found[view] += rest % words[3 + axis] * words[at + 2 + axis]
                    rest //= words[3 + axis]
            call((words[first], found[0], found[1], found[2], found[3], words[first + 1]))


def every_kernel(vector_bytes: int, *, has_float16: bool) -> Iterator[tuple[str, Kernel]]:
    """Yield each kernel with its name. Without instructions for it, float16 is left to NumPy."""
    yield "tiles", _tiles
    for dtype in native.PRODUCT_TYPES:
        for size in (size for size in native.BLOCKS if size <= vector_bytes):
            yield f"contract {dtype} x{size // dtype.itemsize}", _contract(dtype, size)
        yield f"tiny {dtype}", _tiny(dtype)
    for source, target in (*((t, t) for t in native.MOVED_AS.values()), *native.CASTS):
        if has_float16 or dtypes.FLOAT16 not in (source, target):
            yield f"copy {source} {target}", _copy(source, target)
