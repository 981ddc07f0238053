"""The functions of `numpy.linalg` that are products, or NumPy's own on the last two axes."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..graph.linalg import matrices
from ..tensor.errors import InvalidArgument, InvalidType, LinAlgError, quoted
from . import factorizations
from .arguments import as_operand, as_operands
from .dispatch import axes_of, in_place_of


@in_place_of(np.linalg.matmul)
def matmul(x1: Any, x2: Any, /) -> Any:
    """Multiply matrices, or stacks of them."""
    return np.matmul(x1, x2)


@in_place_of(np.linalg.tensordot)
def tensordot(x1: Any, x2: Any, /, *, axes: Any = 2) -> Any:
    """Sum products over pairs of axes."""
    return np.tensordot(x1, x2, axes)


@in_place_of(np.linalg.vecdot)
def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    """Sum the products of `x1`'s conjugate and `x2` along an axis."""
    return np.vecdot(x1, x2, axis=axis)  # type: ignore[call-overload]


@in_place_of(np.linalg.matrix_transpose)
def matrix_transpose(x: Any, /) -> Any:
    """Exchange the last two axes."""
    return np.swapaxes(x, -1, -2)


@in_place_of(np.linalg.diagonal)
def diagonal(x: Any, /, *, offset: int = 0) -> Any:
    """Return a diagonal of the matrices in the last two axes."""
    return np.diagonal(x, offset, -2, -1)


@in_place_of(np.linalg.trace)
def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Any:
    """Sum a diagonal of the matrices in the last two axes."""
    return np.sum(diagonal(x, offset=offset), -1, dtype)


@in_place_of(np.linalg.outer)
def outer(x1: Any, x2: Any, /) -> Any:
    """Multiply each element of one vector by each of another."""
    a, b = as_operands([x1, x2])
    if (a.ndim, b.ndim) != (1, 1):
        raise InvalidArgument(f"outer takes two vectors, and not shapes {a.shape} and {b.shape}")
    return a[:, None] * b


@in_place_of(np.linalg.cross)
def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    """Return the cross products of the vectors along an axis."""
    a, b = as_operands([x1, x2])
    if any(x.shape[axes_of("cross", axis, x.ndim)[0]] != 3 for x in (a, b)):
        raise InvalidArgument(f"cross: axis {axis} of {a.shape} and {b.shape} must have size 3")
    return np.cross(a, b, axis=axis)


@in_place_of(np.linalg.matrix_power)
def matrix_power(a: Any, n: int) -> Any:
    """Raise square matrices to an integer power, by repeated squaring."""
    a = as_operand(a, "the matrix")
    matrices("matrix_power", a.shape, square=True)
    try:
        n = operator.index(n)
    except TypeError:
        raise InvalidType(f"matrix_power: {quoted(n)} is not an integer") from None
    if not n:
        stack = np.broadcast_to(False, a.shape)
        return (factorizations.compared("equal", a) | stack).astype(a.dtype)
    result = base = factorizations.inv(a) if n < 0 else a.astype(a.dtype)
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result


@in_place_of(np.linalg.multi_dot)
def multi_dot(arrays: Sequence[Any], *, out: Any = None) -> Any:
    """Multiply matrices in the cheapest order. The first and the last may be vectors."""
    operands = as_operands(arrays)
    if (count := len(operands)) < 2:
        raise InvalidArgument("multi_dot needs at least two arrays")
    if count == 2:
        return np.dot(*operands)
    ends = [end for end, x in ((0, operands[0]), (count, operands[-1])) if x.ndim != 1]
    labelled, size = list[Any](), None
    for at, x in enumerate(operands):
        modes = [mode for mode in (at, at + 1) if 0 < mode < count or mode in ends]
        if x.ndim != len(modes) or size not in (None, x.shape[0]):
            raise LinAlgError(f"multi_dot: array {at}, of shape {x.shape}, does not fit the others")
        labelled, size = [*labelled, x, modes], x.shape[-1]
    return np.einsum(*labelled, ends)
