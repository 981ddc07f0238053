"""From request messages to checked problems. Nothing that a client sends gets past unchecked."""

from typing import NamedTuple

from einwire.tensor import dtypes, subscripts
from einwire.tensor.descriptor import Descriptor, check_addressable, check_buffer
from einwire.tensor.errors import InvalidArgument
from einwire.tensor.path import Path, Search, check_path
from einwire.tensor.subscripts import Notation
from einwire.v1.service_pb2 import EinsumRequest
from einwire.v1.tensor_pb2 import Tensor
from einwire.wire import messages

from ..plan.problem import Problem
from . import values


class Payload(NamedTuple):
    """An operand's buffer: in the request, or still to come on the stream if `data` is None."""

    name: str
    byte_count: int
    data: bytes | None


class Einsum(NamedTuple):
    """A checked EinsumRequest."""

    problem: Problem
    payloads: tuple[Payload, ...]
    memory_limit_bytes: int


def read_einsum(request: EinsumRequest) -> Einsum:
    """Check a request from its descriptors and byte counts alone."""
    subscripts.check_operand_count(len(request.operands))
    tensors = [_read_tensor(t, f"operand {i}") for i, t in enumerate(request.operands)]
    operands = [descriptor for descriptor, _ in tensors]
    equation = subscripts.resolve(_notation(request, operands), [d.sizes for d in operands])
    if request.dtype:
        dtype = messages.decode_dtype(request.dtype, "the result")
    else:
        dtype = dtypes.promote(descriptor.dtype for descriptor in operands)
    check_addressable(Descriptor(dtype, equation.shape), "the result")
    if request.memory_limit_bytes < 0:
        raise InvalidArgument(f"memory_limit_bytes is negative: {request.memory_limit_bytes}")
    problem = Problem(
        equation, tuple(operands), dtype, request.allow_any_layout, _optimize(request)
    )
    return Einsum(problem, tuple(payload for _, payload in tensors), request.memory_limit_bytes)


def _read_tensor(tensor: Tensor, name: str) -> tuple[Descriptor, Payload]:
    descriptor = messages.decode_descriptor(tensor.spec, name)
    if tensor.HasField("streamed_bytes"):
        payload = Payload(name, tensor.streamed_bytes, None)
    else:
        data = (
            values.decode(tensor.values, descriptor, name)
            if tensor.HasField("values")
            else tensor.data
        )
        payload = Payload(name, len(data), data)
    check_buffer(descriptor, payload.byte_count, name)
    return descriptor, payload


def _notation(request: EinsumRequest, operands: list[Descriptor]) -> Notation:
    has_modes = bool(request.output_modes) or any(operand.modes for operand in operands)
    if request.subscripts:
        if has_modes:
            raise InvalidArgument("give either subscripts or modes and output_modes, not both")
        return subscripts.parse(request.subscripts)
    for i, operand in enumerate(operands):
        if operand.sizes and not operand.modes:
            raise InvalidArgument(f"operand {i} has no modes, and the request has no subscripts")
    output = subscripts.parse_sublist(request.output_modes, "the output")
    return Notation(tuple(operand.modes or () for operand in operands), output)


def _optimize(request: EinsumRequest) -> Search | Path:
    if request.path:
        path = tuple(tuple(step.operands) for step in request.path)
        check_path(path, len(request.operands))
        return path
    try:
        return Search(request.path_search)
    except ValueError:
        raise InvalidArgument(f"unknown path_search {request.path_search}") from None
