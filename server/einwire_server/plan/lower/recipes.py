"""The ways in which one operation could be done, for the cost model to choose among."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from einwire.tensor.dtypes import DType

from .. import native
from ..blas import as_matrix
from ..engine import GemmType
from ..layout import Modes, Sizes, Tensor, axis, by_stride, coalesce, volume
from ..steps import Op

# The CPU's kernel takes a long sum in parts, if the sources are this much larger than those.
_SOURCES_OVER_PARTS = 16


class Recipe(NamedTuple):
    """A kernel, and which of its tensors pass through a copy on the way in or out."""

    op: Op
    input_dtype: DType
    output_dtype: DType
    # For each source: None to use it as it lies, or the order of modes to copy it into.
    staged_sources: tuple[Modes | None, ...]
    # The order in which the kernel likes to write. It includes the summed modes that a GEMM loops
    # over, which a later stage adds up.
    output_order: Modes
    # Whether the kernel writes in that order to a copy, rather than to the target.
    staged_target: bool
    # A GEMM's three axes. It loops over all other modes.
    m: Modes = ()
    n: Modes = ()
    k: Modes = ()
    # Whether to cut tiles down to the cache's size even where that shortens the kernel's axes.
    tight: bool = False
    kind: GemmType | None = None
    alpha: complex = 1
    beta: complex = 0
    function: str = ""
    # The type in which the kernel takes each source, if they are not all `input_dtype`.
    source_dtypes: tuple[DType, ...] = ()

    def dtype_for(self, source: int) -> DType:
        """Return the type in which the kernel takes a source."""
        return self.source_dtypes[source] if self.source_dtypes else self.input_dtype


class Goal(NamedTuple):
    """The tensor that an operation must produce."""

    modes: Modes
    dtype: DType
    # Whether `modes` is the order in memory, or the recipe may choose that.
    fixed: bool
    magnitude: int = 0


def copies(source: Tensor, target: Tensor) -> Iterator[Recipe]:
    """Yield ways to copy: directly, and for a transposition through a tile that stays in cache."""
    direct = Recipe(Op.COPY, source.dtype, target.dtype, (None,), target.order, False)
    yield direct
    if source.strides and source.order[-1] != target.order[-1]:
        yield direct._replace(staged_sources=(source.order,))


def loops(
    sources: Sequence[Tensor], goal: Goal, types: Sequence[DType], sizes: Sizes
) -> Iterator[Recipe]:
    """Yield ways to run an element-wise loop that takes the first `types` and gives the last."""
    *inputs, output = types
    largest_first = sorted(sources, key=lambda source: -volume(source.strides, sizes))
    summing = any(mode not in goal.modes for source in sources for mode in source.strides)
    order = goal.modes if goal.fixed else _merged_order(goal.modes, largest_first)
    direct = Recipe(
        op=Op.REDUCE if summing else Op.MULTIPLY,
        input_dtype=max(inputs, key=lambda dtype: dtype.itemsize),
        output_dtype=output,
        staged_sources=tuple(
            None if s.dtype == t else s.order for s, t in zip(sources, inputs, strict=True)
        ),
        output_order=order,
        staged_target=goal.dtype != output,
        source_dtypes=tuple(inputs),
    )
    yield direct

    # Short innermost axes starve the loop. Copying tiles so that a long one is last feeds it.
    runs = coalesce(order, sources, sizes)
    # Of equally long ones, that which is cheapest to read along.
    by_reach = sorted(runs, key=lambda run: sum(s.strides.get(run[-1], 0) for s in sources))
    longest = max(by_reach, key=lambda run: volume(run, sizes), default=None)
    if longest is None:
        return

    def longest_last(modes: Modes) -> Modes:
        return (*(mode for mode in modes if mode not in longest), *longest)

    turned = direct._replace(
        staged_sources=tuple(
            longest_last(source.order) if source.strides.get(longest[-1], 1) != 1 else staged
            for source, staged in zip(sources, direct.staged_sources, strict=True)
        ),
        output_order=longest_last(order),
        staged_target=direct.staged_target or (goal.fixed and longest is not runs[-1]),
    )
    if turned != direct:
        yield turned


def _merged_order(modes: Modes, tensors: Sequence[Tensor]) -> Modes:
    """Order modes as the tensors do, those of the first tensor innermost."""
    order: Modes = ()
    for tensor in tensors:
        order = (*(m for m in tensor.order if m in modes and m not in order), *order)
    return order


def gemms(
    a: Tensor, b: Tensor, goal: Goal, c: Tensor | None, kind: GemmType, sizes: Sizes
) -> Iterator[Recipe]:
    """Yield ways to contract by GEMM: on the tensors as they lie, or on copies of some of them.

    `c` is the target if its layout is fixed.
    """
    only_a = tuple(mode for mode in a.strides if mode not in b.strides)
    only_b = tuple(mode for mode in b.strides if mode not in a.strides)
    summed = tuple(mode for mode in a.strides if mode not in goal.modes)
    laid_out = [tensor for tensor in (c, a, b) if tensor is not None]
    every_mode = by_stride({*a.strides, *b.strides}, laid_out)

    aligned = kind.alignment > 1

    def choices(must: bool, may: bool = True) -> tuple[bool, ...]:
        return (True,) if must else (False, True) if may else (False,)

    for copy_a, copy_b, copy_c in itertools.product(
        choices(a.dtype != kind.inputs),
        choices(b.dtype != kind.inputs),
        choices(goal.dtype != kind.output, may=c is not None),
    ):
        side_a, side_b, side_c = _Side(a, copy_a), _Side(b, copy_b), _Side(c, copy_c)
        for m, n, k in itertools.product(
            _axes(only_a, (side_c, side_a), sizes),
            _axes(only_b, (side_c, side_b), sizes),
            _axes(summed, (side_a, side_b), sizes),
        ):
            if not (
                side_a.fits(m, k, sizes) and side_b.fits(k, n, sizes) and side_c.fits(m, n, sizes)
            ):
                continue
            looped = tuple(mode for mode in every_mode if mode not in (*m, *n, *k))
            staged = (
                side_a.copy_order(looped, m, k, aligned) if copy_a else None,
                side_b.copy_order(looped, n, k, aligned) if copy_b else None,
            )
            for inner in [side_c.matrix_order(m, n)] if c else dict.fromkeys([m + n, n + m]):
                order = looped + inner
                yield Recipe(
                    Op.GEMM, kind.inputs, kind.output, staged, order, copy_c, m, n, k, kind=kind
                )


def whole_contraction(
    sources: Sequence[Tensor], goal: Goal, kind: GemmType, sizes: Sizes
) -> Recipe:
    """Return the way to contract with a library that takes modes in any order."""
    staged = tuple(
        source.order if source.dtype != kind.inputs or source.overlaps_itself(sizes) else None
        for source in sources
    )
    order = goal.modes if goal.fixed else _merged_order(goal.modes, sources)
    converted = goal.dtype != kind.output
    return Recipe(Op.CONTRACT, kind.inputs, kind.output, staged, order, converted, kind=kind)


def native_contractions(
    sources: Sequence[Tensor], goal: Goal, kind: GemmType, sizes: Sizes
) -> Iterator[Recipe]:
    """Yield ways to contract with the CPU's kernel, whose target ends in one source's own modes."""
    summed = [mode for mode in sources[0].strides if mode not in goal.modes]
    more_parts = (volume(summed, sizes) - 1) // native.LONGEST_SUM
    read = sum(volume(source.strides, sizes) for source in sources)
    if more_parts * volume(goal.modes, sizes) * _SOURCES_OVER_PARTS > read:
        return
    staged = tuple(None if source.dtype == kind.inputs else source.order for source in sources)
    converted = goal.dtype != kind.output
    direct = Recipe(Op.CONTRACT, kind.inputs, kind.output, staged, goal.modes, converted, kind=kind)
    if goal.fixed:
        yield direct
    for b, a in (sources, sources[::-1]):
        if own := tuple(mode for mode in b.order if mode not in a.strides):
            order = (*(mode for mode in a.order if mode in goal.modes), *own)
            yield direct._replace(output_order=order, staged_target=converted or goal.fixed)


class _Side(NamedTuple):
    """One tensor of a GEMM. It constrains the axes only if it is used as it lies."""

    tensor: Tensor | None
    copied: bool

    def fits(self, rows: Modes, columns: Modes, sizes: Sizes) -> bool:
        if self.tensor is None or self.copied:
            return True
        shape = (*axis(self.tensor, rows, sizes), *axis(self.tensor, columns, sizes))
        return as_matrix(*shape) is not None

    def matrix_order(self, rows: Modes, columns: Modes) -> Modes:
        """Put last the axis that has the tensor's innermost mode: such a copy is much faster."""
        assert self.tensor is not None
        innermost = min(rows + columns, key=self.tensor.strides.__getitem__, default=None)
        return columns + rows if innermost in rows else rows + columns

    def copy_order(self, looped: Modes, kept: Modes, k: Modes, k_last: bool) -> Modes:
        assert self.tensor is not None
        outer = tuple(mode for mode in looped if mode in self.tensor.strides)
        return outer + (kept + k if k_last else self.matrix_order(kept, k))


def _axes(modes: Modes, sides: Sequence[_Side], sizes: Sizes) -> list[Modes]:
    """Return the runs of `modes` worth trying as one axis of a GEMM, given who shares it."""
    if len(modes) < 2:
        return [modes]
    laid_out = [side.tensor for side in sides if side.tensor is not None]
    binding = [side.tensor for side in sides if side.tensor is not None and not side.copied]
    if not binding:
        return list(dict.fromkeys(by_stride(modes, [tensor]) for tensor in laid_out))
    runs = coalesce(by_stride(modes, binding), binding, sizes)
    longest = max(runs, key=lambda run: volume(run, sizes))
    return [run for run in runs if run is longest or any(t.strides[run[-1]] == 1 for t in binding)]
