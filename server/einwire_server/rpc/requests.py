"""From request messages to checked problems. Nothing that a client sends gets past unchecked."""

from typing import NamedTuple

from einwire.tensor import contraction, functions, precision, subscripts
from einwire.tensor.descriptor import Descriptor, check_addressable, check_buffer
from einwire.tensor.dtypes import DType
from einwire.tensor.errors import InvalidArgument
from einwire.tensor.path import Path, Search, check_path
from einwire.tensor.subscripts import Notation
from einwire.v1.service_pb2 import Apply, ContractRequest, EinsumRequest
from einwire.v1.tensor_pb2 import Tensor
from einwire.wire import messages

from ..plan.problem import Applied, Problem, Update
from ..runtime.residents import Resident, Store
from . import values


class Payload(NamedTuple):
    """An operand's buffer: in the request, on the server, or else still to come on the stream."""

    name: str
    byte_count: int
    data: bytes | None = None
    was_values: bool = False
    resident: Resident | None = None


class Computation(NamedTuple):
    """A checked request."""

    problem: Problem | Applied
    payloads: tuple[Payload, ...]
    memory_limit_bytes: int

    @property
    def wire_bytes(self) -> list[int | None]:
        """The length of each operand as it is sent, or None if it is resident."""
        return [None if payload.resident else payload.byte_count for payload in self.payloads]


def read(
    request: messages.Request,
    store: Store,
    session_id: bytes = b"",
    *,
    kept: bool = False,
    with_data: bool = True,
) -> Computation:
    """Check a request from its descriptors and byte counts alone."""
    found = [
        _resident(tensor, name, store, session_id) or _sent(tensor, name, with_data=with_data)
        for name, tensor in messages.tensors_in(request).items()
    ]
    operands, payloads = zip(*found, strict=True)
    dtype = messages.decode_dtype(request.dtype, "the result") if request.dtype else None
    if isinstance(request, Apply):
        call = functions.Application(request.function, operands, tuple(request.parameters), dtype)
        result = functions.result_of(call)
        return Computation(Applied(call, result, kept, request.allow_any_layout), payloads, 0)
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


def find_resident(tensor: Tensor, name: str, store: Store, session_id: bytes) -> Resident | None:
    """Return the tensor on the server that an operand refers to, if it refers to one."""
    buffer = tensor.WhichOneof("buffer")
    if buffer == "handle":
        handle = tensor.handle
        return store.by_handle(handle.session or session_id, handle.id, name)
    return store.by_name(tensor.name) if buffer == "name" else None


def _resident(
    tensor: Tensor, name: str, store: Store, session_id: bytes
) -> tuple[Descriptor, Payload] | None:
    resident = find_resident(tensor, name, store, session_id)
    if resident is None:
        return None
    layout = resident.descriptor
    if tensor.spec.modes:
        try:
            layout = Descriptor(layout.dtype, layout.sizes, layout.strides, tensor.spec.modes)
        except InvalidArgument as error:
            raise InvalidArgument(f"{name}: {error}") from None
    return layout, Payload(name, 0, resident=resident)


def _sent(tensor: Tensor, name: str, *, with_data: bool) -> tuple[Descriptor, Payload]:
    descriptor = messages.decode_descriptor(tensor.spec, name)
    if not with_data:
        payload = Payload(name, descriptor.min_bytes)
    elif tensor.HasField("streamed_bytes"):
        payload = Payload(name, tensor.streamed_bytes)
    else:
        listed = tensor.HasField("values")
        data = values.decode(tensor.values, descriptor, name) if listed else tensor.data
        payload = Payload(name, len(data), data, listed)
    check_buffer(descriptor, payload.byte_count, name)
    return descriptor, payload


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
