"""The table in which a backend states what it can do, and how fast."""

from dataclasses import dataclass

from einwire.tensor.dtypes import DType

from .rates import GemmType as GemmType
from .rates import Rates
from .steps import Kernel


@dataclass(frozen=True, slots=True, eq=False)
class Engine:
    """What the planner may assume of a backend."""

    # What runs the steps other than products, and the types that those can read and write.
    name: str
    dtypes: frozenset[DType]
    gemm_types: tuple[GemmType, ...]
    # A step goes to the first that accepts it. The last is that of the general loops.
    kernels: tuple[Kernel, ...]
    rates: Rates
    threads: int
    # Tiles are cut to fit this much scratch where that costs nothing: a cache's size, on a CPU.
    tile_bytes: int
    # The most terms that one step may add up. Longer sums are made of partial sums, because an
    # engine that adds one term after another stops counting at 2**24 in float32.
    sum_length: int
    # A product of fewer multiply-adds than this is one REDUCE, without a search for better.
    trivial_work: int
    # What the allocator may add to each buffer.
    allocation_slack_bytes: int = 0
