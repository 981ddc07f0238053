"""Making indices, and choosing elements by conditions."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._transport.handle import Handle
from ...tensor import dtypes
from ...tensor.errors import InvalidArgument, InvalidType
from .. import creation
from ..dispatch import axes_of, in_place_of, integers
from .common import on_server, operand, unless


@in_place_of(np.flatnonzero)
def flatnonzero(a: Any) -> Any:
    """Return where the flattened tensor is not 0. It waits to learn how many there are."""
    return np.nonzero(a.ravel())[0]


@in_place_of(np.argwhere)
def argwhere(a: Any) -> Any:
    """Return a row of indices for each element that is not 0. It waits to learn how many."""
    return np.stack(np.nonzero(np.atleast_1d(a)), 1)[:, : a.ndim]


@in_place_of(np.compress)
def compress(condition: Any, a: Any, axis: int | None = None, out: None = None) -> Any:
    """Keep those indices of an axis, or of the flattened tensor, where a condition holds."""
    if np.ndim(condition) != 1:
        raise InvalidArgument(
            f"compress: the condition has the shape {np.shape(condition)}, not one axis"
        )
    return np.take(on_server(a, condition)[0], flatnonzero(condition), axis)


@in_place_of(np.extract)
def extract(condition: Any, arr: Any) -> Any:
    """Return the elements where a condition holds, as a vector."""
    return compress(np.ravel(condition), arr)


@in_place_of(np.select)
def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Any:
    """Take each element from the first choice whose condition holds."""
    if len(condlist) != len(choicelist) or not len(condlist):
        raise InvalidArgument("select takes one or more conditions, and as many choices")
    if any(operand(condition).dtype != dtypes.BOOL for condition in condlist):
        raise InvalidType("select: each condition must be boolean")
    choices = [x if np.isscalar(x) else operand(x) for x in (*choicelist, default)]
    result = operand(choices.pop(-1)).astype(np.result_type(*choices, default))
    for condition, choice in zip(condlist[::-1], choices[::-1], strict=True):
        result = np.where(condition, choice, result)
    return result


@in_place_of(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    """Write `src` into `dst` where a condition holds."""
    if not isinstance(dst, Handle):
        raise InvalidType("copyto would download into an array; give it the tensor's numpy()")
    is_number = type(src) in (int, float, complex)
    source = np.result_type(dst, src) if is_number else operand(src).dtype
    dtypes.check_cast(source, dst.dtype, casting, "src")
    target: Any = dst
    src = np.array(src, dst.dtype) if is_number else operand(src).astype(dst.dtype, copy=False)
    target[...] = src if where is True else np.where(where, src, target)


@in_place_of(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: int) -> None:
    """Write values where `take_along_axis` would read them."""
    if not isinstance(arr, Handle):
        raise InvalidType("put_along_axis would download into an array; give it numpy() instead")
    if np.ndim(indices) != arr.ndim:
        raise InvalidArgument(f"put_along_axis: the indices need {arr.ndim} axes, as arr has")
    (axis,), key = axes_of("put_along_axis", axis, arr.ndim), [*np.indices(arr.shape, sparse=True)]
    key[axis] = indices
    arr[tuple(key)] = values  # type: ignore[index]


@in_place_of(np.indices)
def indices(dimensions: Any, dtype: Any = int, sparse: bool = False, *, device: Any = None) -> Any:
    """Return each element's index along each axis of a shape."""
    vectors = [creation.arange(size, dtype=dtype, device=device) for size in dimensions]
    if not (vectors or sparse):
        return creation.zeros(0, dtype, device=device)
    grids = creation.meshgrid(*vectors, sparse=sparse, indexing="ij")
    return grids if sparse else np.stack(grids)


@in_place_of(np.ix_)
def ix_(*vectors: Any) -> tuple[Any, ...]:
    """Return indices that pick every combination of these, each along an axis of its own."""
    found = []
    for axis, x in enumerate(map(operand, vectors)):
        if x.ndim != 1:
            raise InvalidArgument(f"ix_ takes vectors, not the shape {x.shape}")
        x = flatnonzero(x) if x.dtype == dtypes.BOOL else x if x.size else x.astype(np.int64)
        found.append(x.reshape([x.size if each == axis else 1 for each in range(len(vectors))]))
    return tuple(found)


def _as_index(x: Any, size: int) -> Any:
    x = operand(x)
    dtypes.check_cast(x.dtype, dtypes.INT64, "same_kind", "an index")
    return unless((x < 0) | (x >= size), x.astype(np.int64))


def _in_order(values: Sequence[Any], order: str) -> Sequence[Any]:
    """Return one value for each axis, the innermost first."""
    if order not in ("C", "F"):
        raise InvalidArgument("the order must be 'C' or 'F'")
    return values[::-1] if order == "C" else values


@in_place_of(np.unravel_index)
def unravel_index(indices: Any, shape: Any, order: str = "C") -> tuple[Any, ...]:
    """Turn indices of a flattened tensor into an index for each axis."""
    sizes, found = integers("unravel_index", shape), []
    rest = _as_index(indices, math.prod(sizes))
    for size in _in_order(sizes, order):
        rest, index = divmod(rest, size)
        found.append(index)
    return tuple(_in_order(found, order))


@in_place_of(np.ravel_multi_index)
def ravel_multi_index(multi_index: Any, dims: Any, *, order: str = "C") -> Any:
    """Turn an index for each axis into indices of the flattened tensor."""
    axes = [*zip(on_server(*multi_index), integers("ravel_multi_index", dims), strict=True)]
    flat = 0
    for index, size in _in_order(axes, order)[::-1]:
        flat = flat * size + _as_index(index, size)
    return flat
