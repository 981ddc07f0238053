"""Steps as calls of the kernels. The layout of each one's integers is that of `kernels`."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ....plan.kernels import native
from ....plan.layout import Axis, count
from ....plan.steps import Step

# Starting a kernel takes as long as NumPy does over this many elements.
_FEWEST_ELEMENTS = 256


class KernelCall(NamedTuple):
    """A kernel's name, its integers, and whether it takes the sources in reverse."""

    name: str
    numbers: Sequence[int] = ()
    swapped: bool = False


def call_of(step: Step) -> KernelCall:
    """Return the call that carries out a step. It has no name if that is left to NumPy."""
    kernel, dtype = step.kernel, step.target.dtype
    if isinstance(kernel, native.PackingKernel) and (call := kernel.describe(step)):
        name = f"contract {dtype} x{call.lanes}"
        return KernelCall(name, _contraction(call, dtype.itemsize), call.swapped)
    if isinstance(kernel, native.TinyKernel) and step.target.sizes[:-2]:
        return KernelCall(f"tiny {dtype}", _tiny(step))
    is_long = math.prod(step.target.sizes) >= _FEWEST_ELEMENTS
    if isinstance(kernel, native.CopyKernel) and is_long and (copy := native.as_copy(step)):
        source = step.sources[0].dtype
        if source == dtype:
            source = dtype = native.MOVED_AS[dtype.itemsize]
        return KernelCall(f"copy {source} {dtype}", _copy(copy, source.itemsize, dtype.itemsize))
    return KernelCall("")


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
