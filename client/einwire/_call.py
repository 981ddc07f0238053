"""One computation on its way to the server and back: what to send, and where the reply goes."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._requests import Request
from .tensor.descriptor import Descriptor
from .tensor.dtypes import Array
from .tensor.errors import Error
from .v1 import service_pb2, tensor_pb2
from .wire import arrays, messages, subbyte
from .wire.frames import Bytes


@dataclass(frozen=True, slots=True)
class Run:
    """How a result was computed.

    Attributes:
        engine: The engine that did most of the work, such as "cpu" or "cublas".
        compute: The least precision that any step had, such as "float32".
        seconds: The server's time, transfers excluded.
    """

    engine: str
    compute: str
    seconds: float


class Call:
    """A checked request with its operands. It does no I/O itself."""

    def __init__(self, request: Request, operands: Sequence[Array], out: Array | None) -> None:
        self.request = request
        self._operands = operands
        self._out = out
        self._received: Array | None = None

    def pieces(self) -> Iterator[Bytes]:
        """Yield the bytes that the request declares."""
        for operand, packing in zip(self._operands, self.request.packings, strict=False):
            yield from arrays.pieces(operand, packing)

    def receive(self, result: service_pb2.Result, pieces: Iterable[Bytes]) -> Run:
        """Take in a result and the bytes that follow it."""
        sent, expected = _described(result.tensor.SerializeToString()), self.request.result
        if sent is None or (sent.dtype, sent.sizes) != (expected.dtype, expected.sizes):
            raise Error(f"the server's reply does not describe a dense {expected}")
        if (direct := self._out_as_sent()) is not None:
            memory = arrays.bytes_of(direct)
        else:
            self._received, memory = arrays.allocate(sent)
        arrays.fill(memory, subbyte.unpack(pieces, sent.dtype))
        run = result.run
        return Run(run.engine, messages.COMPUTE_BY_CODE.get(run.compute, "unknown"), run.seconds)

    def _out_as_sent(self) -> Array | None:
        """Return `out` with the reply's order of axes, if the reply can go straight into it."""
        if self._out is None:
            return None
        view = np.asarray(self._out).transpose(arrays.memory_order(self._out.strides))
        result = self.request.result
        fits = view.flags.c_contiguous and (view.dtype, view.shape) == (result.dtype, result.sizes)
        # A download that fails half-way must not have destroyed an operand.
        shared = any(np.may_share_memory(view, operand) for operand in self._operands)
        return view if fits and not shared else None

    def result(self) -> Any:
        """Return what the user gets, once the reply has arrived."""
        array = self._received
        if array is None:
            return self._out
        if self.request.restore is not None:
            array = array.transpose(self.request.restore)
        if self._out is not None:
            np.copyto(self._out, array, casting="unsafe")
            return self._out
        return array if array.ndim else array[()]


@functools.lru_cache(maxsize=256)
def _described(encoded: bytes) -> Descriptor | None:
    """Return the layout of a serialised Tensor, if it is dense."""
    tensor = tensor_pb2.Tensor.FromString(encoded)
    descriptor = messages.decode_descriptor(tensor.spec, "the result")
    dense_bytes = Descriptor(descriptor.dtype, descriptor.sizes).min_bytes
    return descriptor if descriptor.min_bytes == dense_bytes == tensor.streamed_bytes else None
