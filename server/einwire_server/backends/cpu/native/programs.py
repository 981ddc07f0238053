"""Loops whose steps all have kernels, as programs for the kernel that takes tiles.

Threads then share the tiles with no Python between them, and so never wait for the GIL.
"""

import ctypes
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from einwire.tensor.dtypes import Array

from ....plan.steps import SCRATCH, Loop, View
from . import binding


class Program(NamedTuple):
    """A loop's integers, laid out as `kernels` reads them."""

    address: int
    # How far it reaches into each numbered buffer, in the order of their slots, and into scratch.
    reach: dict[int, int]
    scratch_bytes: int
    # The arrays that `address` leads to.
    arrays: tuple[Array, ...]


def program_of(kernel_addresses: Mapping[str, int], loop: Loop) -> Program | None:
    """Return a loop's program, or None if a step of it has no kernel."""
    words, arrays = [loop.tiles, len(loop.steps), len(loop.counts), *loop.counts], []
    reach = {SCRATCH: 0}
    for step in loop.steps:
        name, numbers, swapped = binding.call_of(step) or ("", None, False)
        if numbers is None or name not in kernel_addresses:
            return None
        arrays.append(numbers)
        words += (kernel_addresses[name], numbers.ctypes.data)
        sources = step.sources[::-1] if swapped else step.sources
        for view in (sources[0], sources[-1], step.target, step.workspace or step.target):
            jumps, itemsize = view.jumps or (0,) * len(loop.counts), view.dtype.itemsize
            reach[view.buffer] = max(reach.get(view.buffer, 0), _end(view, loop.counts, jumps))
            slot = list(reach).index(view.buffer)
            words += (slot, view.offset * itemsize, *(jump * itemsize for jump in jumps))
    whole, scratch_bytes = np.array(words, np.int64), reach.pop(SCRATCH)
    return Program(whole.ctypes.data, reach, scratch_bytes, (whole, *arrays))


def _end(view: View, counts: tuple[int, ...], jumps: tuple[int, ...]) -> int:
    """Return the end of a view's last element, in bytes. Plans have no negative strides."""
    axes = zip(counts + view.sizes, jumps + view.strides, strict=True)
    return (
        view.offset + sum((size - 1) * stride for size, stride in axes) + 1
    ) * view.dtype.itemsize


class Running:
    """A program with its buffers, whose tiles any number of threads may take."""

    def __init__(
        self, kernel: Callable[..., None], program: Program, buffers: Mapping[int, Array]
    ) -> None:
        self._kernel, self._program = kernel, program
        addresses = [_address(buffers[number], end) for number, end in program.reach.items()]
        # The count of tiles taken has the place of scratch, which is each thread's own.
        self._shared = (ctypes.c_int64 * (1 + len(addresses)))(0, *addresses)

    @property
    def taken_count(self) -> int:
        """How many tiles have been started, or more if that is all of them."""
        return int(self._shared[0])

    def take(self, most_tiles: int, scratch: Array) -> None:
        """Run some of the tiles that no thread has taken."""
        program, shared = self._program, ctypes.addressof(self._shared)
        own = _address(scratch, program.scratch_bytes)
        self._kernel(program.address, shared, own, most_tiles, 0)


def _address(buffer: Array, byte_count: int) -> int:
    if buffer.nbytes < byte_count:
        raise ValueError(f"a plan reaches {byte_count} bytes into a buffer of {buffer.nbytes}")
    return int(buffer.ctypes.data)
