"""The functions other than contractions: one table, and each one's rule for shape and type.

The client uses it to know a result without asking, and the server to check what it is sent.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from . import dtypes
from .descriptor import Descriptor, check_addressable
from .dtypes import DType
from .errors import InvalidArgument, InvalidIndex, InvalidType, Unsupported, counted, quoted
from .promotion import common_type, loop_types

# Each has this name in NumPy and in CuPy, so adding one here is all that it takes.
UFUNCS: dict[str, np.ufunc] = {
    name: getattr(np, name)
    for name in (
        *("add", "subtract", "multiply", "divide", "floor_divide", "remainder", "power"),
        *(
            "negative",
            "positive",
            "absolute",
            "conjugate",
            "square",
            "reciprocal",
            "maximum",
            "minimum",
        ),
        *("exp", "log", "log10", "sqrt", "tanh", "sin", "cos", "isnan", "isfinite"),
        *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
        *("bitwise_and", "bitwise_or", "bitwise_xor", "invert"),
        *("logical_and", "logical_or", "logical_not"),
    )
}
_OTHER_ELEMENTWISE = {"where": 3, "real": 1, "imag": 1, "astype": 1}
ELEMENTWISE = {**{name: ufunc.nin for name, ufunc in UFUNCS.items()}, **_OTHER_ELEMENTWISE}

Shape: TypeAlias = tuple[int, ...]


class Application(NamedTuple):
    """A function, its operands and its integers."""

    function: str
    operands: tuple[Descriptor, ...]
    parameters: tuple[int, ...] = ()
    dtype: DType | None = None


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


def _elementwise(call: Application) -> tuple[DType, Shape]:
    shape = broadcast(call.function, [operand.sizes for operand in call.operands])
    return loop_types(call.function, [operand.dtype for operand in call.operands])[-1], shape


def _astype(call: Application) -> tuple[DType, Shape]:
    (source,) = call.operands
    if call.dtype is None or dtypes.INT8X4 in (source.dtype, call.dtype):
        raise InvalidType("astype needs a dtype, and cannot convert to or from int8x4")
    return call.dtype, source.sizes


def _extremum(call: Application) -> tuple[DType, Shape]:
    (source,), axes = call.operands, call.parameters
    check_axes(call.function, axes, len(source.sizes))
    if any(source.sizes[axis] == 0 for axis in axes):
        raise InvalidArgument(
            f"{call.function} of no elements is undefined: the shape is {source.sizes}"
        )
    loop_types("maximum", [source.dtype] * 2)
    return source.dtype, tuple(size for axis, size in enumerate(source.sizes) if axis not in axes)


def _identity(call: Application) -> tuple[DType, Shape]:
    return call.operands[0].dtype, call.operands[0].sizes


def _transpose(call: Application) -> tuple[DType, Shape]:
    (source,), axes = call.operands, call.parameters
    check_axes("transpose", axes, len(source.sizes))
    if len(axes) != len(source.sizes):
        raise InvalidArgument(f"transpose: axes {axes} do not match shape {source.sizes}")
    return source.dtype, tuple(source.sizes[axis] for axis in axes)


def _reshape(call: Application) -> tuple[DType, Shape]:
    (source,), shape = call.operands, call.parameters
    if min(shape, default=0) < 0 or math.prod(shape[:65]) != math.prod(source.sizes):
        raise InvalidArgument(f"cannot reshape {source.sizes} into {quoted(shape)}")
    return source.dtype, shape


def _slice(call: Application) -> tuple[DType, Shape]:
    (source,), numbers = call.operands, call.parameters
    if len(numbers) != 3 * len(source.sizes):
        raise InvalidArgument("slice takes a first index, a count and a step for each axis")
    for axis, size in enumerate(source.sizes):
        first, count, step = numbers[3 * axis : 3 * axis + 3]
        if min(first, count, step - 1) < 0 or (count and first + (count - 1) * step >= size):
            raise InvalidIndex(
                f"slice: {count} from {first} in steps of {step} do not fit an axis of size {size}"
            )
    return source.dtype, numbers[1::3]


def _only_axis(call: Application) -> int:
    if len(call.parameters) != 1:
        raise InvalidArgument(f"{call.function} takes one parameter, the axis")
    check_axes(call.function, call.parameters, len(call.operands[0].sizes))
    return call.parameters[0]


def _take(call: Application) -> tuple[DType, Shape]:
    (source, indices), axis = call.operands, _only_axis(call)
    if indices.dtype.kind not in "biu" or not dtypes.can_cast(indices.dtype, dtypes.INT64):
        raise InvalidType(
            f"take: indices must fit int64, and cannot be {dtypes.name(indices.dtype)}"
        )
    if source.sizes[axis] == 0 and 0 not in indices.sizes:
        raise InvalidIndex(f"take: axis {axis} is empty")
    return source.dtype, (*source.sizes[:axis], *indices.sizes, *source.sizes[axis + 1 :])


def _concatenate(call: Application) -> tuple[DType, Shape]:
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
    return dtype, (*first[:axis], length, *first[axis + 1 :])


# For each function: how many operands it takes, or None for any number, and its rule.
TABLE: dict[str, tuple[int | None, Callable[[Application], tuple[DType, Shape]]]] = {
    **{name: (count, _elementwise) for name, count in ELEMENTWISE.items()},
    "astype": (1, _astype),
    "max": (1, _extremum),
    "min": (1, _extremum),
    "identity": (1, _identity),
    "transpose": (1, _transpose),
    "reshape": (1, _reshape),
    "slice": (1, _slice),
    "take": (2, _take),
    "concatenate": (None, _concatenate),
}


@functools.lru_cache(maxsize=1024)
def result_of(call: Application) -> Descriptor:
    """Check a call, and return its result's type and shape."""
    if call.function not in TABLE:
        raise Unsupported(
            f"there is no function {quoted(call.function)}; there are {', '.join(TABLE)}"
        )
    count, rule = TABLE[call.function]
    if count not in (None, len(call.operands)):
        raise InvalidArgument(
            f"{call.function} takes {counted(count or 0, 'operand')}, not {len(call.operands)}"
        )
    result = Descriptor(*rule(call))
    check_addressable(result, "the result")
    return result
