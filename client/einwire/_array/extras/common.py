"""What the families share."""

import math
from typing import Any

import numpy as np

from ...tensor import dtypes
from ...tensor.errors import InvalidType
from ..arguments import as_operand, executor_of
from ..creation import asarray
from ..dispatch import axes_of
from ..placing import as_tensor


def operand(value: Any) -> Any:
    """Return a RemoteTensor as it is, a list of them joined, and anything else as an array."""
    return asarray(value) if executor_of([value]) else as_operand(value, "an operand")


def on_server(*values: Any) -> list[Any]:
    """Upload those that are here to where the others are. None stays None."""
    return [None if x is None else as_tensor(operand(x), values) for x in values]


def check_here(function: str, **arguments: Any) -> None:
    """Refuse a RemoteTensor for an argument that is read here, which would download it."""
    for name, value in arguments.items():
        if executor_of([value]):
            raise InvalidType(f"{function}: {name} cannot be a RemoteTensor; use its numpy()")


def inexact(x: Any) -> Any:
    """Return booleans and integers as float64, and any other tensor as it is."""
    return x.astype(dtypes.FLOAT64) if dtypes.is_exact(x.dtype) else x


def in_rows(function: str, a: Any, axis: Any, keepdims: bool) -> tuple[Any, tuple[int, ...]]:
    """Return a matrix with a row for each result of a reduction, and the shape of those results."""
    axes = axes_of(function, axis, a.ndim)
    others = [each for each in range(a.ndim) if each not in axes]
    sizes = [[a.shape[each] for each in group] for group in (others, axes)]
    kept = [1 if each in axes else size for each, size in enumerate(a.shape)]
    rows = a.transpose([*others, *axes]).reshape([*map(math.prod, sizes)])
    return rows, tuple(kept if keepdims else sizes[0])


def unless(is_wrong: Any, result: Any) -> Any:
    """Return the result, spoiled by an index error at the next wait if anything `is_wrong`."""
    true, index = on_server([True], np.any(is_wrong).astype(np.int64))
    return np.where(np.take(true, index), result, result)
