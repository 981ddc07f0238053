"""From the arguments of an einsum to its request, and from the reply to its result. No I/O."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from . import _arguments
from .tensor import dtypes, subscripts
from .tensor.descriptor import Descriptor, check_addressable
from .tensor.dtypes import Array, Casting, DType
from .tensor.errors import Error, InvalidArgument
from .tensor.path import Path, Search, check_path
from .tensor.subscripts import Notation
from .tensor.units import parse_bytes
from .v1 import service_pb2
from .wire import arrays, messages


class _Options(NamedTuple):
    dtype: DType | None
    casting: Casting
    optimize: Search | Path
    memory_limit_bytes: int
    # "K" for any layout, "C", "F", or the result's axes from outermost to innermost.
    order: str | tuple[int, ...]
    out_dtype: DType | None
    out_shape: tuple[int, ...] | None


@dataclass(frozen=True, slots=True)
class _Request:
    """All of a call that does not depend on the operands' values."""

    batch: bytes
    packings: tuple[arrays.Packing, ...]
    upload_bytes: int
    # The result as the server sends it, and the transposition that restores the user's axes.
    result: Descriptor
    restore: tuple[int, ...] | None


class EinsumCall:
    """One checked einsum: what to send, and where the reply goes."""

    def __init__(
        self,
        arguments: Sequence[Any],
        *,
        dtype: Any,
        optimize: Any,
        memory_limit: int | str | None,
        out: Array | None,
        order: Any,
        casting: Casting,
    ) -> None:
        equation, operands = _arguments.split_operands(arguments)
        self._operands = [arrays.as_array(x, f"operand {i}") for i, x in enumerate(operands)]
        self._out = out
        dtypes.check_casting(casting)
        if dtype is not None:
            dtype = dtypes.canonical(dtype)
            self._operands = [
                _arguments.cast_if_unsendable(x, dtype, casting, f"operand {i}")
                for i, x in enumerate(self._operands)
            ]
        layout: str | tuple[int, ...] = _arguments.read_order(order, self._operands)
        if out is not None:
            _arguments.check_out(out)
            layout = arrays.memory_order(out.strides)
        options = _Options(
            dtype=dtype,
            casting=casting,
            optimize=_arguments.read_optimize(optimize),
            memory_limit_bytes=0 if memory_limit is None else parse_bytes(memory_limit),
            order=layout,
            out_dtype=None if out is None else out.dtype,
            out_shape=None if out is None else out.shape,
        )
        layouts = tuple([(x.dtype, x.shape, x.strides) for x in self._operands])
        self._request = _request(equation, layouts, options)
        self._received: Array | None = None
        self.batch = self._request.batch
        self.upload_bytes = self._request.upload_bytes

    def pieces(self) -> Iterator[memoryview]:
        """Yield the bytes that the batch declares."""
        for operand, packing in zip(self._operands, self._request.packings, strict=True):
            yield from arrays.pieces(operand, packing)

    def destination(self, reply: bytes) -> memoryview:
        """Return the memory that the bytes of this serialised Result go to."""
        sent, expected = _described(reply), self._request.result
        if sent is None or (sent.dtype, sent.sizes) != (expected.dtype, expected.sizes):
            raise Error(f"the server's reply does not describe a dense {expected}")
        if (direct := self._out_as_sent()) is not None:
            return arrays.bytes_of(direct)
        self._received, memory = arrays.allocate(sent)
        return memory

    def _out_as_sent(self) -> Array | None:
        """Return `out` with the reply's order of axes, if the reply can go straight into it."""
        if self._out is None:
            return None
        view = np.asarray(self._out).transpose(arrays.memory_order(self._out.strides))
        result = self._request.result
        fits = view.flags.c_contiguous and (view.dtype, view.shape) == (result.dtype, result.sizes)
        # A download that fails half-way must not have destroyed an operand.
        shared = any(np.may_share_memory(view, operand) for operand in self._operands)
        return view if fits and not shared else None

    def result(self) -> Any:
        """Return what the user gets, once the reply has arrived."""
        array = self._received
        if array is None:
            return self._out
        if self._request.restore is not None:
            array = array.transpose(self._request.restore)
        if self._out is not None:
            np.copyto(self._out, array, casting="unsafe")
            return self._out
        return array if array.ndim else array[()]


@functools.lru_cache(maxsize=256)
def _described(reply: bytes) -> Descriptor | None:
    """Return the tensor that a Result announces, if it is dense."""
    tensor = service_pb2.Result.FromString(reply).tensor
    descriptor = messages.decode_descriptor(tensor.spec, "the result")
    dense_bytes = Descriptor(descriptor.dtype, descriptor.sizes).min_bytes
    return descriptor if descriptor.min_bytes == dense_bytes == tensor.streamed_bytes else None


@functools.lru_cache(maxsize=256)
def _request(
    notation: str | Notation,
    layouts: tuple[tuple[DType, tuple[int, ...], tuple[int, ...]], ...],
    options: _Options,
) -> _Request:
    if isinstance(notation, str):
        notation = subscripts.parse(notation)
    packings = tuple(
        arrays.packing(dtypes.canonical(dtype, f"operand {i}"), shape, strides)
        for i, (dtype, shape, strides) in enumerate(layouts)
    )
    equation = subscripts.resolve(notation, [shape for _, shape, _ in layouts])
    dtype = _result_dtype([dtype for dtype, _, _ in layouts], options)
    if options.out_shape is not None:
        _check_out_shape(equation.shape, options.out_shape)

    # Asking for the output's modes in another order gives any dense layout.
    natural = tuple(range(len(equation.output)))
    order = options.order
    axes = order if isinstance(order, tuple) else natural[::-1] if order == "F" else natural
    result = Descriptor(dtype, [equation.shape[axis] for axis in axes])
    check_addressable(result, "the result")

    message = service_pb2.EinsumRequest(
        output_modes=[equation.output[axis] for axis in axes],
        dtype=messages.encode_dtype(dtype),
        allow_any_layout=order == "K",
        memory_limit_bytes=options.memory_limit_bytes,
    )
    for packing, modes in zip(packings, equation.inputs, strict=True):
        spec = messages.encode_descriptor(packing.descriptor)
        spec.modes.extend(modes)
        message.operands.add(spec=spec, streamed_bytes=packing.byte_count)
    if isinstance(options.optimize, Search):
        message.path_search = options.optimize.value  # type: ignore[assignment]
    else:
        check_path(options.optimize, len(packings))
        message.path.extend(service_pb2.PathStep(operands=step) for step in options.optimize)
    batch = service_pb2.Batch(operations=[service_pb2.Operation(einsum=message)])
    return _Request(
        batch=batch.SerializeToString(),
        packings=packings,
        upload_bytes=sum(packing.byte_count for packing in packings),
        result=result,
        restore=None if axes == natural else tuple(map(axes.index, natural)),
    )


def _result_dtype(operands: list[DType], options: _Options) -> DType:
    dtype, out = options.dtype, options.out_dtype
    types = [dtypes.canonical(operand) for operand in operands]
    if out is not None:
        types.append(dtypes.canonical(out, "out"))
    if dtype is None:
        dtype = dtypes.promote(types)
    for i, operand in enumerate(operands):
        dtypes.check_cast(operand, dtype, options.casting, f"operand {i}")
    if out is not None:
        dtypes.check_cast(dtype, out, options.casting, "the result, to go into out,")
    return dtype


def _check_out_shape(shape: tuple[int, ...], out_shape: tuple[int, ...]) -> None:
    # As in NumPy, an axis of size 1 broadcasts into a longer one.
    if len(shape) != len(out_shape) or any(
        size not in (1, room) for size, room in zip(shape, out_shape, strict=True)
    ):
        raise InvalidArgument(f"out has shape {out_shape}, but the result has shape {shape}")
