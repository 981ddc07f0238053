"""What a namespace says about itself."""

from typing import Any

import numpy as np

from ..tensor import dtypes, limits
from ..tensor.dtypes import DType
from .devices import device_of, executor_for

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
__array_api_version__ = API_VERSIONS[-1]

_STANDARD_TYPES = (
    *(dtypes.BOOL, *dtypes.INTEGERS),
    *(dtypes.FLOAT32, dtypes.FLOAT64, dtypes.COMPLEX64, dtypes.COMPLEX128),
)


class Info:
    """The standard's inspection functions. With no executor, arrays are NumPy's, on "cpu"."""

    def __init__(self, executor: Any) -> None:
        self._executor = executor

    def capabilities(self) -> dict[str, Any]:
        """Say which of the standard's optional parts are here."""
        return {
            "boolean indexing": True,
            "data-dependent shapes": True,
            "max dimensions": limits.RANK,
        }

    def default_device(self) -> Any:
        """Return the client on which this namespace creates."""
        return device_of(self._executor) if self._executor else "cpu"

    def devices(self) -> tuple[Any, ...]:
        """Return the default device alone. Other clients have namespaces of their own."""
        return (self.default_device(),)

    def default_dtypes(self, *, device: Any = None) -> dict[str, DType]:
        """Return NumPy's default types, which are the same on every device."""
        return {
            "real floating": dtypes.FLOAT64,
            "complex floating": dtypes.COMPLEX128,
            "integral": dtypes.INT64,
            "indexing": dtypes.INT64,
        }

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, DType]:
        """Return the standard's types by name: all, or those of a kind that `isdtype` knows."""
        return {t.name: t for t in _STANDARD_TYPES if kind is None or np.isdtype(t, kind)}


def __array_namespace_info__(*, device: Any = None) -> Info:
    """Return the standard's inspection functions."""
    return Info(device and executor_for(device))
