"""The table in which a backend states what it can do, and how fast."""

from dataclasses import dataclass, field

from einwire.tensor.dtypes import DType


@dataclass(frozen=True, slots=True)
class GemmType:
    """A product that a library has."""

    library: str
    inputs: DType
    output: DType
    compute: str
    # On one thread, counting 2 for each real multiply-add.
    flops_per_s: float = field(compare=False)
    # Whether it takes alpha and beta.
    scales: bool = False
    # Whether it takes a whole pairwise contraction, with any modes, and not only matrices.
    contracts: bool = False
    # If it is the CPU's own kernel for that, whose rules are in `native`: its widest vectors.
    vector_bytes: int = 0
    # Above 1, k must be innermost in both operands, and m, k and all strides multiples of this.
    alignment: int = 1

    @property
    def is_native(self) -> bool:
        """Whether it is the CPU's own kernel."""
        return self.vector_bytes > 0

    def __str__(self) -> str:
        library = "compiled" if self.is_native else self.library
        return f"{library} {self.inputs} to {self.output} in {self.compute}"


@dataclass(frozen=True, slots=True)
class Rates:
    """What the parts of a step cost on one thread, in seconds. `cost` says how they add up."""

    # To start a step, a reduction, and a stage on more than one thread.
    call_s: float
    reduce_call_s: float
    fan_out_s: float
    # Per byte read from main memory, per jump within it, and how much dearer writing is.
    memory_s: float
    jump_s: float
    write_factor: float
    # Per byte of a buffer so large that its pages must first be mapped and cleared.
    fresh_s: float
    # Element-wise loops: per innermost loop of a copy and of arithmetic, per byte of each tensor,
    # and per element if the loop is not contiguous.
    row_s: float
    arithmetic_row_s: float
    vector_s: float
    strided_s: float
    # Per element, on top: each level of cache that a stride defeats, and converting float16 or
    # bfloat16, and to and from a float under 16 bits.
    thrash_s: float
    float16_s: float
    bfloat16_s: float
    narrow_s: float
    widen_s: float
    # Per run, in a copy that moves contiguous runs whole.
    run_s: float
    # GEMM: per matrix of a batch, and per byte of its inputs and of its output.
    matrix_s: float
    pack_s: float
    store_s: float
    # Per byte of the matrix in a matrix-vector product.
    gemv_s: float


@dataclass(frozen=True, slots=True, eq=False)
class Engine:
    """What the planner may assume of a backend."""

    # What runs the steps other than products, and the types that those can read and write.
    name: str
    dtypes: frozenset[DType]
    gemm_types: tuple[GemmType, ...]
    rates: Rates
    threads: int
    # Tiles are cut to fit this much scratch where that costs nothing: a cache's size, on a CPU.
    tile_bytes: int
    # The most terms that one step may add up. Longer sums are made of partial sums, because an
    # engine that adds one term after another stops counting at 2**24 in float32.
    sum_length: int
    # Whether one GEMM call takes any number of batch axes, or only one.
    nested_batches: bool
    # A product of fewer multiply-adds than this is one REDUCE, without a search for better.
    trivial_work: int
    # A GEMM that writes this many elements or fewer keeps other threads from starting theirs.
    serial_gemm_elements: int = 0
    # What the allocator may add to each buffer, and what a loop may allocate for itself.
    allocation_slack_bytes: int = 0
    loop_buffer_bytes: int = 0
    # Whether a reduction of one source may first write to a temporary as large as its target.
    reduces_into_temporary: bool = False
    # Whether the compiled kernels of `native` serve the copies and tiny products that they can.
    has_native: bool = False
    # Whether the kernel of `permute` serves the copies that it can.
    has_permute: bool = False
