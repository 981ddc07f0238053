"""How fast a device is: at each product, and at the parts of other steps."""

from dataclasses import dataclass, field

from einwire.tensor.dtypes import DType

# Of a cache.
LINE_BYTES = 64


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
    # Above 1, k must be innermost in both operands, and m, k and all strides multiples of this.
    alignment: int = 1
    # What reports call it, if its library has two of the same types.
    title: str = ""

    def __str__(self) -> str:
        return f"{self.title or self.library} {self.inputs} to {self.output} in {self.compute}"


@dataclass(frozen=True, slots=True)
class Rates:
    """What the parts of a step cost on one thread, in seconds. Kernels say how they add up."""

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


def flops(multiply_adds: int, dtype: DType) -> int:
    """Count 2 for each real multiply-add; a complex one is four of those."""
    return multiply_adds * (8 if dtype.kind == "c" else 2)
