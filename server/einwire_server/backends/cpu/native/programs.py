"""Runs of steps that all have kernels, as programs for the kernel that takes tiles.

Threads then share the tiles with no Python between them, and so never wait for the GIL.
"""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from einwire.tensor.dtypes import Array

from ....plan.steps import SCRATCH, Loop, View
from . import binding


class Library(Protocol):
    """Compiled kernels by name."""

    kernels: dict[str, Callable[..., None]]
    addresses: dict[str, int]


class Program:
    """A loop's integers, laid out as `kernels` reads them. Any number of threads may run it."""

    def __init__(self, library: Library, loop: Loop) -> None:
        words, arrays = [loop.tiles, len(loop.steps), len(loop.counts), *loop.counts], []
        # How far it reaches into each buffer, in the order of their slots.
        self._reach = reach = {SCRATCH: 0}
        for step in loop.steps:
            name, numbers, swapped = binding.call_of(step)
            arrays.append(np.array(numbers, np.int64))
            words += (library.addresses[name], arrays[-1].ctypes.data)
            sources = step.sources[::-1] if swapped else step.sources
            for view in (sources[0], sources[-1], step.target, step.workspace or step.target):
                jumps, itemsize = view.jumps or (0,) * len(loop.counts), view.dtype.itemsize
                reach[view.buffer] = max(reach.get(view.buffer, 0), _end(view, loop.counts, jumps))
                slot = list(reach).index(view.buffer)
                words += (slot, view.offset * itemsize, *(jump * itemsize for jump in jumps))
        arrays.append(np.array(words, np.int64))
        self._arrays, self._address = arrays, arrays[-1].ctypes.data
        self._kernel, self._slots = library.kernels["tiles"], ctypes.c_int64 * len(reach)
        self._scratch_bytes = reach.pop(SCRATCH)

    def __call__(self, buffers: Sequence[Array], tile: int) -> None:
        """Run one tile."""
        self.take(self.start(buffers, tile), buffers, 1)

    def start(self, buffers: Sequence[Array], tile: int) -> Any:
        """Return what threads share: the number of the next tile, and each buffer's address."""
        return self._slots(tile, *[_address(buffers[n], end) for n, end in self._reach.items()])

    def take(self, shared: Any, buffers: Sequence[Array], most_tiles: int) -> None:
        """Run some of the tiles that no thread has taken, with the scratch in `buffers`."""
        scratch = self._scratch_bytes and _address(buffers[SCRATCH], self._scratch_bytes)
        self._kernel(self._address, ctypes.addressof(shared), scratch, most_tiles, 0)


def _end(view: View, counts: tuple[int, ...], jumps: tuple[int, ...]) -> int:
    """Return the end of a view's last element, in bytes. Plans have no negative strides."""
    axes = zip(counts + view.sizes, jumps + view.strides, strict=True)
    return (
        view.offset + sum((size - 1) * stride for size, stride in axes) + 1
    ) * view.dtype.itemsize


def _address(buffer: Array, byte_count: int) -> int:
    if buffer.nbytes < byte_count:
        raise ValueError(f"a plan reaches {byte_count} bytes into a buffer of {buffer.nbytes}")
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(buffer))  # type: ignore[arg-type]
    except TypeError:  # It is read-only, and this way is slower.
        return int(buffer.ctypes.data)
