"""The cost model: how long steps take, from an engine's rates."""

import math
from collections.abc import Mapping, Sequence

from einwire.tensor import dtypes
from einwire.tensor.dtypes import DType

from .engine import Engine
from .steps import SCRATCH, Loop, Op, Step, View

# BLAS computes blocks of about this side, whole even at a matrix's edge.
_GEMM_BLOCK = 4
# Lines this far apart, or a multiple of it, compete for a few sets of the cache.
ALIASING_BYTES = 512
_CACHED_LINES = 512


def stage_time(
    loops: Sequence[Loop], buffer_bytes: Mapping[int, int], engine: Engine
) -> tuple[float, int]:
    """Return the seconds that these loops take, and the number of threads to give them."""
    total = serial = 0.0
    for loop in loops:
        for step in loop.steps:
            seconds = loop.tiles * _step_seconds(step, buffer_bytes, engine)
            total += seconds
            if step.op is Op.GEMM and math.prod(step.target.sizes) <= engine.serial_gemm_elements:
                serial += seconds
    tiles = sum(loop.tiles for loop in loops)
    threads = min(engine.threads, tiles)
    shared = max(total * math.ceil(tiles / threads) / tiles, serial) + engine.rates.fan_out_s
    return (shared, threads) if shared < total else (total, 1)


def gemm_seconds(m: int, n: int, k: int, inputs: DType, output: DType, engine: Engine) -> float:
    """Return the time of one matrix product whose operands are in cache."""
    rates = engine.rates
    if m == 1 or n == 1:
        return rates.matrix_s + m * n * k * inputs.itemsize * 2 * rates.vector_s
    speed = next(
        t.flops_per_s for t in engine.gemm_types if (t.inputs, t.output) == (inputs, output)
    )
    padded = math.prod(-(-size // _GEMM_BLOCK) * _GEMM_BLOCK for size in (m, n))
    return (
        rates.matrix_s
        + flops(padded * k, inputs) / speed
        + (m + n) * k * inputs.itemsize * rates.pack_s
        + m * n * output.itemsize * rates.store_s
    )


def flops(multiply_adds: int, dtype: DType) -> int:
    """Count 2 for each real multiply-add; a complex one is four of those."""
    return multiply_adds * (8 if dtype.kind == "c" else 2)


def _step_seconds(step: Step, buffer_bytes: Mapping[int, int], engine: Engine) -> float:
    rates = engine.rates
    traffic = sum(
        _traffic_bytes(view, rates.jump_bytes)
        for view in (*step.sources, step.target)
        if view.buffer != SCRATCH and buffer_bytes[view.buffer] > engine.tile_bytes
    )
    if step.op is not Op.GEMM:
        start = rates.reduce_call_s if step.op is Op.REDUCE else rates.call_s
        return start + _loop_seconds(step, engine) + traffic * rates.memory_s
    *batch, m, n = step.target.sizes
    a, matrices = step.sources[0], math.prod(batch)
    calls = 1 if engine.nested_batches else matrices // max(batch, default=1)
    each = gemm_seconds(m, n, a.sizes[-1], a.dtype, step.target.dtype, engine)
    return calls * rates.call_s + matrices * each + traffic * rates.memory_s


def _traffic_bytes(view: View, jump_bytes: int) -> float:
    """Count the bytes that a view moves, and what is lost between its contiguous pieces."""
    axes = sorted((s, size) for s, size in zip(view.strides, view.sizes, strict=True) if s)
    count = math.prod(size for _, size in axes)
    piece, gap = 1, 0
    for stride, size in axes:
        if stride > piece:
            gap = stride - piece
            break
        piece *= size
    itemsize = view.dtype.itemsize
    return count * (itemsize + min(gap * itemsize, jump_bytes) / piece)


def _loop_seconds(step: Step, engine: Engine) -> float:
    """Return the time of an element-wise loop or a reduction whose data is in cache."""
    rates, target = engine.rates, step.target
    sizes = (step.sources[0] if step.sources else target).sizes
    if not sizes or 0 in sizes:
        return 0.0
    views = (*step.sources, target)
    strides = [view.strides + (0,) * (len(sizes) - len(view.strides)) for view in views]
    count = math.prod(sizes)
    inner = len(sizes) - 1 if step.op is Op.COPY else _innermost(strides)
    contiguous = all(each[inner] <= 1 for each in strides)
    if moves_runs(step):
        rows = count // (sizes[-1] * sizes[-2])
        starts = rows * (rates.row_s + sizes[-2] * rates.run_s)
    else:
        starts = count // sizes[inner] * rates.row_s
    each_s = rates.vector_s * sum(view.dtype.itemsize for view in views)
    if not contiguous:
        each_s += rates.strided_s
        for view, steps in zip(views, strides, strict=True):
            step_bytes = steps[inner] * view.dtype.itemsize
            lines = _CACHED_LINES * 64 // max(math.gcd(step_bytes, 4096), 64)
            if step_bytes >= 64 and sizes[inner] > lines:
                each_s += rates.thrash_s
    types = {view.dtype for view in views}
    if len(types) > 1 and dtypes.FLOAT16 in types:
        each_s += rates.float16_s
    return starts + count * each_s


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
    """Return the axis that a loop runs innermost: the last, unless all tensors agree on another."""
    inner = len(strides[0]) - 1
    for axis in range(inner - 1, -1, -1):
        votes = [each[axis] < each[inner] for each in strides if each[axis] and each[inner]]
        if votes and all(votes):
            inner = axis
    return inner
