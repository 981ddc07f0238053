"""Types, scalars and descriptors to and from their messages."""

from typing import cast

from ..tensor import dtypes, limits, precision
from ..tensor.descriptor import Descriptor
from ..tensor.dtypes import DType
from ..tensor.errors import InvalidArgument
from ..v1.tensor_pb2 import ComputeType, DataType, Scalar, TensorDescriptor

_CODES = {dtype: DataType.Value(f"DATA_TYPE_{dtypes.name(dtype).upper()}") for dtype in dtypes.ALL}
DTYPES_BY_CODE = {code: dtype for dtype, code in _CODES.items()}
_COMPUTE_CODES = {
    name: ComputeType.Value(f"COMPUTE_TYPE_{name.upper()}") for name in precision.COMPUTE_TYPES
}
COMPUTE_BY_CODE = {code: name for name, code in _COMPUTE_CODES.items()}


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


def dtype_name(code: int) -> str:
    """Return the name of the type with this code, or "" if only a newer version knows it."""
    return dtypes.name(DTYPES_BY_CODE[code]) if code in DTYPES_BY_CODE else ""


def encode_compute(name: str | None) -> ComputeType:
    """Return a compute type's code."""
    return cast(ComputeType, _COMPUTE_CODES[name] if name else 0)


def decode_compute(code: int) -> str | None:
    """Return the compute type that a code stands for, or None if it is not set."""
    if code and code not in COMPUTE_BY_CODE:
        names = ", ".join(map(ComputeType.Name, COMPUTE_BY_CODE))
        raise InvalidArgument(f"unknown compute type {code}; the compute types are {names}")
    return COMPUTE_BY_CODE.get(code)


def encode_scalar(value: complex) -> Scalar:
    """Return the message for a number that some accumulator holds."""
    if not isinstance(value, int):
        return Scalar(real=value.real, imaginary=value.imag)
    return Scalar(integer=value) if value <= limits.INT64_MAX else Scalar(unsigned_integer=value)


def decode_scalar(message: Scalar) -> complex:
    """Return the number in a message."""
    real: float = getattr(message, message.WhichOneof("value") or "real")
    return complex(real, message.imaginary) if message.imaginary else real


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
