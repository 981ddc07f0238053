"""The one function of `numpy.linalg` that quimb needs to contract a network."""

from typing import Any

import numpy as np

from .tensor import dtypes

__all__ = ["norm"]


def norm(x: Any, *, axis: Any = None, keepdims: bool = False) -> Any:
    """Return the Frobenius norm, over all axes or the given ones.

    It is float64 for integers, and float32 for floats under 16 bits, which may not hold it.
    """
    dtype = dtypes.FLOAT64 if dtypes.is_exact(x.dtype) else dtypes.promote([x.dtype])
    # The square of a bfloat16 can pass float32's range.
    wide = dtypes.FLOAT64 if dtype == dtypes.BFLOAT16 else dtypes.accumulator(dtype)
    size = np.abs(x if wide == x.dtype else np.astype(x, wide))
    result = np.sqrt(np.sum(size * size, axis, keepdims=keepdims))
    return result if wide == dtype else np.astype(result, dtype)
