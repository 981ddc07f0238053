"""Diagonals, and products of vectors and matrices."""

from typing import Any

import numpy as np

from ...tensor.errors import InvalidArgument
from .. import creation, views
from ..arguments import as_operands
from ..dispatch import axes_of, in_place_of
from .common import operand


@in_place_of(np.identity)
def identity(n: int, dtype: Any = None, *, device: Any = None) -> Any:
    """Return the square matrix with ones on its diagonal."""
    return creation.eye(n, dtype=dtype, device=device)


@in_place_of(np.tri)
def tri(N: int, M: int | None = None, k: int = 0, dtype: Any = None, *, device: Any = None) -> Any:
    """Return a matrix with ones on diagonal `k` and below it, and zeros above."""
    return np.tril(creation.ones((N, N if M is None else M), dtype, device=device), k)


@in_place_of(np.diagonal)
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    """Return a read-only view with a diagonal of two axes as its last axis."""
    a = np.moveaxis(a, axes_of("diagonal", (axis1, axis2), a.ndim), (-2, -1))
    a = a[..., max(-offset, 0) :, max(offset, 0) :]
    *others, rows, columns = range(a.ndim)
    shape = (*a.shape[:-2], min(a.shape[-2:]))
    return views.restrided(a, shape, [*([axis] for axis in others), [rows, columns]])


@in_place_of(np.trace)
def trace(
    a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: None = None
) -> Any:
    """Add up a diagonal of two axes."""
    return np.sum(diagonal(a, offset, axis1, axis2), -1, dtype)


@in_place_of(np.diagflat)
def diagflat(v: Any, k: int = 0) -> Any:
    """Return the matrix that has the flattened tensor on a diagonal, and zeros elsewhere."""
    size = v.size + abs(k)
    flat = np.zeros_like(v, shape=size * size)
    flat[max(k, -k * size) :: size + 1][: v.size] = v.ravel()
    return flat.reshape(size, size)


@in_place_of(np.diag)
def diag(v: Any, k: int = 0) -> Any:
    """Return a matrix's diagonal, or the matrix that has a vector on one."""
    if v.ndim not in (1, 2):
        raise InvalidArgument(f"diag takes a vector or a matrix, not the shape {v.shape}")
    return diagflat(v, k) if v.ndim == 1 else diagonal(v, k)


@in_place_of(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    """Write values, repeated as needed, along the diagonal."""
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise InvalidArgument(
            f"fill_diagonal takes a matrix or equal axes, not the shape {a.shape}"
        )
    if wrap and a.ndim == 2:
        index = np.unravel_index(np.arange(0, a.size, a.shape[1] + 1), a.shape)
    else:
        index = (np.arange(min(a.shape)),) * a.ndim
    values = operand(val).ravel()
    if values.size:
        a[index] = values[np.arange(len(index[0])) % values.size]


@in_place_of(np.vander)
def vander(x: Any, N: int | None = None, increasing: bool = False) -> Any:
    """Return a row of powers for each element of a vector."""
    if x.ndim != 1:
        raise InvalidArgument(f"vander takes a vector, not the shape {x.shape}")
    exponents = np.arange(len(x) if N is None else N)
    return x[:, None] ** exponents[:: 1 if increasing else -1]


@in_place_of(np.outer)
def outer(a: Any, b: Any, out: None = None) -> Any:
    """Multiply each element of one flattened tensor by each of another."""
    return np.ravel(a)[:, None] * np.ravel(b)


@in_place_of(np.inner)
def inner(a: Any, b: Any, /) -> Any:
    """Sum products over the last axes."""
    return np.tensordot(a, b, (-1, -1) if np.ndim(a) and np.ndim(b) else 0)


@in_place_of(np.vdot)
def vdot(a: Any, b: Any, /) -> Any:
    """Sum the products of two flattened tensors, the first conjugated."""
    return np.ravel(a).conj() @ np.ravel(b)


@in_place_of(np.kron)
def kron(a: Any, b: Any) -> Any:
    """Return the Kronecker product: a block `a[i] * b` for each element of `a`."""
    a, b = as_operands([a, b])
    rank = max(a.ndim, b.ndim)
    pairs = [*zip(*((1,) * (rank - x.ndim) + x.shape for x in (a, b)), strict=True)]
    a = a.reshape([size for outside, _ in pairs for size in (outside, 1)])
    b = b.reshape([size for _, inside in pairs for size in (1, inside)])
    return (a * b).reshape([outside * inside for outside, inside in pairs])


@in_place_of(np.cross)
def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Any:
    """Return the cross products of vectors of three elements."""
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = np.moveaxis(operand(a), axisa, -1), np.moveaxis(operand(b), axisb, -1)
    if (a.shape[-1], b.shape[-1]) != (3, 3):
        raise InvalidArgument(f"cross takes vectors of 3, not of {a.shape[-1]} and {b.shape[-1]}")
    parts = [a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return np.stack(parts, axisc)
