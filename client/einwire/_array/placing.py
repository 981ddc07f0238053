"""Making tensors on a server, and moving them there."""

from typing import Any

import numpy as np

from .._transport.handle import Constant, Handle
from ..tensor import dtypes
from ..tensor.descriptor import Descriptor, check_addressable, row_major
from ..tensor.dtypes import DType
from ..tensor.errors import InvalidArgument, quoted
from . import requests, views
from .arguments import as_operand, executor_of


def placed(value: Any, executor: Any) -> Any:
    """Return a tensor of this executor's. One of another's goes by way of this machine."""
    if isinstance(value, Handle):
        if value._executor is executor:
            return value
        value = value._executor.submit(*requests.identity(value), keep=False)
    return executor.submit(*requests.identity(as_operand(value, "the array")), keep=True)


def as_tensor(value: Any, *others: Any) -> Any:
    """Return a RemoteTensor as it is, or upload an operand to where the others are."""
    if isinstance(value, Handle):
        return value
    return placed(as_operand(value, "the operand"), executor_of(others))


def constant(number: Any, dtype: DType) -> Constant:
    """Return a number as an operand of exactly this type."""
    try:
        return dtypes.rounded(number, dtype).view(Constant)
    except OverflowError:
        raise InvalidArgument(f"{quoted(number)} is outside the range of {dtype}") from None


def filled(executor: Any, shape: tuple[int, ...], value: Any) -> Any:
    """Return a tensor that repeats a host array. Only that array is sent, or held until a write."""
    check_addressable(Descriptor(value.dtype, shape), "the result")
    return placed(np.broadcast_to(value, shape, subok=True), executor)


def lies_in_order(tensor: Any, order: Any) -> bool:
    """Say whether NumPy would call a tensor contiguous in order "C" or "F"."""
    step = -1 if order == "F" else 1
    shape, strides = tensor.shape[::step], views.view_of(tensor).strides[::step]
    return all(n < 2 or a == b for n, a, b in zip(shape, strides, row_major(shape), strict=True))


def copy_in_order(tensor: Any, order: Any) -> Any:
    """Copy a tensor. The order decides only which later reshapes are views."""
    if order not in (None, "C", "F", "A", "K"):
        raise InvalidArgument(f"order must be 'C', 'F', 'A' or 'K', not {quoted(order)}")
    return views.copy(tensor.T).T if order == "F" else views.copy(tensor)
