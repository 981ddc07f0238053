"""The types in which element-wise functions compute."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from . import dtypes
from .dtypes import DType
from .errors import InvalidType

# A type, or int, float or complex for a Python number, which adapts to the other operands.
Kind: TypeAlias = DType | type


def loop_types(function: str, kinds: Sequence[Kind]) -> tuple[DType, ...]:
    """Return the types that NumPy casts an element-wise call's operands to, and its results'."""
    try:
        if function.startswith("logical_"):
            # CuPy lacks some of NumPy's loops for these, and only truth matters to them.
            found: tuple[DType, ...] = (dtypes.BOOL,) * (len(kinds) + 1)
        elif isinstance(ufunc := getattr(np, function), np.ufunc):
            found = ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout))
        elif function == "where":
            found = (dtypes.BOOL, *[common_type(kinds[1:])] * 3)
        else:
            found = (np.dtype(kinds[0]), np.empty(0, kinds[0]).real.dtype)
        if not any(isinstance(kind, np.dtype) and kind == dtypes.INT8X4 for kind in kinds):
            return tuple(map(dtypes.canonical, found))
    except TypeError:
        pass
    names = (dtypes.name(k) if isinstance(k, np.dtype) else f"a Python {k.__name__}" for k in kinds)
    raise InvalidType(f"{function} is not defined for {' and '.join(names)}")


def common_type(kinds: Sequence[Kind]) -> DType:
    """Return NumPy's promotion of these."""
    try:
        return dtypes.canonical(
            np.result_type(*(k if isinstance(k, np.dtype) else k() for k in kinds))
        )
    except TypeError:
        names = sorted({dtypes.name(k) if isinstance(k, np.dtype) else k.__name__ for k in kinds})
        raise InvalidType(f"{' and '.join(names)} have no common type; use astype") from None
