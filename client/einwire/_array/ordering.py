"""Sorting, searching and running totals."""

import math
from typing import Any

import numpy as np

from .._transport.handle import Constant
from ..tensor import dtypes
from ..tensor.errors import InvalidArgument, InvalidType, quoted
from . import requests, statistics
from .arguments import as_operand, as_operands
from .data_types import astype
from .dispatch import apply, axes_of, in_place_of
from .manipulation import reshape, transpose


def iota(executor: Any, count: int) -> Any:
    """Return 0 to `count` - 1 as int64, made on an executor's server."""
    first = [np.zeros((), np.int64).view(Constant)]
    request = requests.apply("iota", requests.layouts(first), (count,), None)
    return executor.submit(request, first, keep=True)


def _lines(function: str, a: Any, axis: Any) -> tuple[Any, int]:
    """Read an `axis` argument that is one axis, or None for the flattened tensor."""
    a = as_operand(a, "the operand")
    if np.iterable(axis):
        raise InvalidType(f"{function} takes one axis, not {quoted(axis)}")
    if a.ndim != 1 and (axis is None or not a.ndim):
        a = reshape(a, -1)
    return a, axes_of(function, axis, a.ndim)[0]


def _sorted(
    function: str, a: Any, axis: Any, kind: Any, order: Any, stable: Any, descending: bool
) -> Any:
    if order is not None:
        raise InvalidArgument(f"{function}: order is for fields, and a RemoteTensor has none")
    if kind is not None:
        if stable is not None:
            raise InvalidArgument(f"{function} takes kind or stable, not both")
        if not isinstance(kind, str) or kind[:1].lower() not in ("q", "h", "m", "s"):
            raise InvalidArgument(
                f"{function}: kind must be 'quicksort', 'heapsort', 'mergesort' or 'stable', "
                f"not {quoted(kind)}"
            )
        stable = kind[0].lower() in "ms"
    elif stable is None:
        # Among equal values, only the signs of zeros would show the order.
        stable = function == "argsort"
    a, axis = _lines(function, a, axis)
    return apply(function, [a], [axis, int(bool(descending)), int(bool(stable))])


@in_place_of(np.sort)
def sort(
    a: Any,
    axis: int | None = -1,
    kind: str | None = None,
    order: None = None,
    *,
    descending: bool = False,
    stable: bool | None = None,
) -> Any:
    """Return a copy that is sorted along an axis. NaN counts as greater than any number."""
    if axis is not None:
        axes_of("sort", axis, np.ndim(a))
    return _sorted("sort", a, axis, kind, order, stable, descending)


@in_place_of(np.argsort)
def argsort(
    a: Any,
    axis: int | None = -1,
    kind: str | None = None,
    order: None = None,
    *,
    descending: bool = False,
    stable: bool | None = None,
) -> Any:
    """Return the indices that sort along an axis. By default equal elements keep their order."""
    return _sorted("argsort", a, axis, kind, order, stable, descending)


def _position(function: str, a: Any, axis: Any, keepdims: bool) -> Any:
    lines, at = _lines(function, a, axis)
    result = apply(function, [lines], [at])
    shape = [1 if axis is None or each == at else size for each, size in enumerate(np.shape(a))]
    return reshape(result, shape) if keepdims else result


@in_place_of(np.argmax)
def argmax(a: Any, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Any:
    """Return the index of the first greatest element, or of the first NaN."""
    return _position("argmax", a, axis, keepdims)


@in_place_of(np.argmin)
def argmin(a: Any, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Any:
    """Return the index of the first least element, or of the first NaN."""
    return _position("argmin", a, axis, keepdims)


@in_place_of(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    """Return where each of `v` would go in `a`, which is sorted, or would be by `sorter`."""
    a, v = as_operands([a, v])
    if side not in ("left", "right"):
        raise InvalidArgument(f"searchsorted: side must be 'left' or 'right', not {quoted(side)}")
    if sorter is not None:
        sorter = as_operand(sorter, "sorter")
        if sorter.shape != a.shape:
            raise InvalidArgument(f"searchsorted: sorter has shape {sorter.shape}, not {a.shape}")
        a = np.take(a, sorter, axis=0)
    return apply("searchsorted", [a, v], [int(side == "right")])


@in_place_of(np.nonzero)
def nonzero(a: Any) -> tuple[Any, ...]:
    """Return the indices of the elements that are not zero, by axis. It waits for their count."""
    a = as_operand(a, "the operand")
    truths = a if a.dtype == dtypes.BOOL else astype(a, dtypes.BOOL)
    found = apply("nonzero", [truths], [int(statistics.sum(truths))])
    return found if isinstance(found, tuple) else (found,)


def _total(function: str, a: Any, axis: Any, dtype: Any, *initial: bool) -> Any:
    a, axis = _lines(function, a, axis)
    if dtype is not None:
        dtype = dtypes.canonical(dtype)
        if not dtypes.can_cast(a.dtype, dtype):
            # Each element is rounded first, even if the total is then kept in a wider type.
            a = astype(a, dtype)
    return apply(function, [a], [axis, *(int(bool(x)) for x in initial)], dtype)


def _needed(function: str, x: Any, axis: int | None) -> int | None:
    if axis is None and np.ndim(x) > 1:
        raise InvalidArgument(f"{function} needs an axis, as the shape is {np.shape(x)}")
    return axis


# NumPy has had these two since 2.1. Before that, the two after them take their places.
@in_place_of(getattr(np, "cumulative_sum", np.cumsum))
def cumulative_sum(
    x: Any,
    /,
    *,
    axis: int | None = None,
    dtype: Any = None,
    out: Any = None,
    include_initial: bool = False,
) -> Any:
    """Return the running sums along an axis, from 0 if `include_initial`."""
    axis = _needed("cumulative_sum", x, axis)
    return _total("cumulative_sum", x, axis, dtype, include_initial)


@in_place_of(getattr(np, "cumulative_prod", np.cumprod))
def cumulative_prod(
    x: Any,
    /,
    *,
    axis: int | None = None,
    dtype: Any = None,
    out: Any = None,
    include_initial: bool = False,
) -> Any:
    """Return the running products along an axis, from 1 if `include_initial`."""
    axis = _needed("cumulative_prod", x, axis)
    return _total("cumulative_prod", x, axis, dtype, include_initial)


@in_place_of(np.cumsum)
def cumsum(a: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any:
    """Return the running sums along an axis, or of the flattened tensor."""
    return _total("cumulative_sum", a, axis, dtype, False)


@in_place_of(np.cumprod)
def cumprod(a: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any:
    """Return the running products along an axis, or of the flattened tensor."""
    return _total("cumulative_prod", a, axis, dtype, False)


@in_place_of(np.prod)
def prod(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    """Multiply along axes. Booleans and integers are multiplied in 64 bits, as in NumPy."""
    a = statistics.masked(as_operand(a, "the operand"), where, 1)
    axes, shape = sorted(axes_of("prod", axis, a.ndim)), a.shape
    kept = [each for each in range(a.ndim) if each not in axes]
    if len(axes) != 1:
        sizes = [*(shape[each] for each in kept), math.prod(shape[each] for each in axes)]
        a = reshape(transpose(a, kept + axes), sizes)
    result = _total("prod", a, axes[0] if len(axes) == 1 else -1, dtype)
    if initial is not None:
        result = result * statistics.scalar(initial, result.dtype)
    ones = [size if each in kept else 1 for each, size in enumerate(shape)]
    return reshape(result, ones) if keepdims else result
