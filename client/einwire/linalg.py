"""The one function of `numpy.linalg` that quimb needs to contract a network."""

from typing import Any

from . import _functions
from .tensor import dtypes

__all__ = ["norm"]


def norm(x: Any, *, axis: Any = None, keepdims: bool = False) -> Any:
    """Return the Frobenius norm, over all axes or the given ones."""
    size = _functions.abs(_functions.astype(x, float) if dtypes.is_exact(x.dtype) else x)
    return _functions.sqrt(_functions.sum(size * size, axis, keepdims=keepdims))
