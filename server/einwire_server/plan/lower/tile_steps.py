"""The steps of an operation's tiles, with their views into buffers and scratch."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from einwire.tensor import dtypes
from einwire.tensor.dtypes import DType

from .. import exact
from ..layout import Modes, Sizes, Tensor, axis, by_stride, coalesce, equal_pieces
from ..rates import LINE_BYTES
from ..recipes import Recipe
from ..steps import SCRATCH, Kernel, Op, Step, View

_ALIGNMENT_BYTES = 256


class NoKernel(Exception):
    """None of an engine's kernels accepts a step."""


def with_kernel(step: Step, kernels: Sequence[Kernel]) -> Step:
    """Give a step to the first kernel that accepts it."""
    for kernel in kernels:
        if kernel.accepts(step):
            return step._replace(kernel=kernel)
    raise NoKernel(step)


class Grid(NamedTuple):
    """An operation's tiles."""

    sizes: Sizes
    tile: Sizes
    cut: Modes
    # For a summed mode that is cut: how far apart its tiles' partial sums lie in the target.
    part_jumps: Mapping[int, int]

    def regions(self) -> Iterator["_Region"]:
        """Yield the whole tiles, then each combination of ragged edges."""
        for firsts, counts, lengths in equal_pieces(
            (self.sizes[m], self.tile[m]) for m in self.cut
        ):
            extents = {**self.tile, **dict(zip(self.cut, lengths, strict=True))}
            yield _Region(self, firsts, counts, extents)


class _Region(NamedTuple):
    """A block of equal tiles: along each cut mode, the first one's number and their count."""

    grid: Grid
    firsts: tuple[int, ...]
    counts: tuple[int, ...]
    extents: Sizes

    def view(self, tensor: Tensor, axes: Sequence[Modes], *, written: bool = False) -> View:
        """Return the part of a tensor that the region's first tile covers, and how it moves on."""
        grid = self.grid
        part_jumps = grid.part_jumps if written else {}
        jumps = tuple(
            0
            if tensor.buffer == SCRATCH
            else tensor.strides.get(mode, 0) * grid.tile[mode] + part_jumps.get(mode, 0)
            for mode in grid.cut
        )
        offset = tensor.offset + sum(map(int.__mul__, self.firsts, jumps))
        shape = [axis(tensor, run, self.extents) for run in axes]
        sizes, strides = zip(*shape, strict=True) if shape else ((), ())
        return View(tensor.buffer, tensor.dtype, offset, sizes, strides, jumps)


class TileSteps:
    """The steps of one tile: copies in, the kernel, copies out."""

    def __init__(
        self,
        recipe: Recipe,
        sources: Sequence[Tensor],
        target: Tensor,
        region: _Region,
        kernels: Sequence[Kernel],
    ) -> None:
        self.region, self._kernels = region, kernels
        self.steps: list[Step] = []
        self.scratch_bytes = 0
        inputs = list(sources)
        read_along = target.order[-1:] if recipe.op is Op.COPY else ()
        for i, order in enumerate(recipe.staged_sources):
            if order is not None:
                inputs[i] = self._scratch(order, recipe.dtype_for(i), read_along)
                self._add(self._loop(Op.COPY, [sources[i]], inputs[i]))
        outputs = [target]
        if recipe.staged_target:
            types = (recipe.output_dtype, exact.wrap_through(recipe.output_dtype, target))
            outputs[:0] = [self._scratch(recipe.output_order, t) for t in types if t is not None]
        if recipe.op is Op.GEMM:
            step = self._gemm(recipe, inputs, outputs[0])
        else:
            step = self._loop(recipe.op, inputs, outputs[0])
        self._add(
            step._replace(
                alpha=recipe.alpha, beta=recipe.beta, kind=recipe.kind, function=recipe.function
            )
        )
        for written, next_one in itertools.pairwise(outputs):
            self._add(self._loop(Op.COPY, [written], next_one))

    def _add(self, step: Step) -> None:
        step = with_kernel(step, self._kernels)
        if size := step.kernel.workspace_bytes(step):
            workspace = View(SCRATCH, dtypes.UINT8, self._reserve(size), (size,), (1,))
            step = step._replace(workspace=workspace)
        self.steps.append(step)

    def _reserve(self, byte_count: int) -> int:
        """Set aside scratch, and return where it starts."""
        start = self.scratch_bytes
        self.scratch_bytes += -(-byte_count // _ALIGNMENT_BYTES) * _ALIGNMENT_BYTES
        return start

    def _scratch(self, order: Modes, dtype: DType, read_along: Modes = ()) -> Tensor:
        """Return a tensor in scratch, padded so that reading along some modes stays in cache."""
        strides, count = {}, 1
        for mode in reversed(order):
            if mode in read_along and count * dtype.itemsize % (2 * LINE_BYTES) == 0:
                count += LINE_BYTES // dtype.itemsize
            strides[mode] = count
            count *= self.region.extents[mode]
        offset = self._reserve(count * dtype.itemsize) // dtype.itemsize
        return Tensor(SCRATCH, dtype, strides, offset=offset)

    def _loop(self, op: Op, sources: Sequence[Tensor], target: Tensor) -> Step:
        if op is Op.COPY and sources[0].dtype.kind == "c" and target.dtype.kind not in "cb":
            sources = [sources[0].real_part()]
        region = self.region
        kept = coalesce(target.order, [target, *sources], region.extents)
        rest = {mode for source in sources for mode in source.strides} - target.strides.keys()
        summed = coalesce(by_stride(rest, sources), sources, region.extents)
        views = tuple(region.view(source, kept + summed) for source in sources)
        if op is Op.REDUCE and not summed:
            op = Op.COPY if len(sources) == 1 else Op.MULTIPLY
        return Step(op, views, region.view(target, kept, written=True), (*kept, *summed))

    def _gemm(self, recipe: Recipe, sources: Sequence[Tensor], c: Tensor) -> Step:
        region, (a, b), m, n, k = self.region, sources, recipe.m, recipe.n, recipe.k
        looped = [mode for mode in c.order if mode not in m + n]
        batch = coalesce(looped, [a, b, c], region.extents)
        views = (region.view(a, [*batch, m, k]), region.view(b, [*batch, k, n]))
        target = region.view(c, [*batch, m, n], written=True)
        return Step(Op.GEMM, views, target, (*batch, m, n, k))
