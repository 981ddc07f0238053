"""Checking and planning the operations of a stream, once for all those that look alike."""

import threading
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import cachetools

from einwire.v1 import service_pb2 as pb
from einwire.v1.tensor_pb2 import Tensor
from einwire.wire import messages

from ..runtime.control import Control
from ..runtime.jobs import Job
from ..runtime.residents import Resident, Session
from . import requests
from .operations import Operations, is_kept
from .requests import Payload

_CACHED_COUNT = 2048
_CACHED_BYTES = 1024
_CACHED_OPERANDS = 16


class Prepared(NamedTuple):
    """A planned operation. It refers to no resident tensor, so a cache keeps none alive."""

    job: Job
    # None for each resident operand.
    payloads: tuple[Payload | None, ...]
    streamed_bytes: int


class Preparer:
    """Remembers short operations by their bytes and their resident operands' layouts."""

    def __init__(self, operations: Operations) -> None:
        self._operations, self._jobs = operations, operations.runner.jobs
        self._cache: cachetools.FIFOCache[object, Prepared] = cachetools.FIFOCache(_CACHED_COUNT)
        self._lock = threading.Lock()

    def prepare(
        self, operation: pb.Operation, session_id: bytes, session: Session | None, control: Control
    ) -> tuple[Prepared, Sequence[Resident | None]]:
        """Return an operation's plan, and each of its operands that is resident."""
        self._operations.check_keeping(operation, session)
        request, store = messages.request_in(operation), self._operations.store
        tensors, kept = messages.tensors_in(request), is_kept(operation)
        key = None
        if len(tensors) <= _CACHED_OPERANDS:
            residents = [
                requests.find_resident(tensor, name, store, session_id)
                for name, tensor in tensors.items()
            ]
            key = _key(request, tensors.values(), residents, kept)
            prepared = self._cache.get(key)
            if prepared and self._jobs.still_holds(prepared.job):
                return prepared, residents
        asked = requests.read(request, store, session_id, kept=kept)
        found = [payload.resident for payload in asked.payloads]
        prepared = Prepared(
            self._operations.prepare(asked, control, kept=kept),
            tuple(None if payload.resident else payload for payload in asked.payloads),
            sum(payload.byte_count for payload in asked.payloads if payload.data is None),
        )
        # A name may have been given to another tensor meanwhile.
        if key and found == residents:
            with self._lock:
                self._cache[key] = prepared
        return prepared, found


def _key(
    request: messages.Request,
    tensors: Iterable[Tensor],
    residents: Sequence[Resident | None],
    kept: bool,
) -> object:
    """Return what a request has in common with those that differ only in their handles."""
    if request.ByteSize() > _CACHED_BYTES:
        return None
    handles = [(x.handle, x.handle.id) for x in tensors if x.HasField("handle")]
    for handle, _ in handles:
        handle.id = 0
    encoded = request.SerializeToString()
    for handle, number in handles:
        handle.id = number
    return type(request), encoded, kept, *[x and x.descriptor for x in residents]
