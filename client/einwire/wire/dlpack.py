"""Arrays from other libraries, in types that `numpy.from_dlpack` does not know too."""

import ctypes
from typing import Any, cast

import ml_dtypes
import numpy as np

from ..tensor.dtypes import Array

_CPU, _UNSIGNED = 1, 1
# DLDataTypeCode
_TYPES = {
    4: ml_dtypes.bfloat16,
    10: ml_dtypes.float8_e4m3fn,
    11: ml_dtypes.float8_e4m3fnuz,
    12: ml_dtypes.float8_e5m2,
    13: ml_dtypes.float8_e5m2fnuz,
}


class _DLTensor(ctypes.Structure):
    """The start of DLPack's struct, as far as its type."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
    )


_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _AsUnsigned:
    """An export whose type is relabelled as an unsigned integer of the same width."""

    def __init__(self, tensor: Any) -> None:
        self._capsule = tensor.__dlpack__()
        header = _DLTensor.from_address(_pointer_in(self._capsule, b"dltensor"))
        self.dtype = _TYPES.get(header.type_code)
        if self.dtype:
            header.type_code = _UNSIGNED

    def __dlpack__(self, **_: object) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CPU, 0


def to_numpy(tensor: Any) -> Array:
    """View a tensor that is in host memory."""
    if hasattr(tensor, "__array__"):
        # Preferred, because it honours what DLPack cannot say, such as torch's lazy negation.
        try:
            return cast(Array, np.asanyarray(tensor))
        except TypeError:
            pass
    try:
        return np.from_dlpack(tensor)
    except (RuntimeError, BufferError):
        export = _AsUnsigned(tensor)
        if export.dtype is None:
            raise
    array: Array = np.from_dlpack(export).view(export.dtype)
    return array
