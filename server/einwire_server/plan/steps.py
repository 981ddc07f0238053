"""A plan: plain data that says exactly what a backend reads, computes and writes."""

import enum
import math
from dataclasses import dataclass
from typing import NamedTuple

from einwire.tensor.dtypes import DType
from einwire.tensor.path import Path

from .engine import GemmType

# The buffer that each thread has to itself, for the tile that it is working on.
SCRATCH = -1


class View(NamedTuple):
    """Elements of a numbered buffer. Offset, strides and jumps count elements."""

    buffer: int
    dtype: DType
    offset: int
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    # How far the view moves for one count along each axis of the loop around it.
    jumps: tuple[int, ...] = ()


class Op(enum.Enum):
    """What a step does. Except in GEMM and TAKE, a step's sources have equal sizes."""

    # target = alpha
    FILL = "fill"
    # target = source, converted as by astype
    COPY = "copy"
    # target = source * source
    MULTIPLY = "multiply"
    # target = function(sources), an element-wise function by its name in NumPy
    MAP = "map"
    # target[i, j, k] = source[i, indices[j], k], the indices being the second source
    TAKE = "take"
    # target = alpha * source, plus the second source if there is one
    SCALE = "scale"
    # target = the product of one or two sources, summed over the last axes, which target lacks;
    # or, with a function, the "max" or "min" of one source
    REDUCE = "reduce"
    # target[..., m, n] = alpha * source[..., m, k] @ source[..., k, n] + beta * target, each matrix
    # as BLAS can take it
    GEMM = "gemm"
    # As REDUCE of two sources, with alpha and beta as in GEMM. No source overlaps itself.
    CONTRACT = "contract"


class Step(NamedTuple):
    """One call into an engine. The target overlaps no source, unless it is a MAP's first."""

    op: Op
    sources: tuple[View, ...]
    target: View
    # The modes in each axis of the sources; in a GEMM, in each batch axis and then m, n and k.
    axes: tuple[tuple[int, ...], ...] = ()
    alpha: complex = 1
    beta: complex = 0
    # For GEMM and CONTRACT, which product; and for the latter, scratch that the library may use.
    kind: GemmType | None = None
    workspace: View | None = None
    function: str = ""


class Loop(NamedTuple):
    """Steps that run once for each tile of a grid. Tiles do not depend on each other."""

    counts: tuple[int, ...]
    steps: tuple[Step, ...]
    # The mode that each axis of the grid cuts.
    modes: tuple[int, ...] = ()

    @property
    def tiles(self) -> int:
        """How many times the steps run."""
        return math.prod(self.counts)

    def position(self, tile: int) -> list[int]:
        """Return a tile's place in the grid, counting in row-major order."""
        position = [0] * len(self.counts)
        for axis in reversed(range(len(self.counts))):
            tile, position[axis] = divmod(tile, self.counts[axis])
        return position


class Stage(NamedTuple):
    """Loops that may run at the same time: one operation's whole tiles and its ragged edges."""

    loops: tuple[Loop, ...]
    threads: int
    scratch_bytes: int
    seconds: float
    # Buffers to allocate beforehand, each with its size in bytes, and to release afterwards.
    allocate: tuple[tuple[int, int], ...] = ()
    release: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class Plan:
    """Stages that run in order. Buffer i holds operand i; the stages allocate the others."""

    stages: tuple[Stage, ...]
    # Each is dense, unless it stays on the server.
    results: tuple[View, ...]
    # The most that is allocated at once, beyond the operands.
    work_bytes: int
    seconds: float
    # The rest is for contractions.
    flops: int = 0
    path: Path = ()
    # The library that does most of the work, and the least precision of any step.
    engine: str = ""
    compute: str = ""
    # Whether knowing how large the operands' integers really are could give a faster plan.
    wants_magnitudes: bool = False

    @property
    def result(self) -> View:
        """The result of a plan that has one, as every contraction does."""
        (only,) = self.results
        return only
