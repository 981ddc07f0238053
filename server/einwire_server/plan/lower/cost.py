"""The cost model: how long steps take, from an engine's rates."""

import math
from collections.abc import Mapping, Sequence

from einwire.tensor import dtypes
from einwire.tensor.dtypes import DType

from .. import native, permute
from ..engine import Engine, GemmType, Rates
from ..layout import Sizes, Tensor
from ..steps import SCRATCH, Loop, Op, Step, View

# BLAS computes blocks of about this side, whole even at a matrix's edge.
_GEMM_BLOCK = 4
# Threads do not finish together: the last is about this much of a tile behind.
_STRAGGLING = 0.1
# The allocator reuses smaller buffers, and gets larger ones from the system.
_FRESH_BYTES = 32 << 20
# A library that takes whole contractions takes as long to start as this many plain steps.
_CONTRACT_CALLS = 2
# The compiled kernels take as long to start as this many plain steps; to finish a block of a
# contraction as this many more terms; and for a tiny product's term as this many of BLAS's flops.
_NATIVE_CALLS = 2
_BLOCK_OVERHEAD = 5
_TINY_FLOPS = 25
# The transposing kernel prefetches, which leaves it this share of the cost of a jump in memory.
_PREFETCHED_JUMP = 0.25
# A block of a contraction finds this many of its scattered lines of A again in the cache.
_CACHED_LINES = 64
# The shape of typical first- and second-level caches.
_LINE_BYTES = 64
_WAYS = 8
_WAY_BYTES = (4 << 10, 64 << 10)


def stage_time(
    loops: Sequence[Loop], buffer_bytes: Mapping[int, int], engine: Engine
) -> tuple[float, int]:
    """Return the seconds that these loops take, and the number of threads to give them."""
    total = serial = 0.0
    for loop in loops:
        for step in loop.steps:
            seconds = loop.tiles * step_seconds(step, buffer_bytes, engine)
            total += seconds
            if step.op is Op.GEMM and math.prod(step.target.sizes) <= engine.serial_gemm_elements:
                serial += seconds
    tiles = sum(loop.tiles for loop in loops)
    threads = min(engine.threads, tiles)
    turns = math.ceil(tiles / threads) + _STRAGGLING
    shared = max(total * turns / tiles, serial) + engine.rates.fan_out_s
    return (shared, threads) if shared < total else (total, 1)


def gemm_seconds(m: int, n: int, k: int, kind: GemmType, engine: Engine) -> float:
    """Return the time of one matrix product whose operands are in cache."""
    rates = engine.rates
    if engine.has_native and native.is_tiny(m, n, k, kind.inputs):
        return m * n * (k + 1) * native.parts(kind.inputs) * _TINY_FLOPS / kind.flops_per_s
    if m == 1 or n == 1:
        return rates.matrix_s + m * n * k * kind.inputs.itemsize * rates.gemv_s
    padded = math.prod(-(-size // _GEMM_BLOCK) * _GEMM_BLOCK for size in (m, n))
    return (
        rates.matrix_s
        + flops(padded * k, kind.inputs) / kind.flops_per_s
        + (m + n) * k * kind.inputs.itemsize * rates.pack_s
        + m * n * kind.output.itemsize * rates.store_s
    )


def flops(multiply_adds: int, dtype: DType) -> int:
    """Count 2 for each real multiply-add; a complex one is four of those."""
    return multiply_adds * (8 if dtype.kind == "c" else 2)


def fetched_bytes(tensor: Tensor, sizes: Sizes) -> int:
    """Return what reading a tensor brings into cache: whole lines, even of a diagonal."""
    step = min(filter(None, tensor.strides.values()), default=1)
    return tensor.byte_count(sizes) * min(step, _LINE_BYTES // tensor.dtype.itemsize)


def step_seconds(step: Step, buffer_bytes: Mapping[int, int], engine: Engine) -> float:
    """Return the time of one tile of a step, on one thread."""
    rates = engine.rates
    views = (*step.sources, step.target)
    if 0 in step.target.sizes:
        return rates.call_s
    copy = native.as_copy(step) if engine.has_native else None
    jump_s = rates.jump_s * (_PREFETCHED_JUMP if copy and copy.is_turning else 1)
    seconds = sum(
        _memory_seconds(view, step.op, rates.memory_s, jump_s)
        * (rates.write_factor if view is step.target else 1)
        for view in views
        if view.buffer != SCRATCH and buffer_bytes[view.buffer] > engine.tile_bytes
    )
    target = step.target
    if target.buffer != SCRATCH and buffer_bytes[target.buffer] >= _FRESH_BYTES:
        seconds += math.prod(target.sizes) * target.dtype.itemsize * rates.fresh_s
    if step.kind and step.kind.is_native:
        return _native_seconds(step, step.kind, seconds, rates)
    if copy:
        return seconds + _NATIVE_CALLS * rates.call_s + _copy_seconds(copy, step, rates)
    if engine.has_permute and (tiled := permute.as_permute(step)):
        moved_bytes = 2 * tiled.tile_count * tiled.side**2 * target.dtype.itemsize
        return seconds + rates.call_s + moved_bytes * rates.vector_s
    if step.kind and step.op is Op.CONTRACT:
        work = flops(math.prod(step.sources[0].sizes), step.kind.inputs)
        return seconds + _CONTRACT_CALLS * rates.call_s + work / step.kind.flops_per_s
    if step.kind is None:
        start = rates.reduce_call_s if step.op is Op.REDUCE else rates.call_s
        return seconds + start + _loop_seconds(step, rates)
    *batch, m, n = step.target.sizes
    a, matrices = step.sources[0], math.prod(batch)
    calls = 1 if engine.nested_batches else matrices // max(batch, default=1)
    each = gemm_seconds(m, n, a.sizes[-1], step.kind, engine)
    if m == 1 or n == 1:
        # BLAS gathers a strided vector before it uses it.
        for view in views:
            length, stride = max(zip(view.sizes[-2:], view.strides[-2:], strict=True))
            if 1 in view.sizes[-2:] and stride > 1:
                each += length * (rates.strided_s + rates.thrash_s)
    return seconds + calls * rates.call_s + matrices * each


def _native_seconds(step: Step, kind: GemmType, memory_s: float, rates: Rates) -> float:
    """Return the time of the CPU's own contraction, whose arithmetic hides some of `memory_s`."""
    call = native.as_contraction(step)
    assert call is not None
    length, (rows, vectors) = native.count(call.summed), call.block
    # A vector that is narrower than the widest takes as long.
    lanes = kind.vector_bytes // kind.inputs.itemsize
    terms = rows * vectors * lanes * (length + _BLOCK_OVERHEAD)
    each = flops(terms, kind.inputs) / kind.flops_per_s
    innermost = call.summed[-1] if call.summed else call.inner
    if call.inner.first == 1:
        pack_s = call.vector_bytes * rates.vector_s
    elif innermost.second == 1 and innermost.size >= call.lanes:
        pack_s = 3 * call.vector_bytes * rates.vector_s
    else:
        pack_s = 2 * call.lanes * rates.strided_s
    # Each packing of columns is followed by a pass over all of A, which is slow unless along k.
    passes = -(-call.vector_count // call.packed_vectors)
    a_elements = native.count(call.rows) * length
    along_k = innermost.first == 1 and innermost.size >= call.lanes
    a_s = kind.inputs.itemsize * rates.memory_s / 4 if along_k else rates.strided_s
    a_s *= passes if along_k or call.packs_rows or length > _CACHED_LINES else 0
    matrix_s = call.block_count(call.block) * each + call.vector_count * length * pack_s
    work_s = native.count(call.batch) * (rates.matrix_s + matrix_s + a_elements * a_s)
    return _NATIVE_CALLS * rates.call_s + max(work_s, memory_s) + min(work_s, memory_s) / 4


def _copy_seconds(copy: native.Copy, step: Step, rates: Rates) -> float:
    """Return the time of a compiled copy whose data is in cache."""
    elements = math.prod(step.target.sizes)
    moves = elements / copy.columns.size * -(-copy.columns.size // copy.width)
    starts = native.count(copy.planes) * (1 + copy.rows.size / (8 if copy.is_turning else 4))
    moved_bytes = elements * (step.sources[0].dtype.itemsize + step.target.dtype.itemsize)
    move_s = rates.strided_s * (3 if copy.is_turning else 1.5)
    return starts * rates.row_s + max(moves * move_s, moved_bytes * rates.vector_s)


def _memory_seconds(view: View, op: Op, memory_s: float, jump_s: float) -> float:
    """Return the time to move a view to or from memory, with what its gaps cost."""
    axes = [(stride, size) for stride, size in zip(view.strides, view.sizes, strict=True) if stride]
    itemsize = view.dtype.itemsize
    count = math.prod(size for _, size in axes)
    # At each gap, part of a cache line is fetched for nothing.
    piece, gap = _contiguous(sorted(axes))
    seconds = count * (itemsize + min(gap * itemsize, _LINE_BYTES) / piece) * memory_s
    # Prefetching follows only what the step touches in sequence.
    in_one_line = min(piece, _LINE_BYTES / itemsize)
    axes.reverse()
    if op is Op.GEMM:
        axes[:2] = sorted(axes[:2])
    piece, gap = _contiguous(axes if op is Op.GEMM or op is Op.COPY else sorted(axes))
    if gap * itemsize >= _LINE_BYTES:
        seconds += count / max(piece, in_one_line) * jump_s
    return seconds


def _contiguous(axes: Sequence[tuple[int, int]]) -> tuple[int, int]:
    """Return how many elements the first axes cover without a gap, and that gap's length."""
    piece = 1
    for stride, size in axes:
        if stride > piece:
            return piece, stride - piece
        piece *= size
    return piece, 0


def _loop_seconds(step: Step, rates: Rates) -> float:
    """Return the time of an element-wise loop or a reduction whose data is in cache."""
    sizes = (step.sources[0] if step.sources else step.target).sizes
    if not sizes:
        return 0.0
    views = (*step.sources, step.target)
    strides = [view.strides + (0,) * (len(sizes) - len(view.strides)) for view in views]
    count = math.prod(sizes)
    inner = len(sizes) - 1 if step.op is Op.COPY else _innermost(strides)
    if moves_runs(step):
        starts = count // (sizes[-1] * sizes[-2]) * (rates.row_s + sizes[-2] * rates.run_s)
    else:
        row_s = rates.row_s if step.op is Op.COPY else rates.arithmetic_row_s
        starts = count // sizes[inner] * row_s
    each_s = rates.vector_s * sum(
        view.dtype.itemsize for view, its in zip(views, strides, strict=True) if its[inner]
    )
    if any(its[inner] > 1 for its in strides):
        each_s += rates.strided_s
        for view, its in zip(views, strides, strict=True):
            each_s += _cache_levels_missed(sizes, its, inner, view.dtype.itemsize) * rates.thrash_s
    if step.op is Op.COPY and views[0].dtype != step.target.dtype:
        each_s += conversion_seconds(views[0].dtype, step.target.dtype, rates)
    return starts + count * each_s


def conversion_seconds(source: DType, target: DType, rates: Rates) -> float:
    """Return what converting an element costs beyond copying it."""
    types = (source, target)
    if dtypes.is_narrow(source):
        return rates.widen_s
    if dtypes.is_narrow(target):
        return rates.narrow_s
    if dtypes.FLOAT16 in types:
        return rates.float16_s
    return rates.bfloat16_s if dtypes.BFLOAT16 in types else 0.0


def _cache_levels_missed(
    sizes: Sequence[int], strides: Sequence[int], inner: int, itemsize: int
) -> int:
    """Count the caches that lose a line before a strided loop comes back for its next element."""
    if strides[inner] * itemsize < _LINE_BYTES:
        return 0
    lines, common = sizes[inner], strides[inner]
    for size, stride in reversed([*zip(sizes, strides, strict=True)][:inner]):
        if 0 < stride * itemsize < _LINE_BYTES:
            break
        if stride:
            lines, common = lines * size, math.gcd(common, stride)
    # Lines whose distances share a large power of two compete for a few of a cache's sets.
    return sum(
        lines > _WAYS * way_bytes // max(math.gcd(common * itemsize, way_bytes), _LINE_BYTES)
        for way_bytes in _WAY_BYTES
    )


def moves_runs(step: Step) -> bool:
    """Say whether a step is a copy of contiguous runs, which can each move as one item."""
    if step.op is not Op.COPY or len(step.target.sizes) < 2:
        return False
    source, target = step.sources[0], step.target
    return (
        source.dtype == target.dtype
        and source.strides[-1] == target.strides[-1] == 1
        and target.sizes[-1] <= 256
    )


def _innermost(strides: Sequence[Sequence[int]]) -> int:
    """Return the axis that NumPy runs innermost: it moves one inward while all tensors agree."""
    order: list[int] = []
    for axis in reversed(range(len(strides[0]))):
        place = len(order)
        for at in reversed(range(len(order))):
            votes = [its[axis] < its[order[at]] for its in strides if its[axis] and its[order[at]]]
            if not all(votes):
                break
            if votes:
                place = at
        order.insert(place, axis)
    return order[0]
