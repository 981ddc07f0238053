"""The kernel of a library that takes whole contractions, with modes in any order: cuTENSOR."""

import math
from collections.abc import Iterator, Sequence

from ..layout import Sizes, Tensor
from ..rates import GemmType, Rates, flops
from ..recipes import Goal, ProductKernel, Recipe, merged_order
from ..steps import Op, Step

# It takes as long to start as this many plain steps.
_START_CALLS = 2
# cuTENSOR's manual suggests about this much.
_MOST_WORKSPACE_BYTES = 128 << 20


class ContractionKernel(ProductKernel):
    """Any CONTRACT step."""

    def accepts(self, step: Step) -> bool:
        return step.op is Op.CONTRACT

    def seconds(self, step: Step, memory_s: float, rates: Rates) -> float:
        assert step.kind is not None
        work = flops(math.prod(step.sources[0].sizes), step.kind.inputs)
        return memory_s + _START_CALLS * rates.call_s + work / step.kind.flops_per_s

    def workspace_bytes(self, step: Step) -> int:
        return min(sum(view.byte_count for view in step.views), _MOST_WORKSPACE_BYTES)

    def recipes(
        self, sources: Sequence[Tensor], goal: Goal, kind: GemmType, sizes: Sizes
    ) -> Iterator[Recipe]:
        staged = tuple(
            source.order if source.dtype != kind.inputs or source.overlaps_itself(sizes) else None
            for source in sources
        )
        order = goal.modes if goal.fixed else merged_order(goal.modes, sources)
        yield Recipe(
            Op.CONTRACT, kind.inputs, kind.output, staged, order, goal.dtype != kind.output
        )
