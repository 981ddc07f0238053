"""The methods `reduce`, `accumulate` and `outer` of NumPy's ufuncs."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..tensor import dtypes, promotion
from ..tensor.errors import InvalidArgument
from . import ordering, statistics
from .arguments import as_operand
from .data_types import converted
from .dispatch import OVERRIDES, axes_of, in_place_of
from .manipulation import along, broadcast_to, concatenate, moveaxis, reshape
from .placing import as_tensor

# These may be grouped in any way, so a tree of element-wise calls reduces them.
_ASSOCIATIVE = (
    *(np.add, np.multiply, np.maximum, np.minimum, np.fmax, np.fmin, np.logaddexp, np.logaddexp2),
    *(np.logical_and, np.logical_or, np.logical_xor, np.bitwise_and, np.bitwise_or, np.bitwise_xor),
)
_REDUCTIONS: dict[np.ufunc, Callable[..., Any]] = {
    np.maximum: statistics.max,
    np.minimum: statistics.min,
    np.logical_and: statistics.min,
    np.logical_or: statistics.max,
}
_WIDENING: dict[np.ufunc, tuple[Callable[..., Any], Callable[..., Any]]] = {
    np.add: (statistics.sum, ordering.cumulative_sum),
    np.multiply: (ordering.prod, ordering.cumulative_prod),
}


def _in_own_type(ufunc: np.ufunc, a: Any, dtype: Any) -> Any:
    """Convert to the type that the ufunc gives."""
    a = a if dtype is None else converted(a, dtypes.canonical(dtype))
    return converted(a, promotion.loop_types(ufunc.__name__, [a.dtype] * 2)[-1])


def _register(ufunc: np.ufunc) -> None:
    @in_place_of(ufunc.reduce)
    def reduce(
        array: Any,
        axis: Any = 0,
        dtype: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        a = as_tensor(array, where)
        axes = axes_of("reduce", None if not a.ndim and axis == 0 else axis, a.ndim)
        if ufunc in _WIDENING:
            return _WIDENING[ufunc][0](a, axes, dtype, None, keepdims, initial, where)
        a = _in_own_type(ufunc, a, dtype)
        if initial is None and ufunc.identity is not None:
            # The identity of bitwise_and is -1, which stands for all bits in any type.
            initial = np.array(ufunc.identity).astype(a.dtype)
        if ufunc in _REDUCTIONS:
            return _REDUCTIONS[ufunc](a, axes, None, keepdims, initial, where)
        return _by_halves(ufunc, a, axes, keepdims, initial, where)

    @in_place_of(ufunc.accumulate)
    def accumulate(array: Any, axis: int = 0, dtype: Any = None, out: Any = None) -> Any:
        a = as_tensor(array)
        (axis,) = axes_of("accumulate", axis, a.ndim)
        if ufunc in _WIDENING:
            return _WIDENING[ufunc][1](a, axis=axis, dtype=dtype)
        a, reach = _in_own_type(ufunc, a, dtype).copy(), 1
        while reach < a.shape[axis]:
            joined = ufunc(along(a, axis, slice(-reach)), along(a, axis, slice(reach, None)))
            a, reach = concatenate([along(a, axis, slice(reach)), joined], axis), 2 * reach
        return a


def _by_halves(
    ufunc: np.ufunc, a: Any, axes: tuple[int, ...], keepdims: bool, initial: Any, where: Any
) -> Any:
    name, count = f"{ufunc.__name__}.reduce", math.prod(a.shape[axis] for axis in axes)
    if initial is None and not (count and where is True):
        raise InvalidArgument(f"{name} needs initial, with where or with no elements")
    shape = statistics.reduced_shape(a, axes, keepdims)
    # fmax and fmin have no identity, but are not changed by repeating the initial value.
    neutral = initial if ufunc.identity is None else np.array(ufunc.identity).astype(a.dtype)
    a = moveaxis(statistics.masked(a, where, neutral), axes, range(len(axes)))
    a = reshape(a, (count, *shape))
    if initial is not None:
        first = as_tensor(statistics.scalar(initial, a.dtype), a)
        a = concatenate([broadcast_to(first, (1, *shape)), a])
    while half := len(a) // 2:
        joined = ufunc(a[:half], a[half : 2 * half])
        a = concatenate([joined, a[-1:]]) if len(a) % 2 else joined
    return a[0].copy()


def _outer(ufunc: np.ufunc) -> Callable[..., Any]:
    def outer(a: Any, b: Any, /, **keywords: Any) -> Any:
        a, b = as_operand(a, "operand 0"), as_operand(b, "operand 1")
        return OVERRIDES[ufunc](reshape(a, a.shape + (1,) * b.ndim), b, **keywords)

    return outer


def method_of(ufunc: np.ufunc, name: str) -> Callable[..., Any] | None:
    """Return what does the work of a ufunc's method, if anything does."""
    if name == "outer" and ufunc in OVERRIDES:
        return _outer(ufunc)
    return OVERRIDES.get(getattr(ufunc, name))


for _ufunc in _ASSOCIATIVE:
    _register(_ufunc)
