"""From a recipe to stages, with every buffer, offset and stride worked out."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from einwire.tensor import dtypes
from einwire.tensor.dtypes import DType

from . import blas, cost, exact, recipes
from .engine import Engine
from .layout import Modes, Sizes, Tensor, axis, by_stride, coalesce, dense, volume
from .recipes import Goal, Recipe
from .steps import SCRATCH, Loop, Op, Stage, Step, View
from .tiling import choose_tile, is_tiled

_ALIGNMENT_BYTES = 256
_LINE_BYTES = 64


class Outcome(NamedTuple):
    """A tensor, and the stages that make it."""

    tensor: Tensor
    stages: tuple[Stage, ...]

    @property
    def seconds(self) -> float:
        """The stages' estimated time."""
        return sum(stage.seconds for stage in self.stages)


class Lowering:
    """Turns operations into stages, and numbers the buffers that they need."""

    def __init__(self, engine: Engine, sizes: Sizes, operand_bytes: Iterable[int]) -> None:
        self.engine = engine
        self.sizes = dict(sizes)
        self.buffer_bytes = dict(enumerate(operand_bytes))
        self._copies: dict[object, Outcome] = {}

    def new_tensor(self, order: Modes, dtype: DType, magnitude: int = 0) -> Tensor:
        """Return a dense tensor in a buffer of its own."""
        buffer = len(self.buffer_bytes)
        self.buffer_bytes[buffer] = volume(order, self.sizes) * dtype.itemsize
        return Tensor(buffer, dtype, dense(order, self.sizes), magnitude)

    def fill(self, order: Modes, dtype: DType, value: complex) -> Outcome:
        """Make a tensor whose elements all have one value."""
        tensor = self.new_tensor(order, dtype, exact.largest(dtype))
        view = View(tensor.buffer, dtype, 0, (volume(order, self.sizes),), (1,))
        return Outcome(tensor, (self._stage([Loop((), (Step(Op.FILL, (), view, value),))], 0),))

    def copy(self, source: Tensor, order: Modes, dtype: DType) -> Outcome:
        """Make a dense copy in the cheapest way. Modes that `source` lacks are broadcast."""
        key = (source.buffer, source.dtype, *source.strides.items(), order, dtype)
        if key not in self._copies:
            target = self.new_tensor(order, dtype)
            self._copies[key] = self._cheapest(recipes.copies(source, target), [source], target)
        return self._copies[key]

    def _cheapest(
        self, candidates: Iterable[Recipe], sources: Sequence[Tensor], target: Tensor
    ) -> Outcome:
        outcomes = (self.lower(recipe, sources, target) for recipe in candidates)
        return min(filter(None, outcomes), key=lambda outcome: outcome.seconds)

    def guess_seconds(self, recipe: Recipe, sources: Sequence[Tensor], goal: Goal) -> float:
        """Return a quick and hopeful estimate for one thread, before any tiling."""
        rates, sizes = self.engine.rates, self.sizes
        work = volume(
            {mode for source in sources for mode in source.strides} | {*goal.modes}, sizes
        )
        read = [source.byte_count(sizes) for source in sources]
        written = volume(recipe.output_order, sizes) * recipe.output_dtype.itemsize
        copied = written * recipe.staged_target + sum(
            volume(order, sizes) * recipe.input_dtype.itemsize
            for order in recipe.staged_sources
            if order is not None
        )
        seconds = (sum(read) + written) * rates.memory_s + 2 * copied * rates.vector_s
        if recipe.op is not Op.GEMM:
            return seconds + work * recipe.input_dtype.itemsize * 2 * rates.vector_s
        m, n, k = (volume(group, sizes) for group in (recipe.m, recipe.n, recipe.k))
        each = cost.gemm_seconds(m, n, k, recipe.input_dtype, recipe.output_dtype, self.engine)
        return seconds + work // (m * n * k) * each

    def lower(self, recipe: Recipe, sources: Sequence[Tensor], target: Tensor) -> Outcome | None:
        """Return the stages that follow a recipe, or None if the engine could not run them."""
        outcome = self._lower(recipe, sources, target)
        if outcome and any(s.scratch_bytes > self.engine.tile_bytes for s in outcome.stages):
            tight = self._lower(recipe._replace(tight=True), sources, target)
            if tight and tight.seconds < outcome.seconds:
                return tight
        return outcome

    def _lower(self, recipe: Recipe, sources: Sequence[Tensor], target: Tensor) -> Outcome | None:
        sizes = self.sizes
        goal = Goal(target.order, target.dtype, fixed=True, magnitude=target.magnitude)
        seconds = self.guess_seconds(recipe, sources, goal)
        tile = choose_tile(recipe, sources, target, sizes, seconds, self.engine)
        cut = by_stride((mode for mode in tile if tile[mode] < sizes[mode]), [target, *sources])

        # A copy that several tiles would repeat is made once, beforehand.
        before: tuple[Stage, ...] = ()
        sources, staged = list(sources), list(recipe.staged_sources)
        for i, order in enumerate(staged):
            if order is not None and not is_tiled(sources[i], cut):
                sources[i], stages = self.copy(sources[i], order, recipe.input_dtype)
                staged[i] = None
                before += stages
        recipe = recipe._replace(staged_sources=tuple(staged))

        # Tiles that share a sum each write a part of it, and a last stage adds the parts.
        split = [m for m in cut if m not in target.strides and m not in recipe.output_order]
        if not split and len(recipe.output_order) == len(target.strides):
            stage = self._tiled(recipe, sources, target, _Grid(sizes, tile, cut, {}))
            return stage and Outcome(target, (*before, stage))
        if recipe.output_dtype != dtypes.accumulator(recipe.output_dtype):
            return None
        counts = {mode: -(-sizes[mode] // tile[mode]) for mode in split}
        part = max(sizes) + 1
        sizes[part] = math.prod(counts.values())
        parts = self.new_tensor((part, *recipe.output_order), recipe.output_dtype)
        own = dict(parts.strides)
        part_stride = own.pop(part)
        jumps = {mode: stride * part_stride for mode, stride in dense(split, counts).items()}
        stage = self._tiled(
            recipe._replace(staged_target=False),
            sources,
            parts._replace(strides=own),
            _Grid(sizes, tile, cut, jumps),
        )
        if stage is None:
            return None
        parts = parts if split else parts._replace(strides=own)
        total = self._cheapest(recipes.loops([parts], goal, parts.dtype, sizes), [parts], target)
        return Outcome(target, (*before, stage, *total.stages))

    def _tiled(
        self, recipe: Recipe, sources: Sequence[Tensor], target: Tensor, grid: "_Grid"
    ) -> Stage | None:
        bodies = [_Body(recipe, sources, target, region) for region in grid.regions()]
        for body in bodies:
            for step in body.steps:
                views = (*step.sources, step.target)
                if step.op is Op.GEMM and not all(map(blas.matrix_of, views)):
                    return None
        loops = [Loop(body.region.counts, tuple(body.steps)) for body in bodies]
        return self._stage(loops, max(body.scratch_bytes for body in bodies))

    def _stage(self, loops: Sequence[Loop], scratch_bytes: int) -> Stage:
        seconds, threads = cost.stage_time(loops, self.buffer_bytes, self.engine)
        return Stage(tuple(loops), threads, scratch_bytes, seconds)


class _Grid(NamedTuple):
    """An operation's tiles."""

    sizes: Sizes
    tile: Sizes
    cut: Modes
    # For a summed mode that is cut: how far apart its tiles' partial sums lie in the target.
    part_jumps: Mapping[int, int]

    def regions(self) -> Iterator["_Region"]:
        """Yield the whole tiles, then each combination of ragged edges."""
        options = []
        for mode in self.cut:
            whole, rest = divmod(self.sizes[mode], self.tile[mode])
            options.append([(0, whole, self.tile[mode]), *([(whole, 1, rest)] if rest else [])])
        for choice in itertools.product(*options):
            firsts, counts, extents = zip(*choice, strict=True) if choice else ((), (), ())
            yield _Region(
                self, firsts, counts, {**self.tile, **dict(zip(self.cut, extents, strict=True))}
            )


class _Region(NamedTuple):
    """A block of equal tiles: along each cut mode, the first one's number and their count."""

    grid: _Grid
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


class _Body:
    """The steps of one tile: copies in, the kernel, copies out."""

    def __init__(
        self, recipe: Recipe, sources: Sequence[Tensor], target: Tensor, region: _Region
    ) -> None:
        self.region = region
        self.steps: list[Step] = []
        self.scratch_bytes = 0
        inputs = list(sources)
        read_along = target.order[-1:] if recipe.op is Op.COPY else ()
        for i, order in enumerate(recipe.staged_sources):
            if order is not None:
                inputs[i] = self._scratch(order, recipe.input_dtype, read_along)
                self._add_loop(Op.COPY, [sources[i]], inputs[i])
        outputs = [target]
        if recipe.staged_target:
            types = (recipe.output_dtype, exact.wrap_through(recipe.output_dtype, target))
            outputs[:0] = [self._scratch(recipe.output_order, t) for t in types if t is not None]
        if recipe.op is Op.GEMM:
            self._add_gemm(recipe, inputs[0], inputs[1], outputs[0])
        else:
            self._add_loop(recipe.op, inputs, outputs[0])
        for written, next_one in itertools.pairwise(outputs):
            self._add_loop(Op.COPY, [written], next_one)

    def _scratch(self, order: Modes, dtype: DType, read_along: Modes = ()) -> Tensor:
        """Set aside scratch, padded so that reading along the given modes stays in cache."""
        strides, count = {}, 1
        for mode in reversed(order):
            if mode in read_along and count * dtype.itemsize % (2 * _LINE_BYTES) == 0:
                count += _LINE_BYTES // dtype.itemsize
            strides[mode] = count
            count *= self.region.extents[mode]
        offset = self.scratch_bytes // dtype.itemsize
        self.scratch_bytes += -(-count * dtype.itemsize // _ALIGNMENT_BYTES) * _ALIGNMENT_BYTES
        return Tensor(SCRATCH, dtype, strides, offset=offset)

    def _add_loop(self, op: Op, sources: Sequence[Tensor], target: Tensor) -> None:
        region, tensors = self.region, [target, *sources]
        kept = coalesce(target.order, tensors, region.extents)
        rest = {mode for source in sources for mode in source.strides} - target.strides.keys()
        summed = coalesce(by_stride(rest, sources), sources, region.extents)
        views = tuple(region.view(source, kept + summed) for source in sources)
        if op is Op.REDUCE and not summed:
            op = Op.COPY if len(sources) == 1 else Op.MULTIPLY
        self.steps.append(Step(op, views, region.view(target, kept, written=True)))

    def _add_gemm(self, recipe: Recipe, a: Tensor, b: Tensor, c: Tensor) -> None:
        region, m, n, k = self.region, recipe.m, recipe.n, recipe.k
        looped = [mode for mode in c.order if mode not in m + n]
        batch = coalesce(looped, [a, b, c], region.extents)
        views = (region.view(a, [*batch, m, k]), region.view(b, [*batch, k, n]))
        self.steps.append(Step(Op.GEMM, views, region.view(c, [*batch, m, n], written=True)))
