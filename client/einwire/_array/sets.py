"""Distinct elements, and membership. Of a result's size, only the number is downloaded."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from ..tensor import dtypes
from . import ordering
from .creation import full
from .data_types import converted, result_type
from .dispatch import axes_of, in_place_of
from .manipulation import concatenate, diff, moveaxis, ravel, reshape
from .placing import as_tensor
from .selection import take


class UniqueAllResult(NamedTuple):
    """The distinct values, where each first occurs, which each element is, and their counts."""

    values: Any
    indices: Any
    inverse_indices: Any
    counts: Any


class UniqueCountsResult(NamedTuple):
    """The distinct values, and how often each occurs."""

    values: Any
    counts: Any


class UniqueInverseResult(NamedTuple):
    """The distinct values, and which of them each element is."""

    values: Any
    inverse_indices: Any


def _order_of_rows(rows: Any) -> Any:
    """Return the stable order of a matrix's rows, compared from their first column on."""
    return functools.reduce(
        lambda order, column: take(order, ordering.argsort(take(column, order), stable=True)),
        rows.T[::-1],
        ordering.iota(rows._executor, len(rows)),
    )


@in_place_of(np.unique)
def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    """Return the distinct elements, or slices along an axis. They are always sorted."""
    a = as_tensor(ar)
    (at,) = (0,) if axis is None else axes_of("unique", axis, a.ndim)
    if axis is None or a.ndim == 1:
        items, shape = ravel(a), a.shape
        order = ordering.argsort(items, stable=True) if return_index or return_inverse else None
        items = ordering.sort(items) if order is None else take(items, order)
        differs = items[1:] != items[:-1]
        if equal_nan and not dtypes.is_exact(a.dtype):
            # NaNs come last.
            differs = differs & ~np.isnan(items[:-1])
    else:
        items, shape = moveaxis(a, at, 0), (a.shape[at],)
        order = _order_of_rows(reshape(items, (len(items), math.prod(items.shape[1:]))))
        items = take(items, order, 0)
        differs = (items[1:] != items[:-1]).any(tuple(range(1, a.ndim)))
    is_first = concatenate([np.ones(min(len(items), 1), bool), differs])
    (firsts,) = ordering.nonzero(is_first)
    results = [moveaxis(take(items, firsts, 0), 0, at)]
    if return_index:
        results.append(take(order, firsts))
    if return_inverse:
        results.append(reshape(take(is_first.cumsum() - 1, ordering.argsort(order)), shape))
    if return_counts:
        results.append(diff(firsts, append=len(items)))
    return results[0] if len(results) == 1 else tuple(results)


@in_place_of(np.unique_values)
def unique_values(x: Any, /) -> Any:
    """Return the distinct elements. Each NaN is distinct."""
    return unique(x, equal_nan=False)


@in_place_of(np.unique_counts)
def unique_counts(x: Any, /) -> UniqueCountsResult:
    """Return the distinct elements, and how often each occurs."""
    return UniqueCountsResult(*unique(x, return_counts=True, equal_nan=False))


@in_place_of(np.unique_inverse)
def unique_inverse(x: Any, /) -> UniqueInverseResult:
    """Return the distinct elements, and the indices that rebuild the tensor from them."""
    return UniqueInverseResult(*unique(x, return_inverse=True, equal_nan=False))


@in_place_of(np.unique_all)
def unique_all(x: Any, /) -> UniqueAllResult:
    """Return all that `unique` can."""
    return UniqueAllResult(*unique(x, True, True, True, equal_nan=False))


@in_place_of(np.isin)
def isin(
    element: Any,
    test_elements: Any,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: str | None = None,
) -> Any:
    """Say which elements are among `test_elements`. NumPy's hints on speed change nothing."""
    a, known = as_tensor(element, test_elements), ravel(as_tensor(test_elements, element))
    if not known.size:
        return full(a.shape, bool(invert), device=a.device)
    # int64 and uint64 compare exactly, but their common type rounds.
    are_exact = dtypes.is_exact(a.dtype) and dtypes.is_exact(known.dtype)
    known = ordering.sort(converted(known, known.dtype if are_exact else result_type(a, known)))
    nearest = take(known, ordering.searchsorted(known, converted(a, known.dtype)), mode="clip")
    return nearest != a if invert else nearest == a
