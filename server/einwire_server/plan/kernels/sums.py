"""The CPU's kernel for long sums of floats, which drift if added one term after another."""

import math
from collections.abc import Sequence

from einwire.tensor import dtypes

from ..steps import Op, Step
from .loops import LoopKernel

# The most terms in a block: of the first pass, which takes nearly all the time, and of later ones.
FIRST_TERMS, LATER_TERMS = 32, 8
# NumPy spreads contiguous real terms over this many bytes of totals, so their blocks are longer.
_TOTALS_BYTES = 32
# So few rows are added in turn, as NumPy adds them, if they are so large that blocks cost time.
_FEW_ROWS, _LARGE_BYTES = 256, 1 << 20


def blocks_of(
    sizes: Sequence[int], kept: int, is_contiguous: bool, dtype: dtypes.DType, terms: int
) -> tuple[int, int]:
    """Return the axis that blocks cut, and their length along it. They span all later axes.

    The axis is one of the first `kept` if the whole sum is one block.
    """
    axis, length = len(sizes) - 1, terms
    if is_contiguous and dtype.kind == "f":
        # Each contiguous row is added up apart, so one that fits a block counts as one term.
        row_length = terms * _TOTALS_BYTES // dtype.itemsize
        axis, length = (axis, row_length) if sizes[-1] > row_length else (axis - 1, terms)
    while axis >= kept and sizes[axis] <= length:
        axis, length = axis - 1, length // sizes[axis]
    return axis, length


class SumKernel(LoopKernel):
    """Sums of one source, in blocks."""

    def accepts(self, step: Step) -> bool:
        is_sum = step.op is Op.REDUCE and len(step.sources) == 1 and not step.function
        if not is_sum or dtypes.is_exact(step.target.dtype):
            return False
        source, kept = step.sources[0], len(step.target.sizes)
        adds_rows = 1 in source.strides[:kept] and math.prod(source.sizes[kept:]) <= _FEW_ROWS
        return not (adds_rows and source.byte_count > _LARGE_BYTES)

    def temporary_bytes(self, step: Step) -> int:
        """Count the blocks' sums, and as much again for ragged ends or later passes."""
        source, kept = step.sources[0], len(step.target.sizes)
        is_contiguous = source.strides[-1] == 1
        axis, length = blocks_of(source.sizes, kept, is_contiguous, source.dtype, FIRST_TERMS)
        sums = math.prod(source.sizes[: axis + 1]) // length if axis >= kept else 0
        return super().temporary_bytes(step) + 2 * sums * source.dtype.itemsize
