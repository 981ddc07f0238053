"""From a recipe to stages, with every buffer, offset and stride worked out."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from einwire.tensor import dtypes
from einwire.tensor.dtypes import DType

from .. import exact, recipes
from ..engine import Engine
from ..layout import Modes, Sizes, Tensor, by_stride, dense, volume
from ..recipes import Goal, Recipe
from ..steps import Loop, Op, Stage, Step, View
from . import cost
from .tile_shape import TileShape, is_tiled
from .tile_steps import Grid, NoKernel, TileSteps, with_kernel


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
        step = with_kernel(Step(Op.FILL, (), view, (order,), value), self.engine.kernels)
        return Outcome(tensor, (self.stage([Loop((), (step,))]),))

    def copy(self, source: Tensor, order: Modes, dtype: DType) -> Outcome:
        """Make a dense copy in the cheapest way. Modes that `source` lacks are broadcast."""
        key = (source.buffer, source.dtype, source.offset, *source.strides.items(), order, dtype)
        if key not in self._copies:
            self._copies[key] = self.copy_into(source, self.new_tensor(order, dtype))
        return self._copies[key]

    def copy_into(self, source: Tensor, target: Tensor) -> Outcome:
        """Copy in the cheapest way."""
        return self._cheapest(recipes.copies(source, target), [source], target)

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
        read = [cost.fetched_bytes(source, sizes) for source in sources]
        written = volume(recipe.output_order, sizes) * recipe.output_dtype.itemsize
        copied = written * recipe.staged_target + sum(
            volume(order, sizes) * recipe.input_dtype.itemsize
            for order in recipe.staged_sources
            if order is not None
        )
        seconds = (sum(read) + written) * rates.memory_s + 2 * copied * rates.vector_s
        if recipe.kernel:
            return seconds + recipe.kernel.guess_seconds(recipe, work, sizes, rates)
        return seconds + work * recipe.input_dtype.itemsize * 2 * rates.vector_s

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
        tile = TileShape(recipe, sources, target, sizes, self.engine).choose(seconds)
        cut = by_stride((mode for mode in tile if tile[mode] < sizes[mode]), [target, *sources])

        # A copy that several tiles would repeat is made once, beforehand.
        before: tuple[Stage, ...] = ()
        sources, staged = list(sources), list(recipe.staged_sources)
        for i, order in enumerate(staged):
            if order is not None and not is_tiled(sources[i], cut):
                sources[i], stages = self.copy(sources[i], order, recipe.dtype_for(i))
                staged[i] = None
                before += stages
        recipe = recipe._replace(staged_sources=tuple(staged))

        # Tiles that share a sum each write a part of it, and a last stage adds the parts.
        split = [m for m in cut if m not in target.strides and m not in recipe.output_order]
        if not split and len(recipe.output_order) == len(target.strides):
            stage = self._tiled(recipe, sources, target, Grid(sizes, tile, cut, {}))
            return stage and Outcome(target, (*before, stage))
        scaled = (recipe.alpha, recipe.beta) != (1, 0)
        if scaled or recipe.output_dtype != dtypes.accumulator(recipe.output_dtype):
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
            Grid(sizes, tile, cut, jumps),
        )
        if stage is None:
            return None
        parts = parts if split else parts._replace(strides=own)
        sums = recipes.loops([parts], goal, [parts.dtype] * 2, sizes)
        total = self._cheapest(
            (r._replace(function=recipe.function) for r in sums), [parts], target
        )
        return Outcome(target, (*before, stage, *total.stages))

    def _tiled(
        self, recipe: Recipe, sources: Sequence[Tensor], target: Tensor, grid: Grid
    ) -> Stage | None:
        regions = grid.regions()
        try:
            tiles = [TileSteps(recipe, sources, target, x, self.engine.kernels) for x in regions]
        except NoKernel:
            return None
        loops = [Loop(tile.region.counts, tuple(tile.steps), grid.cut) for tile in tiles]
        return self.stage(loops, max(tile.scratch_bytes for tile in tiles))

    def stage(self, loops: Sequence[Loop], scratch_bytes: int = 0) -> Stage:
        """Price loops, and give them threads."""
        seconds, threads = cost.stage_time(loops, self.buffer_bytes, self.engine)
        return Stage(tuple(loops), threads, scratch_bytes, seconds)
