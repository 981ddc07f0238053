"""The error function, which NumPy lacks."""

import math
from typing import Any

import numpy as np

from ..tensor import dtypes
from .arguments import as_operand
from .dispatch import OVERRIDES, apply, in_place_of


def _erf_here(x: Any, /, out: Any = None) -> Any:
    x = np.asarray(x)
    dtype = dtypes.FLOAT64 if dtypes.is_exact(x.dtype) else x.dtype
    try:
        from scipy.special import erf as function
    except ImportError:
        function = np.vectorize(math.erf, [float])
    result = function(x.astype(dtypes.accumulator(dtype), copy=False)).astype(dtype, copy=False)
    return result[()] if out is None else np.positive(result, out=out)


@in_place_of(_erf_here)
def erf(x: Any, /, out: Any = None) -> Any:
    """Return the error function of each element. It is float64 for integers."""
    return apply("erf", [as_operand(x, "the operand")])


def adopt(function: Any) -> None:
    """Stand in for SciPy's ufunc of the same name, which is met without importing SciPy."""

    def as_scipy(x: Any, /, out: Any = None) -> Any:
        x = as_operand(x, "the operand")
        dtype = function.resolve_dtypes((dtypes.accumulator(x.dtype), None))[0]
        return erf(x.astype(dtype, copy=False), out)

    if isinstance(function, np.ufunc) and function.__name__ == "erf":
        OVERRIDES[function] = as_scipy
