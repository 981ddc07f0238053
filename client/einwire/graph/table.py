"""The table of operations. The client reads it to know a result without asking, and the server
to check what it is sent."""

import dataclasses
import enum
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..tensor import dtypes, subscripts
from ..tensor.contraction import Contraction
from ..tensor.descriptor import Descriptor, check_addressable, type_of
from ..tensor.dtypes import DType
from ..tensor.errors import InvalidArgument, InvalidIndex, InvalidType, Unsupported, counted, quoted
from ..tensor.promotion import common_type, loop_types

Shape: TypeAlias = tuple[int, ...]
Results: TypeAlias = list[tuple[DType, Shape]]


class Kind(enum.Enum):
    """How an operation's results depend on its operands, which decides how it is planned."""

    VIEW = enum.auto()
    COPY = enum.auto()
    ELEMENTWISE = enum.auto()
    REDUCTION = enum.auto()
    CONTRACTION = enum.auto()


class Parameters(NamedTuple):
    """The attributes of any operation but a contraction. Its rule says what they mean."""

    integers: tuple[int, ...] = ()
    dtype: DType | None = None


@dataclasses.dataclass(frozen=True)
class Operation:
    """A row with its attributes, and the type and shape of each operand. `check` makes one."""

    name: str
    operands: tuple[Descriptor, ...]
    # Of the class that the row names.
    attributes: Any
    # Whether a result that is downloaded may be dense in any order of axes.
    any_layout: bool

    @property
    def row(self) -> "Row":
        """Its row of the table."""
        return TABLE[self.name]

    @functools.cached_property
    def results(self) -> tuple[Descriptor, ...]:
        """The type and shape of each result."""
        return tuple(type_of(*result) for result in self.row.rule(self))

    @functools.cached_property
    def _hash(self) -> int:
        return hash((self.name, self.operands, self.attributes))

    def __hash__(self) -> int:
        return self._hash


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


def check(
    name: str, operands: Sequence[Descriptor], attributes: Any, *, any_layout: bool = True
) -> Operation:
    """Return an operation, or refuse it. The operands' layouts are no part of it."""
    subscripts.check_operand_count(len(operands))
    row = TABLE.get(name)
    if row is None or not isinstance(attributes, row.attributes):
        raise Unsupported(f"there is no function {quoted(name)}; there are {', '.join(FUNCTIONS)}")
    if row.operand_count not in (None, len(operands)):
        wanted = counted(row.operand_count or 0, "operand")
        raise InvalidArgument(f"{name} takes {wanted}, not {len(operands)}")
    types = tuple(type_of(operand.dtype, operand.sizes) for operand in operands)
    operation = Operation(name, types, attributes, any_layout)
    for result in operation.results:
        check_addressable(result, "the result")
    return operation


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


def _elementwise(call: Operation) -> Results:
    shape = broadcast(call.name, [operand.sizes for operand in call.operands])
    types = loop_types(call.name, [operand.dtype for operand in call.operands])
    return [(dtype, shape) for dtype in types[len(call.operands) :]]


def _astype(call: Operation) -> Results:
    (source,) = call.operands
    if call.attributes.dtype is None or dtypes.INT8X4 in (source.dtype, call.attributes.dtype):
        raise InvalidType("astype needs a dtype, and cannot convert to or from int8x4")
    return [(call.attributes.dtype, source.sizes)]


def _extremum(call: Operation) -> Results:
    (source,), axes = call.operands, call.attributes.integers
    check_axes(call.name, axes, len(source.sizes))
    if any(source.sizes[axis] == 0 for axis in axes):
        raise InvalidArgument(
            f"{call.name} of no elements is undefined: the shape is {source.sizes}"
        )
    loop_types("maximum", [source.dtype] * 2)
    return [
        (source.dtype, tuple(size for axis, size in enumerate(source.sizes) if axis not in axes))
    ]


def _identity(call: Operation) -> Results:
    return [(call.operands[0].dtype, call.operands[0].sizes)]


def _transpose(call: Operation) -> Results:
    (source,), axes = call.operands, call.attributes.integers
    check_axes("transpose", axes, len(source.sizes))
    if len(axes) != len(source.sizes):
        raise InvalidArgument(f"transpose: axes {axes} do not match shape {source.sizes}")
    return [(source.dtype, tuple(source.sizes[axis] for axis in axes))]


def _reshape(call: Operation) -> Results:
    (source,), shape = call.operands, call.attributes.integers
    if min(shape, default=0) < 0 or math.prod(shape[:65]) != math.prod(source.sizes):
        raise InvalidArgument(f"cannot reshape {source.sizes} into {quoted(shape)}")
    return [(source.dtype, shape)]


def _slice(call: Operation) -> Results:
    (source,), numbers = call.operands, call.attributes.integers
    if len(numbers) != 3 * len(source.sizes):
        raise InvalidArgument("slice takes a first index, a count and a step for each axis")
    for axis, size in enumerate(source.sizes):
        first, count, step = numbers[3 * axis : 3 * axis + 3]
        if min(first, count, step - 1) < 0 or (count and first + (count - 1) * step >= size):
            raise InvalidIndex(
                f"slice: {count} from {first} in steps of {step} do not fit an axis of size {size}"
            )
    return [(source.dtype, numbers[1::3])]


def _only_axis(call: Operation) -> int:
    if len(call.attributes.integers) != 1:
        raise InvalidArgument(f"{call.name} takes one parameter, the axis")
    check_axes(call.name, call.attributes.integers, len(call.operands[0].sizes))
    return int(call.attributes.integers[0])


def _take(call: Operation) -> Results:
    (source, indices), axis = call.operands, _only_axis(call)
    if indices.dtype.kind not in "biu" or not dtypes.can_cast(indices.dtype, dtypes.INT64):
        raise InvalidType(
            f"take: indices must fit int64, and cannot be {dtypes.name(indices.dtype)}"
        )
    if source.sizes[axis] == 0 and 0 not in indices.sizes:
        raise InvalidIndex(f"take: axis {axis} is empty")
    return [(source.dtype, (*source.sizes[:axis], *indices.sizes, *source.sizes[axis + 1 :]))]


def _concatenate(call: Operation) -> Results:
    axis, first = _only_axis(call), call.operands[0].sizes
    for number, operand in enumerate(call.operands):
        sizes = operand.sizes
        if (
            len(sizes) != len(first)
            or sizes[:axis] + sizes[axis + 1 :] != first[:axis] + first[axis + 1 :]
        ):
            raise InvalidArgument(
                f"concatenate along axis {axis}: operand {number} has shape {sizes}, "
                f"and operand 0 has shape {first}"
            )
    length = sum(operand.sizes[axis] for operand in call.operands)
    dtype = common_type(list({operand.dtype for operand in call.operands}))
    return [(dtype, (*first[:axis], length, *first[axis + 1 :]))]


def _contraction(call: Operation) -> Results:
    return [(call.attributes.precision.result, call.attributes.equation.shape)]


# Each has this name in NumPy and in CuPy, so adding one here is all that it takes.
UFUNCS: dict[str, np.ufunc] = {
    name: getattr(np, name)
    for name in (
        *("add", "subtract", "multiply", "divide", "floor_divide", "remainder", "power"),
        *("negative", "positive", "absolute", "conjugate", "square", "reciprocal"),
        *("exp", "log", "log1p", "log10", "sqrt", "tanh", "sin", "cos", "isnan", "isfinite"),
        *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
        *("bitwise_and", "bitwise_or", "bitwise_xor", "invert", "maximum", "minimum"),
        *("logical_and", "logical_or", "logical_not"),
    )
}

TABLE: dict[str, Row] = {
    **{name: Row(Kind.ELEMENTWISE, ufunc.nin, _elementwise) for name, ufunc in UFUNCS.items()},
    "divmod": Row(Kind.ELEMENTWISE, 2, _elementwise, parts=("floor_divide", "remainder")),
    "where": Row(Kind.ELEMENTWISE, 3, _elementwise),
    "real": Row(Kind.ELEMENTWISE, 1, _elementwise),
    "imag": Row(Kind.ELEMENTWISE, 1, _elementwise),
    "astype": Row(Kind.COPY, 1, _astype),
    "max": Row(Kind.REDUCTION, 1, _extremum),
    "min": Row(Kind.REDUCTION, 1, _extremum),
    "identity": Row(Kind.VIEW, 1, _identity),
    "transpose": Row(Kind.VIEW, 1, _transpose),
    "reshape": Row(Kind.VIEW, 1, _reshape),
    "slice": Row(Kind.VIEW, 1, _slice),
    "take": Row(Kind.COPY, 2, _take),
    "concatenate": Row(Kind.COPY, None, _concatenate),
    "einsum": Row(Kind.CONTRACTION, None, _contraction, Contraction),
    "contract": Row(Kind.CONTRACTION, None, _contraction, Contraction),
}
FUNCTIONS = [name for name, row in TABLE.items() if row.kind is not Kind.CONTRACTION]
