"""Joining, splitting, padding and turning tensors."""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...tensor.errors import InvalidArgument, InvalidType, quoted
from .. import views
from ..dispatch import axes_of, in_place_of, integers
from ..manipulation import along
from .common import check_here, on_server, operand

_PADS_BY_INDEX = ("edge", "reflect", "symmetric", "wrap")
_PADS_BY_REDUCTION: dict[str, Any] = {
    "maximum": np.max,
    "minimum": np.min,
    "mean": np.mean,
    "median": np.median,
}


def _with_axes(x: Any, rank: int) -> Any:
    """Return a tensor with new first axes, if it has fewer than `rank`."""
    x = operand(x)
    return x[(None,) * (rank - x.ndim)] if x.ndim < rank else x


def _one_or_all(results: list[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


@in_place_of(np.atleast_1d)
def atleast_1d(*arrays: Any) -> Any:
    """Give each tensor one axis or more."""
    return _one_or_all([_with_axes(x, 1) for x in arrays])


@in_place_of(np.atleast_2d)
def atleast_2d(*arrays: Any) -> Any:
    """Give each tensor two axes or more."""
    return _one_or_all([_with_axes(x, 2) for x in arrays])


@in_place_of(np.atleast_3d)
def atleast_3d(*arrays: Any) -> Any:
    """Give each tensor three axes or more."""
    return _one_or_all([x[..., None] if x.ndim < 3 else x for x in map(np.atleast_2d, arrays)])


@in_place_of(np.hstack)
def hstack(tup: Sequence[Any], **options: Any) -> Any:
    """Join along the second axis, or along the only one."""
    parts = [_with_axes(x, 1) for x in tup]
    return np.concatenate(parts, int(parts[0].ndim > 1), **options)


@in_place_of(np.vstack)
def vstack(tup: Sequence[Any], **options: Any) -> Any:
    """Join along the first axis, with vectors as rows."""
    return np.concatenate([_with_axes(x, 2) for x in tup], **options)


@in_place_of(np.dstack)
def dstack(tup: Sequence[Any]) -> Any:
    """Join along the third axis."""
    return np.concatenate([atleast_3d(x) for x in tup], 2)


@in_place_of(np.column_stack)
def column_stack(tup: Sequence[Any]) -> Any:
    """Join along the second axis, with vectors as columns."""
    return np.concatenate([x if np.ndim(x) > 1 else _with_axes(x, 2).T for x in tup], 1)


@in_place_of(np.block)
def block(arrays: Any) -> Any:
    """Join nested lists of tensors, the innermost along the last axis."""

    def leaves(nest: Any, depth: int) -> list[tuple[int, int]]:
        if isinstance(nest, tuple):
            raise InvalidType("block takes nested lists, not tuples")
        if not isinstance(nest, list):
            return [(depth, np.ndim(nest))]
        return [leaf for each in nest for leaf in leaves(each, depth + 1)]

    def joined(nest: Any, depth: int) -> Any:
        if not depth:
            return _with_axes(nest, rank)
        return np.concatenate([joined(each, depth - 1) for each in nest], -depth)

    depths, ranks = zip(*leaves(arrays, 0), strict=True)
    if len(set(depths)) > 1:
        raise InvalidArgument("block: the lists are not all nested equally deep")
    rank = max(*depths, *ranks)
    return joined(arrays, depths[0]) if depths[0] else arrays.copy()


@in_place_of(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    """Return views of the parts between indices, or of so many parts of nearly one length."""
    check_here("split", indices_or_sections=indices_or_sections)
    (axis,), cuts = axes_of("split", axis, ary.ndim), indices_or_sections
    if not np.ndim(cuts):
        if cuts < 1:
            raise InvalidArgument(f"split: cannot make {cuts} parts")
        length, longer = divmod(ary.shape[axis], int(cuts))
        cuts = [part * length + min(part, longer) for part in range(1, int(cuts))]
    return [along(ary, axis, slice(*ends)) for ends in itertools.pairwise([0, *cuts, None])]


@in_place_of(np.split)
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    """Return views of the parts between indices, or of so many equal parts."""
    parts = array_split(ary, indices_or_sections, axis)
    if not np.ndim(indices_or_sections) and ary.shape[axis] % len(parts):
        raise InvalidArgument(f"split: {ary.shape[axis]} does not make {len(parts)} equal parts")
    return parts


@in_place_of(np.hsplit)
def hsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    """Split along the second axis, or along the only one."""
    return split(ary, indices_or_sections, int(ary.ndim > 1))


@in_place_of(np.vsplit)
def vsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    """Split along the first of two axes or more."""
    return split(ary, indices_or_sections, -max(ary.ndim, 2))


@in_place_of(np.dsplit)
def dsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    """Split along the third axis."""
    return split(ary, indices_or_sections, 2)


@in_place_of(np.append)
def append(arr: Any, values: Any, axis: int | None = None) -> Any:
    """Join two tensors along an axis, or flattened."""
    return np.concatenate([operand(arr), operand(values)], axis)


def _with_one_axis(function: str, arr: Any, axis: int | None) -> tuple[Any, int]:
    return (arr.ravel(), 0) if axis is None else (arr, axes_of(function, axis, arr.ndim)[0])


@in_place_of(np.delete)
def delete(arr: Any, obj: Any, axis: int | None = None) -> Any:
    """Return a tensor without some indices of an axis."""
    check_here("delete", obj=obj)
    arr, axis = _with_one_axis("delete", arr, axis)
    return np.take(arr, np.delete(np.arange(arr.shape[axis]), obj), axis)


@in_place_of(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Any:
    """Return a tensor with values before some indices of an axis."""
    check_here("insert", obj=obj)
    arr, values = on_server(arr, values)
    arr, axis = _with_one_axis("insert", arr, axis)
    values, size = _with_axes(values, arr.ndim).astype(arr.dtype), arr.shape[axis]
    if not (isinstance(obj, slice) or np.ndim(obj)):
        values = np.moveaxis(values, 0, axis)
    count = len(np.insert(np.empty(size, bool), obj, True)) - size
    count = values.shape[axis] if count == 1 else count
    values = np.broadcast_to(values, (*arr.shape[:axis], count, *arr.shape[axis + 1 :]))
    order = np.insert(np.arange(size), obj, np.arange(size, size + count))
    return np.take(np.concatenate([arr, values], axis), order, axis)


@in_place_of(np.pad)
def pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Any:
    """Extend each axis at its ends, with constants, or with what the tensor has along that axis."""
    check_here("pad", pad_width=pad_width)
    if mode not in ("constant", *_PADS_BY_INDEX, *_PADS_BY_REDUCTION):
        raise InvalidArgument(f"pad of a RemoteTensor has no mode {quoted(mode)}")
    if isinstance(pad_width, dict):
        given = dict(zip(axes_of("pad", [*pad_width], array.ndim), pad_width.values(), strict=True))
        pad_width = [np.broadcast_to(given.get(axis, 0), 2) for axis in range(array.ndim)]
    widths = np.broadcast_to(pad_width, (array.ndim, 2))
    if min(integers("pad", widths.ravel()), default=0) < 0:
        raise InvalidArgument(f"pad: a width is negative in {quoted(pad_width)}")
    constants = np.broadcast_to(constant_values, widths.shape) if mode == "constant" else None
    array = array.copy()
    for axis in np.flatnonzero(widths.any(1)).tolist():
        size, (before, after) = array.shape[axis], widths[axis].tolist()
        if mode in _PADS_BY_INDEX:
            indices = np.pad(np.arange(size), (before, after), mode)  # type: ignore[call-overload]
            ends = [np.take(array, x, axis) for x in (indices[:before], indices[before + size :])]
        else:
            fills = constants[axis] if constants is not None else [_reduced(array, mode, axis)] * 2
            ends = [
                np.broadcast_to(
                    fill.astype(array.dtype), (*array.shape[:axis], width, *array.shape[axis + 1 :])
                )
                for fill, width in zip(fills, (before, after), strict=True)
            ]
        array = np.concatenate([ends[0], array, ends[1]], axis)
    return array


def _reduced(array: Any, mode: str, axis: int) -> Any:
    result = _PADS_BY_REDUCTION[mode](array, axis, keepdims=True)
    return np.round(result) if array.dtype.kind in "iu" else result


@in_place_of(np.rollaxis)
def rollaxis(a: Any, axis: int, start: int = 0) -> Any:
    """Return a view with an axis moved to just before another."""
    (axis,) = axes_of("rollaxis", axis, a.ndim)
    (start,) = (start,) if start == a.ndim else axes_of("rollaxis", start, a.ndim)
    return np.moveaxis(a, axis, start - (axis < start))


@in_place_of(np.fliplr)
def fliplr(m: Any) -> Any:
    """Return a view with the second axis reversed."""
    return np.flip(m, 1)


@in_place_of(np.flipud)
def flipud(m: Any) -> Any:
    """Return a view with the first axis reversed."""
    return np.flip(m, 0)


@in_place_of(np.rot90)
def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Any:
    """Return a view turned by `k` right angles, from the first of two axes to the second."""
    first, second = axes_of("rot90", axes, m.ndim)
    turned = m[...]
    for _ in range(operator.index(k) % 4):
        turned = np.flip(turned, second).swapaxes(first, second)
    return turned


@in_place_of(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(
    x: Any, window_shape: Any, axis: Any = None, *, subok: bool = False, writeable: bool = False
) -> Any:
    """Return a read-only view with each window along new last axes."""
    name, rank = "sliding_window_view", x.ndim
    lengths, axes = (
        integers(name, window_shape),
        range(rank) if axis is None else integers(name, axis),
    )
    if writeable or len(lengths) != len(axes):
        raise InvalidArgument(f"{name} takes one length for each axis, and is never writeable")
    for length, (each,) in zip(lengths, (axes_of(name, each, rank) for each in axes), strict=True):
        x = views.windows(x, each, length)
    return x
