"""Picking elements by index or by condition."""

from typing import Any

import numpy as np

from .._transport.handle import Handle
from ..tensor import dtypes
from ..tensor.errors import InvalidArgument, InvalidIndex, InvalidType, quoted
from . import ordering, views
from .arguments import as_operand
from .dispatch import apply, axes_of, elementwise, in_place_of
from .manipulation import along, ravel, reshape, stretched
from .placing import as_tensor


@in_place_of(np.where)
def where(condition: Any, x: Any = None, y: Any = None, /) -> Any:
    """Choose from `x` where the condition holds, and else from `y`. With neither, `nonzero`."""
    if (x is None) != (y is None):
        raise InvalidType("where takes a condition and two choices, or the condition alone")
    return ordering.nonzero(condition) if x is None else elementwise("where", condition, x, y)


def _read_integers(values: Any, what: str) -> Any:
    is_empty = isinstance(values, list | tuple) and not values
    found: Any = np.zeros(0, int) if is_empty else as_operand(values, what)
    if found.dtype.kind not in "biu":
        raise InvalidType(f"{what} must be integers, not {dtypes.name(found.dtype)}")
    if found.dtype.kind == "u" and found.dtype.itemsize == 8:
        # One past int64 must not come round as a negative one, which may be valid.
        found = np.minimum(found, np.iinfo(np.int64).max)
    return found.astype(dtypes.INT64, copy=False)


@in_place_of(np.take)
def take(
    a: Any, indices: Any, axis: int | None = None, out: Any = None, mode: str = "raise"
) -> Any:
    """Pick elements along an axis, or from the flattened tensor."""
    a, indices = as_tensor(a, indices), _read_integers(indices, "take: the indices")
    if axis is None:
        a, axis = ravel(a), 0
    (axis,) = axes_of("take", axis, a.ndim)
    size = a.shape[axis]
    if mode not in ("raise", "wrap", "clip"):
        raise InvalidArgument(f"take: mode must be 'raise', 'wrap' or 'clip', not {quoted(mode)}")
    if size and mode != "raise":
        indices = indices % size if mode == "wrap" else indices.clip(0, size - 1)
    if not isinstance(indices, Handle):
        indices = np.asarray(indices)
        if (outside := indices[(indices < -size) | (indices >= size)]).size:
            raise InvalidIndex(f"take: index {outside[0]} is outside axis {axis}, of size {size}")
        if not indices.ndim:
            return views.copy(along(a, axis, int(indices)))
    return apply("take", [a, indices], [axis])


@in_place_of(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Any:
    """Pick elements along an axis, with other indices for each place on the other axes."""
    a, indices = as_tensor(arr, indices), as_operand(indices, "the indices")
    if axis is None:
        a, axis = ravel(a), 0
    (axis,) = axes_of("take_along_axis", axis, a.ndim)
    if indices.dtype.kind not in "iu" or indices.ndim != a.ndim:
        raise InvalidIndex(f"take_along_axis: the indices must be integers with {a.ndim} axes")
    key = [
        indices
        if at == axis
        else reshape(ordering.iota(a._executor, size), (size, *[1] * (a.ndim - 1 - at)))
        for at, size in enumerate(a.shape)
    ]
    return a[tuple(key)]


@in_place_of(np.repeat)
def repeat(a: Any, repeats: Any, axis: int | None = None) -> Any:
    """Repeat each element along an axis. Counts that are on the server are added up and read."""
    a, counts = as_tensor(a, repeats), _read_integers(repeats, "repeat: the counts")
    if axis is None:
        a, axis = ravel(a), 0
    (axis,) = axes_of("repeat", axis, a.ndim)
    if counts.shape in ((), (1,)):
        return stretched(a, axis, counts.item())
    if counts.shape != (a.shape[axis],):
        raise InvalidArgument(
            f"repeat: {counts.shape} counts do not fit an axis of {a.shape[axis]}"
        )
    total = int(np.where(counts.min(initial=0) < 0, -1, counts.sum()))
    if total < 0:
        raise InvalidArgument("a number of repetitions may not be negative")
    places = ordering.iota(a._executor, total)
    return take(a, ordering.searchsorted(as_tensor(counts, a).cumsum(), places, side="right"), axis)
