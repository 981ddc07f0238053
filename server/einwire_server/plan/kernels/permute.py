"""Copies in the terms of the GPU's permute kernel: which it takes, and how it tiles them."""

import math
from typing import NamedTuple

from ..layout import Axis, count
from ..rates import Rates
from ..steps import Kernel, Op, Step

# Below this a copy is all launch, whatever runs it. Above the other, indices pass 32 bits.
FEWEST_ELEMENTS, _MOST_ELEMENTS = 1 << 12, 1 << 30


class Permute(NamedTuple):
    """A copy as square tiles of rows by columns. Each group lists its axes innermost first."""

    # Those along which the source is densest, of what the columns leave.
    rows: tuple[Axis, ...]
    # The target's innermost axes.
    columns: tuple[Axis, ...]
    planes: tuple[Axis, ...]
    side: int

    @property
    def turns(self) -> bool:
        """Whether the source is read along the rows."""
        return 0 < self.rows[0].first < self.columns[0].first

    @property
    def tile_count(self) -> int:
        """How many tiles there are, ragged ones included."""
        down, across = (-(-count(group) // self.side) for group in (self.rows, self.columns))
        return count(self.planes) * down * across


class PermuteKernel(Kernel):
    """Copies that reorder axes and keep their type."""

    def __str__(self) -> str:
        return "permute kernel"

    def accepts(self, step: Step) -> bool:
        return as_permute(step) is not None

    def seconds(self, step: Step, memory_s: float, rates: Rates) -> float:
        tiled = as_permute(step)
        assert tiled is not None
        moved_bytes = 2 * tiled.tile_count * tiled.side**2 * step.target.dtype.itemsize
        return memory_s + rates.call_s + moved_bytes * rates.vector_s


def side_for(itemsize: int) -> int:
    """Return the side of a tile. Several of them fit a multiprocessor's shared memory."""
    return 64 if itemsize <= 4 else 32


def as_permute(step: Step) -> Permute | None:
    """Describe a step that reorders axes and keeps its type."""
    if step.op is not Op.COPY or step.sources[0].dtype != step.target.dtype:
        return None
    source, target = step.sources[0], step.target
    axes = [x for x in map(Axis, target.sizes, source.strides, target.strides) if x.size > 1]
    if len(axes) < 2 or not FEWEST_ELEMENTS <= math.prod(target.sizes) <= _MOST_ELEMENTS:
        return None
    side = side_for(target.dtype.itemsize)
    by_source = sorted(axes, key=lambda axis: axis.first or math.inf)
    by_target = sorted(axes, key=lambda axis: axis.second)
    # The two groups take turns, so that neither takes the other's innermost axis.
    rows: list[Axis] = []
    columns: list[Axis] = []
    for _ in axes:
        for group, order in ((columns, by_target), (rows, by_source)):
            rest = [axis for axis in order if axis not in rows + columns]
            if rest and _wastes(count(group), side):
                group.append(rest[0])
    planes = [axis for axis in by_target if axis not in rows + columns]
    return Permute(tuple(rows), tuple(columns), tuple(planes), side)


def _wastes(length: int, side: int) -> bool:
    """Say whether tiles would be over an eighth empty along a group of this length."""
    return 8 * (-length % side) > length
