"""From request messages to checked problems. Nothing that a client sends gets past unchecked."""

from typing import NamedTuple, TypeAlias

from einwire.tensor import contraction, precision, subscripts
from einwire.tensor.descriptor import Descriptor, check_addressable, check_buffer
from einwire.tensor.dtypes import DType
from einwire.tensor.errors import InvalidArgument, Unsupported
from einwire.tensor.path import Path, Search, check_path
from einwire.tensor.subscripts import Notation
from einwire.v1.service_pb2 import ContractRequest, EinsumRequest, MultiplyAddRequest, Operation
from einwire.v1.tensor_pb2 import Tensor
from einwire.wire import messages

from ..plan.problem import Problem, Update
from . import values

Request: TypeAlias = EinsumRequest | ContractRequest | MultiplyAddRequest


class Payload(NamedTuple):
    """An operand's buffer: in the request, or still to come on the stream if `data` is None."""

    name: str
    byte_count: int
    data: bytes | None
    was_values: bool = False


class Computation(NamedTuple):
    """A checked request."""

    problem: Problem
    payloads: tuple[Payload, ...]
    memory_limit_bytes: int


def request_in(operation: Operation) -> Request:
    """Return the request that an operation holds."""
    kind = operation.WhichOneof("kind")
    if kind is None:
        raise Unsupported("an operation is empty, or of a kind that this server lacks")
    request: Request = getattr(operation, kind)
    return request


def read(request: Request, *, with_data: bool = True) -> Computation:
    """Check a request from its descriptors and byte counts alone."""
    tensors = _tensors(request)
    operands = tuple(messages.decode_descriptor(t.spec, name) for name, t in tensors.items())
    payloads = tuple(
        _payload(tensor if with_data else None, operand, name)
        for (name, tensor), operand in zip(tensors.items(), operands, strict=True)
    )
    dtype = messages.decode_dtype(request.dtype, "the result") if request.dtype else None
    compute = messages.decode_compute(request.compute)
    if isinstance(request, EinsumRequest):
        problem = _einsum(request, operands, dtype, compute)
    elif isinstance(request, ContractRequest):
        problem = _contract(request, operands, dtype, compute)
    else:
        problem = _multiply_add(operands, dtype, compute)
    check_addressable(problem.result, "the result")
    limit_bytes = getattr(request, "memory_limit_bytes", 0)
    if limit_bytes < 0:
        raise InvalidArgument(f"memory_limit_bytes is negative: {limit_bytes}")
    return Computation(problem, payloads, limit_bytes)


def _tensors(request: Request) -> dict[str, Tensor]:
    if isinstance(request, EinsumRequest):
        subscripts.check_operand_count(len(request.operands))
        return {f"operand {i}": tensor for i, tensor in enumerate(request.operands)}
    if isinstance(request, ContractRequest):
        given = [request.a, request.b, *([request.c] if request.HasField("c") else [])]
        return dict(zip(contraction.CONTRACT_NAMES, given, strict=False))
    given = [request.matrix, request.vector, request.bias]
    return dict(zip(contraction.MULTIPLY_ADD_NAMES, given, strict=True))


def _payload(tensor: Tensor | None, descriptor: Descriptor, name: str) -> Payload:
    if tensor is None:
        payload = Payload(name, descriptor.min_bytes, None)
    elif tensor.HasField("streamed_bytes"):
        payload = Payload(name, tensor.streamed_bytes, None)
    else:
        listed = tensor.HasField("values")
        data = values.decode(tensor.values, descriptor, name) if listed else tensor.data
        payload = Payload(name, len(data), data, listed)
    check_buffer(descriptor, payload.byte_count, name)
    return payload


def _einsum(
    request: EinsumRequest,
    operands: tuple[Descriptor, ...],
    dtype: DType | None,
    compute: str | None,
) -> Problem:
    if not request.subscripts:
        terms = (
            _modes(x, f"operand {i}, in a request with no subscripts,")
            for i, x in enumerate(operands)
        )
        notation = Notation(
            tuple(terms), subscripts.parse_sublist(request.output_modes, "the output")
        )
    elif request.output_modes or any(operand.modes for operand in operands):
        raise InvalidArgument("give either subscripts or modes and output_modes, not both")
    else:
        notation = subscripts.parse(request.subscripts)
    equation = subscripts.resolve(notation, [operand.sizes for operand in operands])
    types = precision.of_einsum([operand.dtype for operand in operands], dtype, compute)
    return Problem(equation, operands, types, request.allow_any_layout, _optimize(request))


def _contract(
    request: ContractRequest,
    operands: tuple[Descriptor, ...],
    dtype: DType | None,
    compute: str | None,
) -> Problem:
    a, b, *c = operands
    output = subscripts.parse_sublist(request.d_modes, "D")
    c_terms = [each.modes or (output if each.sizes else ()) for each in c]
    equation, types, alpha, beta = contraction.resolve(
        Notation((_modes(a, "A"), _modes(b, "B"), *c_terms), output),
        operands,
        contraction.CONTRACT_NAMES,
        alpha=messages.decode_scalar(request.alpha) if request.HasField("alpha") else 1,
        beta=messages.decode_scalar(request.beta) if request.HasField("beta") else None,
        dtype=dtype,
        compute=compute,
    )
    update = Update(alpha, beta, (request.conjugate_a, request.conjugate_b))
    return Problem(equation, operands, types, request.allow_any_layout, update=update)


def _multiply_add(
    operands: tuple[Descriptor, ...], dtype: DType | None, compute: str | None
) -> Problem:
    if any(operand.modes for operand in operands):
        raise InvalidArgument("the tensors of MultiplyAdd take no modes; Contract does")
    notation = contraction.multiply_add_notation(*(operand.sizes for operand in operands))
    equation, types, alpha, beta = contraction.resolve(
        notation, operands, contraction.MULTIPLY_ADD_NAMES, dtype=dtype, compute=compute
    )
    return Problem(equation, operands, types, update=Update(alpha, beta))


def _modes(operand: Descriptor, name: str) -> tuple[int, ...]:
    if operand.sizes and not operand.modes:
        raise InvalidArgument(f"{name} has no modes; give one for each axis")
    return operand.modes or ()


def _optimize(request: EinsumRequest) -> Search | Path:
    if request.path:
        path = tuple(tuple(step.operands) for step in request.path)
        check_path(path, len(request.operands))
        return path
    try:
        return Search(request.path_search)
    except ValueError:
        raise InvalidArgument(f"unknown path_search {request.path_search}") from None
