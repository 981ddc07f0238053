"""GEMM steps in the terms of BLAS: column-major matrices with leading dimensions."""

import itertools
import operator
from collections.abc import Iterator
from typing import NamedTuple

from .steps import Step, View

INT32_MAX = (1 << 31) - 1


class Matrix(NamedTuple):
    """How a matrix lies: as BLAS expects, or as the transpose of that."""

    transposed: bool
    leading: int


def as_matrix(rows: int, row_stride: int, columns: int, column_stride: int) -> Matrix | None:
    """Describe a matrix to BLAS, if it can take it as it lies. A size-1 axis has any stride."""
    for transposed, inner, inner_stride, outer, outer_stride in (
        (False, rows, row_stride, columns, column_stride),
        (True, columns, column_stride, rows, row_stride),
    ):
        leading = outer_stride if outer > 1 else inner
        if (inner == 1 or inner_stride == 1) and inner <= leading <= INT32_MAX:
            return Matrix(transposed, leading)
    return None


def matrix_of(view: View, *, transpose: bool = False) -> Matrix | None:
    """Describe the last two axes of a view, or their transpose."""
    row, column = (-1, -2) if transpose else (-2, -1)
    return as_matrix(view.sizes[row], view.strides[row], view.sizes[column], view.strides[column])


class Operand(NamedTuple):
    """One of A, B and C in a strided batched call."""

    # Which of the step's views it is: the sources are 0 and 1, and the target is 2.
    view: int
    transposed: bool
    leading: int
    batch_stride: int


class BatchedGemm(NamedTuple):
    """The arguments of `gemmStridedBatched` that carry out a GEMM step."""

    m: int
    n: int
    k: int
    batch_count: int
    a: Operand
    b: Operand
    c: Operand
    # The other batch axes, which take a call for each index: their sizes, and strides by view.
    outer_sizes: tuple[int, ...]
    outer_strides: tuple[tuple[int, ...], ...]

    def offsets(self) -> Iterator[tuple[int, ...]]:
        """Yield, for each call, how many elements into each view it starts."""
        for index in itertools.product(*map(range, self.outer_sizes)):
            yield tuple(sum(map(operator.mul, index, strides)) for strides in self.outer_strides)


def batched_gemm(step: Step) -> BatchedGemm:
    """Translate a GEMM step. Its longest batch axis goes into the call."""
    views = (*step.sources, step.target)
    *batch, m, n = step.target.sizes
    # BLAS cannot transpose C, so a row-major product is computed as C' = B' A'.
    natural = matrix_of(step.target)
    swap = natural is None or natural.transposed
    longest = max(range(len(batch)), key=batch.__getitem__, default=None)
    outer = [axis for axis in range(len(batch)) if axis != longest]

    def operand(index: int) -> Operand:
        matrix = matrix_of(views[index], transpose=swap)
        assert matrix is not None
        return Operand(index, *matrix, 0 if longest is None else views[index].strides[longest])

    return BatchedGemm(
        m=n if swap else m,
        n=m if swap else n,
        k=views[0].sizes[-1],
        batch_count=1 if longest is None else batch[longest],
        a=operand(1 if swap else 0),
        b=operand(0 if swap else 1),
        c=operand(2),
        outer_sizes=tuple(batch[axis] for axis in outer),
        outer_strides=tuple(tuple(view.strides[axis] for axis in outer) for view in views),
    )


def is_runnable(step: Step) -> bool:
    """Say whether the library can take a GEMM step's matrices as they lie."""
    views = (*step.sources, step.target)
    if not all(map(matrix_of, views)):
        return False
    if step.kind is None or step.kind.alignment == 1:
        return True
    call = batched_gemm(step)
    numbers = [call.m, call.k, call.a.leading, call.b.leading, call.c.leading]
    for view in views:
        numbers += (view.offset, *view.jumps, *view.strides[:-2])
    aligned = all(number % step.kind.alignment == 0 for number in numbers)
    return aligned and call.a.transposed and not call.b.transposed
