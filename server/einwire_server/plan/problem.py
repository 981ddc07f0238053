"""What the planner is asked. Hashable, as it is the key of the plan cache."""

import functools
from dataclasses import dataclass

from einwire.graph.rows import Kind, Operation
from einwire.tensor.contraction import Update as Update
from einwire.tensor.descriptor import Descriptor, row_major
from einwire.tensor.path import Path, Search
from einwire.tensor.precision import Precision
from einwire.tensor.subscripts import Equation

from .steps import View


@dataclass(frozen=True, slots=True)
class Problem:
    """A checked contraction, without its data."""

    equation: Equation
    operands: tuple[Descriptor, ...]
    precision: Precision
    any_layout: bool = False
    optimize: Search | Path = Search.AUTO
    update: Update | None = None
    # For each integer operand, a bound on its absolute values, where that has been measured.
    magnitudes: tuple[int | None, ...] | None = None
    # Operands that are wide results of earlier work, and so are not cast.
    intermediates: frozenset[int] = frozenset()

    @property
    def factor_count(self) -> int:
        """How many of the operands are multiplied."""
        return len(self.update.conjugate if self.update else self.operands)

    @property
    def result(self) -> Descriptor:
        """The result, if it is row-major."""
        return Descriptor(self.precision.result, self.equation.shape)


@dataclass(frozen=True, slots=True)
class Applied:
    """A checked call of any other function, without its data."""

    operation: Operation
    operands: tuple[Descriptor, ...]
    # Whether the results stay on the server, where they may be views with any strides.
    kept: bool
    # Whether nothing else holds the first operand, so that an assignment may write to it.
    may_overwrite: bool = False


def problem_of(
    operation: Operation,
    layouts: tuple[Descriptor, ...],
    *,
    kept: bool,
    may_overwrite: bool = False,
) -> Problem | Applied:
    """Return what to plan for an operation whose operands lie like this."""
    if operation.row.kind is not Kind.CONTRACTION:
        return Applied(operation, layouts, kept, may_overwrite)
    equation, precision, _, optimize, update, _ = operation.attributes
    return Problem(equation, layouts, precision, operation.any_layout, optimize, update)


@functools.lru_cache(4096)
def descriptor_of(view: View) -> Descriptor:
    """Return the layout of a plan's result."""
    strides = None if view.strides == row_major(view.sizes) else view.strides
    return Descriptor(view.dtype, view.sizes, strides)
