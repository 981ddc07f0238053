"""What the planner is asked. Hashable, as it is the key of the plan cache."""

from dataclasses import dataclass

from einwire.tensor.descriptor import Descriptor
from einwire.tensor.dtypes import DType
from einwire.tensor.path import Path, Search
from einwire.tensor.subscripts import Equation


@dataclass(frozen=True, slots=True)
class Problem:
    """A checked einsum, without its data."""

    equation: Equation
    operands: tuple[Descriptor, ...]
    dtype: DType
    any_layout: bool = False
    optimize: Search | Path = Search.AUTO
    # For each integer operand, a bound on its absolute values, where that has been measured.
    magnitudes: tuple[int | None, ...] | None = None
