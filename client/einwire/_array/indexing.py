"""NumPy's basic indexing, as a slice, any reversals, and a reshape."""

import operator
from typing import Any

import numpy as np

from .._transport.handle import Constant, Handle
from ..tensor.errors import InvalidIndex, counted, quoted
from .dispatch import apply


def index(tensor: Handle, key: Any) -> Any:
    """Return `tensor[key]`."""
    numbers: list[int] = []
    shape, backwards, starts = [], [], []
    for item in _spelled_out(key if isinstance(key, tuple) else (key,), tensor.ndim):
        if item is None:
            shape.append(1)
            continue
        axis = len(numbers) // 3
        picked = _picked(item, tensor.shape[axis], axis)
        if isinstance(item, slice):
            shape.append(len(picked))
        if picked.step < 0 and len(picked) > 1:
            backwards.append(axis)
        starts.append(min(picked[0], picked[-1]) if picked else 0)
        numbers += (0, len(picked), abs(picked.step) if len(picked) > 1 else 1)
    # Where it starts is an input of the graph, so that a loop over rows has one graph and one plan.
    result = apply("slice", [tensor], numbers, starts=starts)
    for axis in backwards:
        # Strides are never negative, so a reversal is a copy.
        result = apply("take", [result, np.arange(result.shape[axis])[::-1].view(Constant)], [axis])
    return result if result.shape == tuple(shape) else apply("reshape", [result], shape)


def _spelled_out(key: tuple[Any, ...], rank: int) -> tuple[Any, ...]:
    """Replace the ellipsis, written or implied, by whole slices."""
    dots = [at for at, item in enumerate(key) if item is ...]
    used = sum(item is not None for item in key) - len(dots)
    if len(dots) > 1:
        raise InvalidIndex("an index may have only one ellipsis")
    if used > rank:
        raise InvalidIndex(
            f"{used} indices are too many for a tensor of {counted(rank, 'axis', 'axes')}"
        )
    at = dots[0] if dots else len(key)
    return (*key[:at], *[slice(None)] * (rank - used), *key[at + 1 :])


def _picked(item: Any, size: int, axis: int) -> range:
    try:
        if isinstance(item, slice):
            return range(size)[item]
        if isinstance(item, bool | np.bool_):
            raise TypeError
        position = operator.index(item)
    except (TypeError, ValueError):
        raise InvalidIndex(
            f"a RemoteTensor takes integers, slices, None and an ellipsis as an index, not "
            f"{quoted(item)}; use take() or where() for arrays"
        ) from None
    if not -size <= position < size:
        raise InvalidIndex(f"index {position} is outside axis {axis}, of size {size}")
    return range(position % size, position % size + 1)
