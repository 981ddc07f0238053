"""Types and descriptors to and from their messages."""

from typing import cast

from ..tensor import dtypes
from ..tensor.descriptor import Descriptor
from ..tensor.dtypes import DType
from ..tensor.errors import InvalidArgument
from ..v1.tensor_pb2 import DataType, TensorDescriptor

_CODES = {dtype: DataType.Value(f"DATA_TYPE_{dtype.name.upper()}") for dtype in dtypes.ALL}
DTYPES_BY_CODE = {code: dtype for dtype, code in _CODES.items()}


def encode_dtype(dtype: DType) -> DataType:
    """Return a type's code."""
    return cast(DataType, _CODES[dtype])


def decode_dtype(code: int, what: str) -> DType:
    """Return the type that a code stands for."""
    if code not in DTYPES_BY_CODE:
        problem = f"unknown dtype {code}" if code else "dtype is not set"
        names = ", ".join(map(DataType.Name, DTYPES_BY_CODE))
        raise InvalidArgument(f"{what}: {problem}; the types are {names}")
    return DTYPES_BY_CODE[code]


def encode_descriptor(descriptor: Descriptor) -> TensorDescriptor:
    """Return a descriptor's message."""
    return TensorDescriptor(
        dtype=encode_dtype(descriptor.dtype),
        sizes=descriptor.sizes,
        strides=descriptor.strides,
        modes=descriptor.modes,
    )


def decode_descriptor(message: TensorDescriptor, what: str) -> Descriptor:
    """Return the descriptor in a message, or an error that names `what`."""
    dtype = decode_dtype(message.dtype, what)
    try:
        return Descriptor(dtype, message.sizes, message.strides or None, message.modes or None)
    except InvalidArgument as error:
        raise InvalidArgument(f"{what}: {error}") from None
