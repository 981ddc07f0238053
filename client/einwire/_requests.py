"""From checked arguments to serialised requests. Pure, and cached, so a repeated call is cheap."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from ._reports.tables import format_modes
from .tensor import contraction, dtypes, functions, precision, subscripts
from .tensor.descriptor import Descriptor, check_addressable
from .tensor.dtypes import Casting, DType
from .tensor.errors import InvalidArgument, quoted
from .tensor.path import Path, Search, check_path
from .tensor.subscripts import Equation, Notation
from .v1 import plan_pb2, service_pb2, tensor_pb2
from .wire import arrays, messages

# An array's type, shape and strides in bytes; or a descriptor, for an operand that is not sent.
Layout: TypeAlias = tuple[DType, tuple[int, ...], tuple[int, ...]] | Descriptor


class Output(NamedTuple):
    """What the user asked of the result."""

    dtype: DType | None
    compute: str | None
    memory_limit_bytes: int
    # "K" for any layout, "C", "F", or the result's axes from outermost to innermost.
    order: str | tuple[int, ...]
    out_dtype: DType | None
    out_shape: tuple[int, ...] | None


class Scaling(NamedTuple):
    """A contraction's alpha, beta and conjugations."""

    alpha: complex = 1
    beta: complex | None = None
    conj_a: bool = False
    conj_b: bool = False


@dataclass(frozen=True, slots=True)
class Request:
    """All of a call that does not depend on the operands' values."""

    # A Batch of one operation.
    batch: bytes
    # One for each operand that is sent.
    packings: tuple[arrays.Packing, ...]
    # The result as the server sends it, and the transposition that restores the user's axes.
    result: Descriptor
    restore: tuple[int, ...] | None
    labels: tuple[str, ...]
    # What to call it in an error that comes later.
    title: str


@functools.lru_cache(maxsize=256)
def einsum(
    notation: str | Notation,
    layouts: tuple[Layout, ...],
    output: Output,
    casting: Casting,
    optimize: Search | Path,
) -> Request:
    """Check an einsum and encode it."""
    if isinstance(notation, str):
        notation = subscripts.parse(notation)
    names = [f"operand {i}" for i in range(len(layouts))]
    packings = _packings(layouts, names)
    equation = subscripts.resolve(notation, [packing.descriptor.sizes for packing in packings])
    types = [packing.descriptor.dtype for packing in packings]
    dtype = output.dtype
    if dtype is None and output.out_dtype is not None:
        dtype = dtypes.promote([*types, dtypes.canonical(output.out_dtype, "out")])
    dtype = precision.of_einsum(types, dtype, output.compute).result
    for layout, name in zip(layouts, names, strict=True):
        given = layout.dtype if isinstance(layout, Descriptor) else layout[0]
        dtypes.check_cast(given, dtype, casting, name)
    axes = _result_axes(equation, dtype, output, casting)

    message = service_pb2.EinsumRequest(
        operands=_tensors(packings, equation),
        output_modes=[equation.output[axis] for axis in axes],
        dtype=messages.encode_dtype(dtype),
        compute=messages.encode_compute(output.compute),
        allow_any_layout=output.order == "K",
        memory_limit_bytes=output.memory_limit_bytes,
    )
    if isinstance(optimize, Search):
        message.path_search = optimize.value  # type: ignore[assignment]
    else:
        check_path(optimize, len(packings))
        message.path.extend(plan_pb2.PathStep(operands=step) for step in optimize)
    return _request(service_pb2.Operation(einsum=message), packings, equation, dtype, axes)


@functools.lru_cache(maxsize=256)
def contract(
    notation: Notation,
    layouts: tuple[Layout, ...],
    names: tuple[str, ...],
    output: Output,
    scaling: Scaling,
) -> Request:
    """Check a contraction of A, B and perhaps C, and encode it."""
    packings = _packings(layouts, names)
    equation, types, alpha, beta = contraction.resolve(
        notation,
        [packing.descriptor for packing in packings],
        names,
        alpha=scaling.alpha,
        beta=scaling.beta,
        dtype=output.dtype,
        compute=output.compute,
    )
    axes = _result_axes(equation, types.result, output, "safe")
    tensors = _tensors(packings, equation)
    if len(tensors) > 2 and not beta:
        # C is not read, so zeros of its shape stand in for it, which take one element to send.
        zeros = Descriptor(
            types.result, tensors[2].spec.sizes, [0] * len(equation.inputs[2]), equation.inputs[2]
        )
        tensors[2] = tensor_pb2.Tensor(
            spec=messages.encode_descriptor(zeros), data=bytes(zeros.min_bytes)
        )
        packings = packings[:2]
    message = service_pb2.ContractRequest(
        a=tensors[0],
        b=tensors[1],
        c=tensors[2] if len(tensors) > 2 else None,
        d_modes=[equation.output[axis] for axis in axes],
        alpha=messages.encode_scalar(alpha),
        beta=messages.encode_scalar(beta),
        dtype=messages.encode_dtype(types.result),
        compute=messages.encode_compute(output.compute),
        conjugate_a=scaling.conj_a,
        conjugate_b=scaling.conj_b,
        allow_any_layout=output.order == "K",
        memory_limit_bytes=output.memory_limit_bytes,
    )
    return _request(service_pb2.Operation(contract=message), packings, equation, types.result, axes)


@functools.lru_cache(maxsize=1024)
def apply(
    function: str, layouts: tuple[Layout, ...], parameters: tuple[int, ...], dtype: DType | None
) -> Request:
    """Check a function of the table, and encode it."""
    subscripts.check_operand_count(len(layouts))
    packings = _packings(layouts, [f"operand {i}" for i in range(len(layouts))])
    operands = tuple(packing.descriptor for packing in packings)
    result = functions.result_of(functions.Application(function, operands, parameters, dtype))
    message = service_pb2.Apply(
        function=function,
        operands=[
            tensor_pb2.Tensor(spec=messages.encode_descriptor(x), streamed_bytes=x.min_bytes)
            for x in operands
        ],
        parameters=parameters,
        dtype=None if dtype is None else messages.encode_dtype(dtype),
        allow_any_layout=True,
    )
    batch = service_pb2.Batch(operations=[service_pb2.Operation(apply=message)])
    name = "put" if function == "identity" else function
    return Request(
        batch.SerializeToString(), packings, result, None, (), f"{name} of {_shapes(packings)}"
    )


def _shapes(packings: Sequence[arrays.Packing]) -> str:
    shown = [f"{dtypes.name(p.descriptor.dtype)}{list(p.descriptor.sizes)}" for p in packings[:4]]
    return ", ".join([*shown, *["..."] * (len(packings) > 4)])


def _written(equation: Equation) -> str:
    *inputs, output = (
        format_modes([equation.labels[mode] for mode in term])
        for term in (*equation.inputs[:20], equation.output)
    )
    return quoted(
        f"{(' ; ' if any(',' in term for term in inputs) else ',').join(inputs)}->{output}"
    )


def _packings(layouts: Sequence[Layout], names: Sequence[str]) -> tuple[arrays.Packing, ...]:
    def packing(layout: Layout, name: str) -> arrays.Packing:
        if not isinstance(layout, Descriptor):
            return arrays.packing(dtypes.canonical(layout[0], name), *layout[1:])
        check_addressable(layout, name)
        return arrays.Packing(layout, layout.min_bytes, (), ())

    return tuple(map(packing, layouts, names))


def _tensors(packings: Sequence[arrays.Packing], equation: Equation) -> list[tensor_pb2.Tensor]:
    tensors = []
    for packing, modes in zip(packings, equation.inputs, strict=True):
        given = packing.descriptor
        spec = messages.encode_descriptor(
            Descriptor(given.dtype, given.sizes, given.strides, modes)
        )
        tensors.append(tensor_pb2.Tensor(spec=spec, streamed_bytes=packing.byte_count))
    return tensors


def _result_axes(
    equation: Equation, dtype: DType, output: Output, casting: Casting
) -> tuple[int, ...]:
    """Check `out`, and return the order in which to ask for the axes to get the right layout."""
    shape, room = equation.shape, output.out_shape
    check_addressable(Descriptor(dtype, shape), "the result")
    if output.out_dtype is not None and room is not None:
        if dtypes.canonical(output.out_dtype, "out") == dtypes.INT8X4:
            raise InvalidArgument("out cannot be int8x4, which is only for operands")
        dtypes.check_cast(dtype, output.out_dtype, casting, "the result, to go into out,")
        # As in NumPy, an axis of size 1 broadcasts into a longer one.
        if len(shape) != len(room) or any(
            n not in (1, m) for n, m in zip(shape, room, strict=True)
        ):
            raise InvalidArgument(f"out has shape {room}, but the result has shape {shape}")
    if isinstance(output.order, tuple):
        return output.order
    return tuple(range(len(shape)))[:: -1 if output.order == "F" else 1]


def _request(
    operation: service_pb2.Operation,
    packings: tuple[arrays.Packing, ...],
    equation: Equation,
    dtype: DType,
    axes: tuple[int, ...],
) -> Request:
    natural = tuple(range(len(axes)))
    return Request(
        batch=service_pb2.Batch(operations=[operation]).SerializeToString(),
        packings=packings,
        result=Descriptor(dtype, [equation.shape[axis] for axis in axes]),
        restore=None if axes == natural else tuple(map(axes.index, natural)),
        labels=equation.labels,
        title=f"{operation.WhichOneof('kind')} {_written(equation)} of {_shapes(packings)}",
    )
