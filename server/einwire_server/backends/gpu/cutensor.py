"""CONTRACT steps as calls of cuTENSOR.

This uses nvmath's binding because `cupyx.cutensor` overwrites C, rejects bfloat16, never evicts
its caches, and reads an unknown compute type as float32.
"""

import contextlib
import math
from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

import cupy
import numpy as np

from nvmath.bindings import cutensor as ct

from ...plan.engine import GemmType
from ...plan.steps import Step, View
from ..base import Refused
from . import tables

PLANS_KEPT = 128
_MOST_ALIGNMENT_BYTES = 256
_REFUSALS = (ct.Status.NOT_SUPPORTED, ct.Status.ARCH_MISMATCH, ct.Status.INSUFFICIENT_WORKSPACE)


class _Tensor(NamedTuple):
    modes: tuple[int, ...]
    extents: tuple[int, ...]
    strides: tuple[int, ...]
    type_code: int
    alignment_bytes: int


class _Key(NamedTuple):
    kind: GemmType
    tensors: tuple[_Tensor, ...]
    workspace_bytes: int


def version() -> str:
    """Return the library's version. This loads it, so it raises if the library is missing."""
    number = ct.get_version()
    return f"{number // 10000}.{number // 100 % 100}.{number % 100}"


class CuTensor:
    """A handle on the current device and its latest plans, for the worker that owns `stream`."""

    def __init__(self, stream: cupy.cuda.Stream) -> None:
        self._stream = stream
        self._handle = ct.create()
        self._plans: OrderedDict[_Key, tuple[int, contextlib.ExitStack]] = OrderedDict()

    def contract(self, step: Step, addresses: Sequence[int], workspace_address: int) -> None:
        """Launch a CONTRACT step on the views that start at these addresses."""
        assert step.kind is not None and step.workspace is not None
        tensors = tuple(map(_describe, (*step.sources, step.target), addresses))
        key = _Key(step.kind, tensors, step.workspace.sizes[0])
        scalars = np.array([step.alpha, step.beta], tables.scalar_type(step.kind))
        a, b, d = addresses
        try:
            ct.contract(
                self._handle,
                self._plan(key),
                scalars.ctypes.data,
                a,
                b,
                scalars.ctypes.data + scalars.itemsize,
                d,
                d,
                workspace_address,
                key.workspace_bytes,
                self._stream.ptr,
            )
        except ct.cuTENSORError as error:
            if error.status == ct.Status.ALLOC_FAILED:
                raise MemoryError("cuTENSOR could not allocate its own workspace") from error
            if error.status in _REFUSALS:
                raise Refused(step.kind) from error
            raise

    def _plan(self, key: _Key) -> int:
        if key in self._plans:
            self._plans.move_to_end(key)
            return self._plans[key][0]
        if len(self._plans) >= PLANS_KEPT:
            self._stream.synchronize()  # The oldest plan may still be running.
            _, (_, cleanup) = self._plans.popitem(last=False)
            cleanup.close()
        self._plans[key] = self._create_plan(key)
        return self._plans[key][0]

    def _create_plan(self, key: _Key) -> tuple[int, contextlib.ExitStack]:
        """Return a plan and its cleanup. Nothing promises that it may outlive its descriptors."""
        handle = self._handle
        with contextlib.ExitStack() as cleanup:

            def operand(tensor: _Tensor) -> tuple[int, list[int]]:
                descriptor = ct.create_tensor_descriptor(
                    handle,
                    len(tensor.modes),
                    list(tensor.extents),
                    list(tensor.strides),
                    tensor.type_code,
                    tensor.alignment_bytes,
                )
                cleanup.callback(ct.destroy_tensor_descriptor, descriptor)
                return descriptor, list(tensor.modes)

            a, b, d = map(operand, key.tensors)
            same = ct.Operator.OP_IDENTITY
            compute = getattr(ct.ComputeDesc, tables.CUTENSOR_COMPUTE_NAMES[key.kind.compute])()
            operation = ct.create_contraction(handle, *a, same, *b, same, *d, same, *d, compute)
            cleanup.callback(ct.destroy_operation_descriptor, operation)
            preference = ct.create_plan_preference(handle, ct.Algo.DEFAULT, ct.JitMode.NONE)
            cleanup.callback(ct.destroy_plan_preference, preference)
            plan: int = ct.create_plan(handle, operation, preference, key.workspace_bytes)
            cleanup.callback(ct.destroy_plan, plan)
            return plan, cleanup.pop_all()


def _describe(view: View, address: int) -> _Tensor:
    """Describe a view. cuTENSOR allows no stride of 0: a tensor just lacks such a mode."""
    modes = tuple(axis for axis in reversed(range(len(view.sizes))) if view.strides[axis])
    return _Tensor(
        modes,
        tuple(view.sizes[axis] for axis in modes),
        tuple(view.strides[axis] for axis in modes),
        tables.CUDA_TYPE_CODES[view.dtype],
        math.gcd(address, _MOST_ALIGNMENT_BYTES),
    )
