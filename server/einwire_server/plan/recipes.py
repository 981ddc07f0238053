"""The ways in which one operation could be done, for the cost model to choose among."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from einwire.tensor.dtypes import DType

from .layout import Modes, Sizes, Tensor, coalesce, volume
from .rates import GemmType, Rates, flops
from .steps import Kernel, Op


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
    kernel: "ProductKernel | None" = None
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


class ProductKernel(Kernel):
    """A kernel that multiplies two tensors and sums, and so has recipes of its own."""

    def recipes(
        self, sources: Sequence[Tensor], goal: Goal, kind: GemmType, sizes: Sizes
    ) -> Iterator[Recipe]:
        """Yield ways to contract with a product that it `serves`."""
        raise NotImplementedError

    def serves(self, kind: GemmType) -> bool:
        """Say whether it can use this product."""
        return kind.contracts

    def guess_seconds(self, recipe: Recipe, work: int, sizes: Sizes, rates: Rates) -> float:
        """Return a hopeful estimate for a recipe's `work` multiply-adds."""
        assert recipe.kind is not None
        return flops(work, recipe.input_dtype) / recipe.kind.flops_per_s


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
    order = goal.modes if goal.fixed else merged_order(goal.modes, largest_first)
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


def merged_order(modes: Modes, tensors: Sequence[Tensor]) -> Modes:
    """Order modes as the tensors do, those of the first tensor innermost."""
    order: Modes = ()
    for tensor in tensors:
        order = (*(m for m in tensor.order if m in modes and m not in order), *order)
    return order
