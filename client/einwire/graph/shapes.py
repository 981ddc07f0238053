"""The rows that view, copy or reduce tensors."""

import math

from ..tensor import dtypes
from ..tensor.descriptor import Descriptor, check_addressable, reach
from ..tensor.errors import InvalidArgument, InvalidIndex, InvalidType, quoted
from ..tensor.promotion import common_type, loop_types
from .rows import Kind, Operation, Results, Row, Shape, broadcast, check_axes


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
    _check_indices(call, indices)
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


def _window(call: Operation, numbers: tuple[int, ...], offset: int) -> Shape:
    """Check sizes, and then as many strides, against the first operand as if it were row-major."""
    source, rank = call.operands[0], len(numbers) // 2
    window = Descriptor(source.dtype, numbers[:rank], numbers[rank:])
    if offset < 0 or (reach(window) and offset + reach(window) > math.prod(source.sizes)):
        raise InvalidIndex(f"{call.name}: the window reaches outside shape {source.sizes}")
    return window.sizes


def _strided(call: Operation) -> Results:
    offset, *numbers = call.attributes.integers or (-1,)
    return [(call.operands[0].dtype, _window(call, tuple(numbers), offset))]


def _check_indices(call: Operation, indices: Descriptor) -> None:
    if indices.dtype.kind not in "biu" or not dtypes.can_cast(indices.dtype, dtypes.INT64):
        raise InvalidType(
            f"{call.name}: indices must fit int64, and cannot be {dtypes.name(indices.dtype)}"
        )


def _position(call: Operation) -> Results:
    _check_indices(call, call.operands[0])
    if len(call.attributes.integers) != 1 or call.attributes.integers[0] < 0:
        raise InvalidArgument("position takes one parameter, the size of an axis")
    return [(dtypes.INT64, call.operands[0].sizes)]


def _assign(call: Operation) -> Results:
    whole, offsets, values = call.operands
    _check_indices(call, offsets)
    shape = offsets.sizes + _window(call, call.attributes.integers, 0)
    check_addressable(Descriptor(dtypes.INT64, shape), "what is written")
    if math.prod(shape[len(offsets.sizes) :]) > math.prod(whole.sizes) and 0 not in shape:
        raise InvalidArgument(f"assign: the window has more elements than shape {whole.sizes}")
    if values.dtype != whole.dtype or broadcast("assign", [shape, values.sizes]) != shape:
        raise InvalidArgument(f"assign: {values} cannot fill {whole.dtype} of shape {shape}")
    return _identity(call)


ROWS = {
    "strided": Row(Kind.VIEW, 1, _strided),
    "copy": Row(Kind.COPY, 1, _identity),
    "position": Row(Kind.COPY, 1, _position),
    "assign": Row(Kind.WRITE, 3, _assign),
    "astype": Row(Kind.COPY, 1, _astype),
    "max": Row(Kind.REDUCTION, 1, _extremum),
    "min": Row(Kind.REDUCTION, 1, _extremum),
    "identity": Row(Kind.VIEW, 1, _identity),
    "transpose": Row(Kind.VIEW, 1, _transpose),
    "reshape": Row(Kind.VIEW, 1, _reshape),
    "slice": Row(Kind.VIEW, 1, _slice),
    "take": Row(Kind.COPY, 2, _take),
    "concatenate": Row(Kind.COPY, None, _concatenate),
}
