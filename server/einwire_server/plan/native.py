"""Steps in the terms of the CPU's compiled kernels: which they take, and with what numbers."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from einwire.tensor import dtypes
from einwire.tensor.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, INT8, INT32, UINT8

from .steps import Op, Step

# By the bytes in a vector: a contraction computes this many real rows by this many vectors at a
# time, all in registers. The fastest come first.
BLOCKS = {32: ((6, 2), (4, 3)), 64: ((6, 4), (8, 3), (8, 2))}
# It sums in one pass, over columns of B that it has packed into this much of the cache.
LONGEST_SUM = 2048
PACKED_BYTES = 256 << 10
# Offsets are worked out for this many rows, columns or planes at a time.
TABLE_LENGTH = 192
# Matrices with no longer side are multiplied by plain loops.
TINY_SIDE = 7
_ROW_REUSE = 6
PRODUCT_TYPES = (FLOAT32, FLOAT64, dtypes.COMPLEX64, dtypes.COMPLEX128)
CASTS = (
    (FLOAT16, FLOAT32),
    (BFLOAT16, FLOAT32),
    (INT8, FLOAT32),
    (UINT8, FLOAT32),
    (INT32, FLOAT64),
    (FLOAT32, FLOAT64),
    (FLOAT64, FLOAT32),
    (FLOAT32, FLOAT16),
)
# A copy that keeps its type moves integers of the same size.
MOVED_AS = {t.itemsize: t for t in map(np.dtype, ("int8", "int16", "int32", "int64"))}
# NumPy copies longer runs as fast.
_LONGEST_RUN_BYTES = 1024


def parts(dtype: dtypes.DType) -> int:
    """Count the real numbers in an element."""
    return 2 if dtype.kind == "c" else 1


def blocks(dtype: dtypes.DType, vector_bytes: int) -> tuple[tuple[int, int], ...]:
    """Return the blocks' rows and vectors. A complex row takes the registers of two real ones."""
    return tuple((rows // parts(dtype), vectors) for rows, vectors in BLOCKS[vector_bytes])


class Axis(NamedTuple):
    """A size, and a stride in elements for each of the tensors that a kernel walks along it."""

    size: int
    first: int
    second: int
    third: int = 0


class Copy(NamedTuple):
    """A copy as planes. Their columns are the target's innermost axis."""

    planes: tuple[Axis, ...]
    rows: Axis
    columns: Axis

    @property
    def width(self) -> int:
        """How many elements move at a time."""
        rows, columns = self.rows, self.columns
        if columns.second != 1 or 1 not in (columns.first, rows.first):
            return 1
        side = columns.size if columns.first == 1 else min(rows.size, columns.size)
        return 8 if side >= 8 else 4 if side >= 4 else 1

    @property
    def is_turning(self) -> bool:
        """Whether it transposes squares."""
        return self.width > 1 and self.columns.first != 1


def as_copy(step: Step) -> Copy | None:
    """Describe a step that the copying kernel does better than NumPy."""
    if step.op is not Op.COPY or not step.target.sizes:
        return None
    source, target = step.sources[0], step.target
    same = source.dtype == target.dtype and source.dtype.itemsize in MOVED_AS
    if not (same or (source.dtype, target.dtype) in CASTS):
        return None
    *planes, columns = map(Axis, target.sizes, source.strides, target.strides)
    if same and columns.first <= 1 and columns.size * source.dtype.itemsize > _LONGEST_RUN_BYTES:
        return None
    if not planes:
        return Copy((), Axis(1, 0, 0), columns)
    along = min(reversed(range(len(planes))), key=lambda axis: planes[axis].first != 1)
    rows = planes.pop(along if columns.first != 1 else -1)
    return Copy(tuple(planes), rows, columns)


class Contraction(NamedTuple):
    """C = A·B, where B is the source that has C's innermost axis, along which vectors lie."""

    # Whether B is the first source.
    swapped: bool
    # With strides in A, B and C; in A and C; in B and C; and in A and B.
    batch: tuple[Axis, ...]
    rows: tuple[Axis, ...]
    columns: tuple[Axis, ...]
    summed: tuple[Axis, ...]
    inner: Axis
    dtype: dtypes.DType
    vector_bytes: int

    @property
    def lanes(self) -> int:
        """How many elements a vector holds."""
        return self.vector_bytes // self.dtype.itemsize

    @property
    def vector_count(self) -> int:
        """How many vectors cover the columns. The last of each run overlaps the one before."""
        return count(self.columns) * -(-self.inner.size // self.lanes)

    @property
    def block(self) -> tuple[int, int]:
        """The rows and vectors of the block that wastes least at the edges."""
        return min(
            blocks(self.dtype, self.vector_bytes),
            key=lambda x: self.block_count(x) * (math.prod(x) * parts(self.dtype) + 2),
        )

    def block_count(self, block: tuple[int, int]) -> int:
        """Count the blocks of one matrix."""
        return -(-count(self.rows) // block[0]) * -(-self.vector_count // block[1])

    @property
    def packed_vectors(self) -> int:
        """How many columns of vectors are packed at a time: whole blocks."""
        each = self.block[1]
        most = min(PACKED_BYTES // (count(self.summed) * self.vector_bytes), TABLE_LENGTH)
        return max(min(most // each, -(-self.vector_count // each)), 1) * each

    @property
    def packs_rows(self) -> bool:
        """Whether a block's rows of A are scattered, and used often enough to gather first."""
        scattered = all(axis.first != 1 for axis in self.summed[-1:])
        return scattered and self.packed_vectors >= _ROW_REUSE * self.block[1]

    @property
    def workspace_bytes(self) -> int:
        """For each summed place: the packed columns, five offsets, and a block's rows."""
        return count(self.summed) * (self.packed_vectors * self.vector_bytes + 40 + 64)


def as_contraction(step: Step) -> Contraction | None:
    """Describe a CONTRACT step, if the kernel can take it."""
    a, b = step.sources
    c, kept = step.target, len(step.target.sizes)
    if not kept or not step.kind or c.strides[-1] != 1:
        return None
    most_bytes = min(c.sizes[-1] * c.dtype.itemsize, step.kind.vector_bytes)
    vector_bytes = max((size for size in BLOCKS if size <= most_bytes), default=0)
    if not vector_bytes:
        return None
    if swapped := bool(a.strides[kept - 1]):
        a, b = b, a
    summed = tuple(map(Axis, a.sizes[kept:], a.strides[kept:], b.strides[kept:]))
    if a.strides[kept - 1] or count(summed) > LONGEST_SUM:
        return None
    *axes, inner = map(Axis, c.sizes, a.strides, b.strides, c.strides)
    return Contraction(
        swapped,
        tuple(axis for axis in axes if axis.first and axis.second),
        tuple(Axis(axis.size, axis.first, axis.third) for axis in axes if not axis.second),
        tuple(Axis(x.size, x.second, x.third) for x in axes if x.second and not x.first),
        # B's innermost last, so that packing can transpose it a square at a time.
        tuple(sorted(summed, key=lambda axis: axis.second == 1 and inner.second != 1)),
        Axis(inner.size, inner.second, 1),
        c.dtype,
        vector_bytes,
    )


def is_tiny(m: int, n: int, k: int, dtype: dtypes.DType) -> bool:
    """Say whether a batch of such products goes to the kernel for tiny ones, and not to BLAS."""
    return max(m, n, k) <= TINY_SIDE and dtype in PRODUCT_TYPES


def count(axes: Sequence[Axis]) -> int:
    """Return how many places some axes span."""
    return math.prod([axis.size for axis in axes])
