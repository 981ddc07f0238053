"""One operation on its way to the server and back: what to send, and where the reply goes."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._handle import Constant, Handle, Operand
from ._requests import Request
from .tensor.descriptor import Descriptor
from .tensor.dtypes import Array
from .tensor.errors import Error, NotFound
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


class LastRun:
    """Where a thread's contractions report, even those that finish on the queue's thread."""

    run: Run | None = None


def decode_run(run: service_pb2.Run) -> Run:
    """Convert the message."""
    return Run(run.engine, messages.COMPUTE_BY_CODE.get(run.compute, "unknown"), run.seconds)


class Call:
    """A checked request with its operands. It does no I/O itself."""

    def __init__(self, request: Request, operands: Sequence[Operand], out: Array | None) -> None:
        self.request = request
        self.out = out
        self._operands = operands
        self._sent = list(zip(operands, request.packings, strict=False))
        self.handles = [operand for operand in operands if isinstance(operand, Handle)]
        self._received: Array | None = None

    def upload_bytes(self, *, constants: bool = True) -> int:
        """Count the bytes of the operands that are here."""
        skipped = Handle if constants else Handle | Constant
        return sum(packing.byte_count for x, packing in self._sent if not isinstance(x, skipped))

    def pieces(self) -> Iterator[Bytes]:
        """Yield the bytes that the request declares."""
        for operand, packing in self._sent:
            if not isinstance(operand, Handle):
                yield from arrays.pieces(operand, packing)

    def batch(self, session_id: bytes, *, inline: bool = False) -> service_pb2.Batch:
        """Return the request with its handles filled in and, if asked, a snapshot of its data."""
        batch = service_pb2.Batch.FromString(self.request.batch)
        tensors = messages.tensors_in(messages.request_in(batch.operations[0]))
        for (name, tensor), (operand, packing) in zip(tensors.items(), self._sent, strict=False):
            if isinstance(operand, Handle):
                if not operand._id:
                    raise NotFound(f"{name} has been freed")
                tensor.handle.id = operand._id
                if operand._session.id != session_id:
                    tensor.handle.session = operand._session.id
            elif inline:
                tensor.data = b"".join(arrays.pieces(operand, packing))
        return batch

    def receive(self, tensor: tensor_pb2.Tensor, pieces: Iterable[Bytes]) -> None:
        """Take in a result and the bytes that follow it."""
        sent, expected = _described(tensor.SerializeToString()), self.request.result
        if sent is None or (sent.dtype, sent.sizes) != (expected.dtype, expected.sizes):
            raise Error(f"the server's reply does not describe a dense {expected}")
        if (direct := self._out_as_sent()) is not None:
            memory = arrays.bytes_of(direct)
        else:
            self._received, memory = arrays.allocate(sent)
        arrays.fill(memory, subbyte.unpack(pieces, sent.dtype))

    def _out_as_sent(self) -> Array | None:
        """Return `out` with the reply's order of axes, if the reply can go straight into it."""
        if self.out is None:
            return None
        view = np.asarray(self.out).transpose(arrays.memory_order(self.out.strides))
        result = self.request.result
        fits = view.flags.c_contiguous and (view.dtype, view.shape) == (result.dtype, result.sizes)
        # A download that fails half-way must not have destroyed an operand.
        here = (operand for operand in self._operands if not isinstance(operand, Handle))
        return view if fits and not any(np.may_share_memory(view, x) for x in here) else None

    def result(self) -> Any:
        """Return what the user gets, once the reply has arrived."""
        array = self._received
        if array is None:
            return self.out
        if self.request.restore is not None:
            array = array.transpose(self.request.restore)
        if self.out is not None:
            np.copyto(self.out, array, casting="unsafe")
            return self.out
        return array if array.ndim else array[()]


@functools.lru_cache(maxsize=256)
def _described(encoded: bytes) -> Descriptor | None:
    """Return the layout of a serialised Tensor, if it is dense."""
    tensor = tensor_pb2.Tensor.FromString(encoded)
    descriptor = messages.decode_descriptor(tensor.spec, "the result")
    dense_bytes = Descriptor(descriptor.dtype, descriptor.sizes).min_bytes
    return descriptor if descriptor.min_bytes == dense_bytes == tensor.streamed_bytes else None
