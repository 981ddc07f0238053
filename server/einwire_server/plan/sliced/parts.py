"""A plan that is cut into slices: plain data, as other plans are.

Cuts along output modes make blocks of the result. Cuts along summed modes make the slices of one
block, whose partial results add up to its total.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from ..steps import Plan

# A slice's length along each cut. Those at the far edges may be shorter than the rest.
Lengths: TypeAlias = tuple[int, ...]


class Cut(NamedTuple):
    """A mode that slices take `extent` indices of at a time."""

    mode: int
    size: int
    extent: int

    @property
    def parts(self) -> int:
        """How many pieces that makes."""
        return -(-self.size // self.extent)


class Window(NamedTuple):
    """Where a slice or a block lies, along each of its cuts."""

    starts: tuple[int, ...]
    lengths: Lengths


def window(cuts: Sequence[Cut], number: int) -> Window:
    """Return a numbered piece, counting in row-major order."""
    starts, lengths = [0] * len(cuts), [0] * len(cuts)
    for at, cut in reversed([*enumerate(cuts)]):
        number, index = divmod(number, cut.parts)
        starts[at] = index * cut.extent
        lengths[at] = min(cut.extent, cut.size - starts[at])
    return Window(tuple(starts), tuple(lengths))


class Piece(NamedTuple):
    """The part of a tensor that a window covers. It starts that many `jumps` bytes in."""

    # The operands are numbered from 0, and the shared results after them.
    source: int
    jumps: tuple[int, ...]
    # For a tensor in host memory: each axis's size, stride in bytes, and cut if it has one.
    # The device sees the piece dense, with its axes in this order.
    host_axes: tuple[tuple[int, int, int | None], ...] | None = None
    itemsize: int = 0


class Shared(NamedTuple):
    """Work that is the same for every slice, and is done once."""

    plan: Plan
    operands: tuple[int, ...]


class SlicePlans(NamedTuple):
    """The plans for slices of one shape. A block with a single slice has no `start` or `add`."""

    # From the pieces to a partial result.
    plan: Plan
    # From that to a new total; and from a total and that, into the total.
    start: Plan | None
    add: Plan | None


class Ending(NamedTuple):
    """The plans for blocks of one shape."""

    total_bytes: int
    # From two totals, into the first.
    merge: Plan
    # From a total and any piece of C to the block, if that takes more than a cast.
    finish: Plan | None
    # From the block and the result's piece, into the latter. None if the result is on the host.
    place: Plan | None


@dataclass(frozen=True, slots=True, kw_only=True)
class SlicedPlan(Plan):
    """It has no stages of its own, and its result is row-major."""

    block_cuts: tuple[Cut, ...]
    sum_cuts: tuple[Cut, ...]
    shared: tuple[Shared, ...]
    pieces: tuple[Piece, ...]
    bodies: Mapping[Lengths, SlicePlans]
    endings: Mapping[Lengths, Ending]
    addend: Piece | None
    target: Piece
    extra_flops: int
    # How many workers it was cut for; 0 if it runs in the server.
    workers: int

    @property
    def block_count(self) -> int:
        """How many blocks the result has."""
        return math.prod(cut.parts for cut in self.block_cuts)

    @property
    def sum_count(self) -> int:
        """How many slices each block has. Those of block b are numbered from b times this."""
        return math.prod(cut.parts for cut in self.sum_cuts)

    @property
    def slice_count(self) -> int:
        """How many slices there are in all."""
        return self.block_count * self.sum_count


class Room(NamedTuple):
    """What a plan must fit into."""

    # Device memory for everything but the operands that are there.
    work_bytes: int
    # Operands that stay in host memory, and whether the result goes there.
    streamed: frozenset[int] = frozenset()
    result_on_host: bool = False
    workers: int = 0


class NoRoom(Exception):
    """No slicing that is worth doing fits. The one that came closest needs `work_bytes`."""

    def __init__(self, work_bytes: int) -> None:
        super().__init__(work_bytes)
        self.work_bytes = work_bytes
