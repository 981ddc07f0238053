"""Types, scalars and descriptors to and from their messages."""

from typing import TypeAlias, cast

from ..tensor import contraction, dtypes, limits, precision, subscripts
from ..tensor.descriptor import Descriptor
from ..tensor.dtypes import DType
from ..tensor.errors import InvalidArgument, Unsupported, quoted
from ..v1.service_pb2 import Apply, ContractRequest, EinsumRequest, MultiplyAddRequest, Operation
from ..v1.tensor_pb2 import ComputeType, DataType, Scalar, Tensor, TensorDescriptor

Request: TypeAlias = EinsumRequest | ContractRequest | MultiplyAddRequest | Apply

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


def tensors_in(request: Request) -> dict[str, Tensor]:
    """Return a request's operands in order, by the names that messages give them."""
    if isinstance(request, ContractRequest):
        given = [request.a, request.b, *([request.c] if request.HasField("c") else [])]
        return dict(zip(contraction.CONTRACT_NAMES, given, strict=False))
    if isinstance(request, MultiplyAddRequest):
        given = [request.matrix, request.vector, request.bias]
        return dict(zip(contraction.MULTIPLY_ADD_NAMES, given, strict=True))
    subscripts.check_operand_count(len(request.operands))
    return {f"operand {i}": tensor for i, tensor in enumerate(request.operands)}


def request_in(operation: Operation) -> Request:
    """Return the request that an operation holds."""
    kind = operation.WhichOneof("kind")
    if kind is None:
        raise Unsupported("an operation is empty, or of a kind that this server lacks")
    if kind == "free":
        raise InvalidArgument("a free belongs in a queued batch")
    request: Request = getattr(operation, kind)
    return request


def check_name(name: object) -> None:
    """Refuse what cannot be a tensor's name."""
    text = isinstance(name, str) and not any("\ud800" <= c <= "\udfff" for c in name[:1000])
    if not (isinstance(name, str) and text and 0 < len(name) <= limits.NAME_LENGTH):
        raise InvalidArgument(
            f"a name is text of 1 to {limits.NAME_LENGTH} characters, not {quoted(name)}"
        )
