"""Tensors as the planner sees them, and the merging of their modes into axes."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from einwire.tensor.descriptor import Descriptor, strides_of
from einwire.tensor.dtypes import DType

Modes: TypeAlias = tuple[int, ...]
Sizes: TypeAlias = Mapping[int, int]


class Tensor(NamedTuple):
    """A buffer, and the stride of each mode that really varies in it."""

    buffer: int
    dtype: DType
    strides: Mapping[int, int]
    # For integers, a bound on the absolute values.
    magnitude: int = 0
    offset: int = 0

    @property
    def order(self) -> Modes:
        """The modes, outermost first."""
        return tuple(sorted(self.strides, key=self.strides.__getitem__, reverse=True))

    def real_part(self) -> "Tensor":
        """Return the real parts of a complex tensor, where they lie."""
        strides = {mode: 2 * stride for mode, stride in self.strides.items()}
        return Tensor(self.buffer, np.finfo(self.dtype).dtype, strides, 0, 2 * self.offset)

    def overlaps_itself(self, sizes: Sizes) -> bool:
        """Say whether two of its elements may be the same memory."""
        reach = 1
        for mode in reversed(self.order):
            if self.strides[mode] < reach:
                return True
            reach = self.strides[mode] * sizes[mode]
        return False

    def byte_count(self, sizes: Sizes) -> int:
        """Return the bytes that its elements take."""
        return volume(self.strides, sizes) * self.dtype.itemsize


def varying_strides(modes: Sequence[int], operand: Descriptor) -> dict[int, int]:
    """Return the stride of each mode that really varies. One that repeats is a diagonal."""
    strides: dict[int, int] = {}
    for mode, size, stride in zip(modes, operand.sizes, strides_of(operand), strict=True):
        if size > 1 and stride:
            strides[mode] = strides.get(mode, 0) + stride
    return strides


def equal_pieces(cuts: Iterable[tuple[int, int]]) -> Iterator[tuple[tuple[int, ...], ...]]:
    """Cut each size at an extent. Yield the whole pieces, then each combination of ragged edges.

    Each comes as the first piece's place along each cut, the counts of pieces, and their lengths.
    """
    options = []
    for size, extent in cuts:
        whole, rest = divmod(size, extent)
        options.append([(0, whole, extent), *([(whole, 1, rest)] if rest else [])])
    for choice in itertools.product(*options):
        yield tuple(zip(*choice, strict=True)) or ((), (), ())


def volume(modes: Iterable[int], sizes: Sizes) -> int:
    """Return the number of elements that these modes span."""
    return math.prod(map(sizes.__getitem__, modes))


def dense(order: Sequence[int], sizes: Sizes) -> dict[int, int]:
    """Return the strides that lay these modes out without gaps, the first outermost."""
    strides, stride = {}, 1
    for mode in reversed(order):
        strides[mode] = stride
        stride *= sizes[mode]
    return strides


def by_stride(modes: Iterable[int], tensors: Sequence[Tensor]) -> Modes:
    """Sort modes outermost first, as they lie in the first tensor that has them."""
    return tuple(
        sorted(modes, key=lambda mode: [t.strides.get(mode, 0) for t in tensors], reverse=True)
    )


def coalesce(order: Iterable[int], tensors: Sequence[Tensor], sizes: Sizes) -> list[Modes]:
    """Split ordered modes into runs that each act as one axis in every tensor.

    Neighbours merge when each tensor has neither, or has both as one dense block.
    """
    runs: list[Modes] = []
    for mode in order:
        size = sizes[mode]
        if size == 1:
            continue
        if runs and all(
            t.strides.get(runs[-1][-1], 0) == t.strides.get(mode, 0) * size for t in tensors
        ):
            runs[-1] += (mode,)
        else:
            runs.append((mode,))
    return runs


def axis(tensor: Tensor, run: Modes, sizes: Sizes) -> tuple[int, int]:
    """Return the size and stride of the axis that a run of modes makes."""
    size, stride = 1, 0
    for mode in run:
        if sizes[mode] != 1:
            size *= sizes[mode]
            stride = tensor.strides.get(mode, 0)
    return size, stride


class Axis(NamedTuple):
    """A size, and a stride in elements for each of the tensors that a kernel walks along it."""

    size: int
    first: int
    second: int
    third: int = 0


def count(axes: Sequence[Axis]) -> int:
    """Return how many places some axes span."""
    return math.prod([axis.size for axis in axes])
