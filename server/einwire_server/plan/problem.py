"""What the planner is asked. Hashable, as it is the key of the plan cache."""

from dataclasses import dataclass

from einwire.tensor.descriptor import Descriptor
from einwire.tensor.functions import Application
from einwire.tensor.path import Path, Search
from einwire.tensor.precision import Precision
from einwire.tensor.subscripts import Equation


@dataclass(frozen=True, slots=True)
class Update:
    """What turns the factors' product into alpha·A·B + beta·C. C is the operand after them."""

    alpha: complex = 1
    beta: complex = 0
    # One for each factor.
    conjugate: tuple[bool, ...] = (False, False)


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

    call: Application
    result: Descriptor
    # Whether the result stays on the server, where it may be a view with any strides.
    kept: bool
    any_layout: bool

    @property
    def operands(self) -> tuple[Descriptor, ...]:
        """The layout of each operand."""
        return self.call.operands
