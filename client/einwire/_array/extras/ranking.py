"""Partial orders, orders by several keys, and sets."""

from typing import Any

import numpy as np

from ...tensor.errors import InvalidArgument, quoted
from ..dispatch import in_place_of, integers
from .common import on_server


def _check_kth(a: Any, kth: Any, axis: int | None) -> None:
    size = np.size(a, axis)
    if size and not all(-size <= k < size for k in integers("partition", kth)):
        raise InvalidArgument(f"partition: kth {quoted(kth)} is outside an axis of size {size}")


@in_place_of(np.partition)
def partition(a: Any, kth: Any, axis: int | None = -1) -> Any:
    """Put the `kth` least in its place, with nothing greater before it. It sorts fully."""
    _check_kth(a, kth, axis)
    return np.sort(a, axis)


@in_place_of(np.argpartition)
def argpartition(a: Any, kth: Any, axis: int | None = -1) -> Any:
    """Return the indices that `partition` would pick."""
    _check_kth(a, kth, axis)
    return np.argsort(a, axis)


@in_place_of(np.lexsort)
def lexsort(keys: Any, axis: int = -1) -> Any:
    """Return the indices that sort by the last key, its ties by the one before, and so on."""
    first, *others = on_server(*keys)
    if any(key.shape != first.shape for key in others):
        raise InvalidArgument("lexsort: the keys must all have one shape")
    order = np.argsort(first, axis, stable=True)
    for key in others:
        within = np.argsort(np.take_along_axis(key, order, axis), axis, stable=True)
        order = np.take_along_axis(order, within, axis)
    return order


@in_place_of(np.union1d)
def union1d(ar1: Any, ar2: Any) -> Any:
    """Return the values that are in either tensor, sorted."""
    return np.unique(np.append(ar1, ar2))


@in_place_of(np.intersect1d)
def intersect1d(ar1: Any, ar2: Any) -> Any:
    """Return the values that are in both tensors, sorted."""
    both = np.sort(np.append(np.unique(ar1), np.unique(ar2)))
    return both[1:][both[1:] == both[:-1]]


@in_place_of(np.setdiff1d)
def setdiff1d(ar1: Any, ar2: Any) -> Any:
    """Return the values that are only in the first tensor, sorted."""
    values = np.unique(on_server(ar1, ar2)[0])
    return values[~np.isin(values, ar2)]
