"""What a row of the table is, and what its rule may use."""

import dataclasses
import enum
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from ..tensor.descriptor import Descriptor, type_of
from ..tensor.dtypes import DType
from ..tensor.errors import InvalidArgument, InvalidIndex, counted, quoted

Shape: TypeAlias = tuple[int, ...]
Results: TypeAlias = list[tuple[DType, Shape]]


class Kind(enum.Enum):
    """How an operation's results depend on its operands, which decides how it is planned."""

    VIEW = enum.auto()
    COPY = enum.auto()
    # A copy of its first operand with a part replaced; made in place if nothing else holds that.
    WRITE = enum.auto()
    ELEMENTWISE = enum.auto()
    REDUCTION = enum.auto()
    CONTRACTION = enum.auto()
    LIBRARY = enum.auto()


class Parameters(NamedTuple):
    """The attributes of any operation but a contraction. Its rule says what they mean."""

    integers: tuple[int, ...] = ()
    dtype: DType | None = None


@dataclasses.dataclass(frozen=True)
class Operation:
    """A row with its attributes, and its operands' types and shapes. `table.check` makes one."""

    name: str
    operands: tuple[Descriptor, ...]
    # Of the class that the row names.
    attributes: Any
    # Whether a result that is downloaded may be dense in any order of axes.
    any_layout: bool
    row: "Row" = dataclasses.field(compare=False, repr=False)

    @functools.cached_property
    def results(self) -> tuple[Descriptor, ...]:
        """The type and shape of each result."""
        return tuple(type_of(*result) for result in self.row.rule(self))

    @functools.cached_property
    def _hash(self) -> int:
        return hash((self.name, self.operands, self.attributes))

    def __hash__(self) -> int:
        return self._hash


class Workspace(NamedTuple):
    """How a library call divides into items, such as the matrices of a stack, and what one takes.

    An item has the last axes of each tensor. The axes before those broadcast, and are the batch.
    """

    batch: Shape
    # How many axes an item has of each operand, and the type in which the library is given it.
    ranks: tuple[int, ...]
    dtypes: tuple[DType, ...]
    # What the library allocates for an item, and its operations, of about a nanosecond each.
    item_bytes: int
    item_work: float
    # For items of one axis: where that lies, if it need not be last.
    axis: int | None = None
    # Whether the library takes any strides without a copy, and can share one item among threads.
    is_strided: bool = False
    is_threaded: bool = False


class Row(NamedTuple):
    """What both sides know of an operation."""

    kind: Kind
    # None for any number.
    operand_count: int | None
    # Checks an operation, and gives the type and shape of each result.
    rule: Callable[[Operation], Results]
    attributes: type = Parameters
    # For an element-wise row with several results, the function that gives each.
    parts: tuple[str, ...] = ()
    # For a library call that its rule has passed.
    workspace: Callable[[Operation], Workspace] | None = None


def broadcast(function: str, shapes: Sequence[Shape]) -> Shape:
    """Return the shape that these broadcast to. NumPy's own function stops at 32 axes."""
    result = []
    for axis in range(-max(map(len, shapes)), 0):
        sizes = {shape[axis] for shape in shapes if len(shape) >= -axis} - {1}
        if len(sizes) > 1:
            raise InvalidArgument(
                f"{function}: shapes {' and '.join(map(str, shapes))} do not broadcast"
            )
        result.append(max(sizes, default=1))
    return tuple(result)


def check_axes(function: str, axes: Sequence[int], rank: int) -> None:
    """Refuse axes that a tensor lacks, and repeated ones."""
    for axis in axes:
        if not 0 <= axis < rank:
            raise InvalidIndex(
                f"{function}: no axis {axis} in a tensor of {counted(rank, 'axis', 'axes')}"
            )
    if len(set(axes)) < len(axes):
        raise InvalidArgument(f"{function}: an axis is repeated in {quoted(tuple(axes))}")
