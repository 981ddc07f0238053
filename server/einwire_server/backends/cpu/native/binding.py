"""Steps as calls of the kernels. The layout of each one's integers is that of `kernels`."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from einwire.tensor.dtypes import Array

from ....plan.kernels import native
from ....plan.layout import Axis, count
from ....plan.steps import Step

# Starting a kernel takes as long as NumPy does over this many elements.
_FEWEST_ELEMENTS = 256


@functools.lru_cache(1024)
def call_of(step: Step) -> tuple[str, Array, bool] | None:
    """Return a step's kernel, its integers and whether its sources swap; None if it has none."""
    name, numbers, swapped = _describe(step)
    return (name, np.array(numbers, np.int64), swapped) if name else None


def _describe(step: Step) -> tuple[str, Sequence[int], bool]:
    kernel, dtype = step.kernel, step.target.dtype
    if isinstance(kernel, native.PackingKernel) and (call := kernel.describe(step)):
        return f"contract {dtype} x{call.lanes}", _contraction(call, dtype.itemsize), call.swapped
    if isinstance(kernel, native.TinyKernel) and step.target.sizes[:-2]:
        return f"tiny {dtype}", _tiny(step), False
    is_long = math.prod(step.target.sizes) >= _FEWEST_ELEMENTS
    if isinstance(kernel, native.CopyKernel) and is_long and (copy := native.as_copy(step)):
        source = step.sources[0].dtype
        if source == dtype:
            source = dtype = native.MOVED_AS[dtype.itemsize]
        return f"copy {source} {dtype}", _copy(copy, source.itemsize, dtype.itemsize), False
    return "", (), False


def _axes(axes: Iterable[Axis], first_bytes: int, second_bytes: int) -> list[int]:
    return [n for x in axes for n in (x.size, x.first * first_bytes, x.second * second_bytes)]


def _group(axes: Sequence[Axis], first_bytes: int, second_bytes: int) -> list[int]:
    axes = axes or [Axis(1, 0, 0)]
    return [len(axes), count(axes), *_axes(axes, first_bytes, second_bytes)]


def _batch(axes: Sequence[Axis], itemsize: int) -> list[int]:
    """Return axes of three tensors as two groups."""
    outputs = [Axis(axis.size, axis.third, 0) for axis in axes]
    return [*_group(axes, itemsize, itemsize), *_group(outputs, itemsize, 0)]


def _copy(copy: native.Copy, source_bytes: int, target_bytes: int) -> list[int]:
    return [
        copy.width,
        copy.is_turning,
        *_axes((copy.rows, copy.columns), source_bytes, target_bytes),
        *_group(copy.planes, source_bytes, target_bytes),
    ]


def _contraction(call: native.Contraction, itemsize: int) -> list[int]:
    inner, lanes = call.inner, call.lanes
    vectors = Axis(-(-inner.size // lanes), lanes * inner.first, lanes)
    groups = (call.rows, (*call.columns, vectors), call.summed)
    return [
        *call.block,
        call.packed_vectors,
        call.vector_count,
        inner.size,
        inner.first * itemsize,
        call.packs_rows,
        *_batch(call.batch, itemsize),
        *(number for group in groups for number in _group(group, itemsize, itemsize)),
    ]


def _tiny(step: Step) -> list[int]:
    a, b, c = *step.sources, step.target
    itemsize = c.dtype.itemsize
    batch = list(map(Axis, c.sizes[:-2], a.strides, b.strides, c.strides))
    longest = batch.pop(max(reversed(range(len(batch))), key=lambda axis: batch[axis].size))
    return [
        *c.sizes[-2:],
        a.sizes[-1],
        *(stride * itemsize for view in (a, b, c) for stride in view.strides[-2:]),
        longest.size,
        *(stride * itemsize for stride in longest[1:]),
        *_batch(batch, itemsize),
    ]


def bound(
    kernel: Callable[..., None], numbers: Array, arrays: Sequence[Array], workspace: int, rank: int
) -> Callable[[Sequence[int]], None]:
    """Return a call for the tile at a position. The arrays have the loop's `rank` axes in front."""
    views = [(x.ctypes.data, x.strides[:rank]) for x in (arrays[0], arrays[-2], arrays[-1])]

    def call(position: Sequence[int]) -> None:
        a, b, c = [start + sum(map(int.__mul__, position, jumps)) for start, jumps in views]
        kernel(a, b, c, workspace, numbers.ctypes.data)

    return call
