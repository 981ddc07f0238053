"""Changing shapes, and joining tensors. What gives a view in NumPy gives one here."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..graph import rows
from ..tensor import dtypes
from ..tensor.dtypes import Casting
from ..tensor.errors import InvalidArgument, quoted
from . import views
from .arguments import as_operand, as_operands
from .data_types import converted, result_type
from .dispatch import apply, axes_of, in_place_of, integers
from .placing import as_tensor, copy_in_order, lies_in_order


def along(a: Any, axis: int, key: Any) -> Any:
    """Index one axis."""
    return a[(*[slice(None)] * axis, key)]


@in_place_of(np.copy)
def copy(a: Any, order: str = "K") -> Any:
    """Return an independent tensor. It takes no memory until one of the two is written to."""
    return copy_in_order(as_operand(a, "the operand"), order)


@in_place_of(np.transpose)
def transpose(a: Any, axes: Any = None) -> Any:
    """Reorder the axes; by default, reverse them."""
    a = as_tensor(a, axes)
    order = axes_of("transpose", axes, a.ndim)
    if len(order) != a.ndim:
        raise InvalidArgument(f"transpose: axes {order} do not match shape {a.shape}")
    return views.transpose(a, order[::-1] if axes is None else order)


permute_dims = transpose


@in_place_of(np.swapaxes)
def swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    """Exchange two axes."""
    a = as_operand(a, "the operand")
    (first,), (second,) = axes_of("swapaxes", axis1, a.ndim), axes_of("swapaxes", axis2, a.ndim)
    return transpose(a, [{first: second, second: first}.get(axis, axis) for axis in range(a.ndim)])


@in_place_of(np.matrix_transpose)
def matrix_transpose(x: Any, /) -> Any:
    """Exchange the last two axes."""
    return swapaxes(x, -2, -1)


@in_place_of(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Any:
    """Move some axes to new places, and keep the others in order."""
    a = as_operand(a, "the operand")
    old, new = (axes_of("moveaxis", integers("moveaxis", x), a.ndim) for x in (source, destination))
    if len(old) != len(new):
        raise InvalidArgument(f"moveaxis: axes {old} do not pair up with places {new}")
    moved, others = dict(zip(new, old, strict=True)), (x for x in range(a.ndim) if x not in old)
    return transpose(a, [moved[at] if at in moved else next(others) for at in range(a.ndim)])


@in_place_of(np.reshape)
def reshape(a: Any, /, shape: Any, order: str = "C", *, copy: bool | None = None) -> Any:
    """Give the elements another shape. One size may be -1."""
    a, sizes = as_tensor(a, shape), integers("reshape", shape)
    if order == "F":
        return transpose(reshape(transpose(a), sizes[::-1], copy=copy))
    if order != "C":
        raise InvalidArgument(f"the order must be 'C' or 'F', not {quoted(order)}")
    count, known = math.prod(a.shape), -math.prod(sizes)
    if sizes.count(-1) == 1 and known > 0 and count % known == 0:
        sizes = tuple(count // known if size == -1 else size for size in sizes)
    if min(sizes, default=0) < 0 or math.prod(sizes) != count:
        raise InvalidArgument(f"cannot reshape {a.shape} into {quoted(sizes)}")
    return views.reshape(a, sizes, copy)


@in_place_of(np.ravel)
def ravel(a: Any, order: str = "C") -> Any:
    """Put the elements along one axis: as a view, if they lie in that order with no gaps."""
    a = as_operand(a, "the operand")
    return reshape(a, -1, order, copy=None if lies_in_order(a, order) else True)


@in_place_of(np.expand_dims)
def expand_dims(a: Any, axis: Any = 0) -> Any:
    """Add axes of size 1, at these places in the result."""
    a, places = as_operand(a, "the operand"), integers("expand_dims", axis)
    rank, sizes = a.ndim + len(places), iter(a.shape)
    new = axes_of("expand_dims", places, rank)
    return reshape(a, [1 if at in new else next(sizes) for at in range(rank)])


@in_place_of(np.squeeze)
def squeeze(a: Any, axis: Any = None) -> Any:
    """Remove axes of size 1; by default, all of them."""
    a = as_operand(a, "the operand")
    axes = axes_of("squeeze", axis, a.ndim)
    if axis is not None and any(a.shape[at] != 1 for at in axes):
        raise InvalidArgument(f"squeeze: axes {axes} of shape {a.shape} are not all of size 1")
    return reshape(a, [size for at, size in enumerate(a.shape) if size != 1 or at not in axes])


@in_place_of(np.flip)
def flip(m: Any, axis: Any = None) -> Any:
    """Reverse the elements along some axes; by default, along all."""
    m = as_operand(m, "the operand")
    axes = axes_of("flip", axis, m.ndim)
    return m[(*(slice(None, None, -1 if at in axes else 1) for at in range(m.ndim)), ...)]


def broadcast_shapes(*shapes: Any) -> tuple[int, ...]:
    """Return the shape that these broadcast to."""
    return rows.broadcast("broadcast_shapes", [(), *map(read_shape, shapes)])


def read_shape(shape: Any) -> tuple[int, ...]:
    """Read one size, or a sequence of them."""
    sizes = integers("shape", shape)
    if min(sizes, default=0) < 0:
        raise InvalidArgument(f"the shape {quoted(sizes)} has a negative size")
    return sizes


@in_place_of(np.broadcast_to)
def broadcast_to(array: Any, shape: Any) -> Any:
    """Repeat a tensor to fill a shape, as a view that cannot be written to."""
    array, shape = as_tensor(array, shape), read_shape(shape)
    if rows.broadcast("broadcast_to", [array.shape, shape]) != shape:
        raise InvalidArgument(f"cannot broadcast {array.shape} to {shape}")
    return views.broadcast(array, shape)


@in_place_of(np.broadcast_arrays)
def broadcast_arrays(*arrays: Any) -> tuple[Any, ...]:
    """Broadcast tensors against each other."""
    tensors = [as_tensor(x, arrays) for x in arrays]
    shape = rows.broadcast("broadcast_arrays", [x.shape for x in tensors])
    return tuple(x if x.shape == shape else views.broadcast(x, shape) for x in tensors)


@in_place_of(np.concatenate)
def concatenate(
    arrays: Sequence[Any],
    /,
    axis: int | None = 0,
    out: Any = None,
    *,
    dtype: Any = None,
    casting: Casting = "same_kind",
) -> Any:
    """Join tensors along an existing axis, or flattened."""
    operands = as_operands(arrays)
    if dtype is not None or casting != "same_kind":
        dtypes.check_casting(casting)
        dtype = result_type(*operands) if dtype is None else dtypes.canonical(dtype)
        for number, operand in enumerate(operands):
            dtypes.check_cast(operand.dtype, dtype, casting, f"operand {number}")
        operands = [converted(operand, dtype) for operand in operands]
    if axis is None:
        operands, axis = [reshape(operand, -1) for operand in operands], 0
    return apply("concatenate", operands, axes_of("concatenate", axis, operands[0].ndim))


concat = concatenate


@in_place_of(np.stack)
def stack(
    arrays: Sequence[Any],
    axis: int = 0,
    out: Any = None,
    *,
    dtype: Any = None,
    casting: Casting = "same_kind",
) -> Any:
    """Join tensors of one shape along a new axis."""
    operands = as_operands(arrays)
    shape = operands[0].shape
    for i, operand in enumerate(operands):
        if operand.shape != shape:
            raise InvalidArgument(
                f"stack: operand {i} has shape {operand.shape}, and operand 0 has shape {shape}"
            )
    (axis,) = axes_of("stack", axis, len(shape) + 1)
    parts = [reshape(x, (*shape[:axis], 1, *shape[axis:])) for x in operands]
    return concatenate(parts, axis, dtype=dtype, casting=casting)


# NumPy has this since 2.1.
@in_place_of(getattr(np, "unstack", lambda x, axis=0: tuple(np.moveaxis(x, axis, 0))))
def unstack(x: Any, /, *, axis: int = 0) -> tuple[Any, ...]:
    """Split a tensor into its slices along an axis."""
    return tuple(moveaxis(x, axis, 0))


@in_place_of(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    """Shift elements along axes, or along the flattened tensor. Those that leave come round."""
    result = a = as_tensor(a, shift)
    if axis is None:
        return reshape(roll(ravel(a), shift, 0), a.shape)
    shifts, axes = integers("roll", shift), integers("roll", axis)
    (count,) = rows.broadcast("roll", [(len(shifts),), (len(axes),)])
    for pair in range(count):
        (at,) = axes_of("roll", axes[pair % len(axes)], a.ndim)
        if cut := -shifts[pair % len(shifts)] % (a.shape[at] or 1):
            parts = [along(result, at, slice(cut, None)), along(result, at, slice(cut))]
            result = concatenate(parts, at)
    return views.copy(a) if result is a else result


def stretched(a: Any, axis: int, inner: int = 1, outer: int = 1) -> Any:
    """Repeat each element along an axis `inner` times, and the whole axis `outer` times."""
    if min(inner, outer) < 0:
        raise InvalidArgument("a number of repetitions may not be negative")
    before, size, after = a.shape[:axis], a.shape[axis], a.shape[axis + 1 :]
    spread = views.broadcast(
        reshape(a, (*before, 1, size, 1, *after)), (*before, outer, size, inner, *after)
    )
    return reshape(spread, (*before, outer * size * inner, *after), copy=True)


@in_place_of(np.tile)
def tile(A: Any, reps: Any) -> Any:
    """Repeat a whole tensor along each axis."""
    a, counts = as_tensor(A, reps), integers("tile", reps)
    result = reshape(a, (1,) * (len(counts) - a.ndim) + a.shape, copy=True)
    for axis, count in enumerate(counts, result.ndim - len(counts)):
        if count != 1:
            result = stretched(result, axis, outer=count)
    return result


@in_place_of(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    """Subtract each element from the next along an axis, `n` times over."""
    a, (n,) = as_tensor(a, prepend, append), integers("diff", n)
    if n < 0:
        raise InvalidArgument(f"diff: n may not be negative, but is {n}")
    if not n:
        return views.alias(a)
    (axis,) = axes_of("diff", axis, a.ndim)
    parts = as_operands(x for x in (prepend, a, append) if x is not None)
    if len(parts) > 1:
        edge = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
        a = concatenate([x if x.ndim else broadcast_to(x, edge) for x in parts], axis)
    for _ in range(min(n, a.shape[axis] + 1)):
        later, earlier = along(a, axis, slice(1, None)), along(a, axis, slice(-1))
        a = later != earlier if a.dtype == dtypes.BOOL else later - earlier
    return a
