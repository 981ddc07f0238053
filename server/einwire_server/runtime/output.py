"""A result, on its way to the client or into the store."""

import functools
import math
from collections.abc import Iterable
from typing import NamedTuple

from einwire.tensor.descriptor import Descriptor, memory_bytes, row_major
from einwire.wire import subbyte
from einwire.wire.frames import Bytes

from ..backends.base import Backend, Buffer
from ..plan.steps import Plan, View
from .budget import Reservation
from .residents import Resident

_memory_bytes = functools.lru_cache(1024)(memory_bytes)


class Output(NamedTuple):
    """A result, and how it was computed."""

    plan: Plan
    seconds: float
    buffer: Buffer
    # The operand that it is a view of, if that was resident.
    base: Resident | None
    held: Reservation
    # The one that holds the buffer.
    backend: Backend

    def pieces(self) -> Iterable[Bytes]:
        """Return a dense result's bytes for the wire."""
        view = self.plan.result
        pieces = self.backend.download(self._from_start(), dense_bytes(view))
        return subbyte.pack(pieces, view.dtype)

    def keep(self) -> Resident:
        """Make the result resident."""
        descriptor, base = descriptor_of(self.plan.result), self.base
        if base and base.descriptor == descriptor:
            return base
        memory = base.memory if base else self.held.pin(len(self.buffer))
        return Resident(descriptor, self._from_start()[: _memory_bytes(descriptor)], memory)

    def _from_start(self) -> Buffer:
        view = self.plan.result
        return self.buffer[view.offset * view.dtype.itemsize :] if view.offset else self.buffer


@functools.lru_cache(1024)
def descriptor_of(view: View) -> Descriptor:
    """Return the layout of a plan's result."""
    strides = None if view.strides == row_major(view.sizes) else view.strides
    return Descriptor(view.dtype, view.sizes, strides)


def dense_bytes(view: View) -> int:
    """Return the memory that a result takes without gaps or repeats."""
    return math.prod(view.sizes) * view.dtype.itemsize
