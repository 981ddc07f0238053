"""cuTENSOR's contraction, with the rules of cutensor.h as assertions."""

import enum
import itertools
from types import SimpleNamespace

import numpy as np

from standin import OPTIONS, blas
from standin.device import array_at, launch

if "no-cutensor" in OPTIONS:
    raise ModuleNotFoundError(name="nvmath")

Status = enum.IntEnum(
    "Status",
    {"ALLOC_FAILED": 3, "ARCH_MISMATCH": 8, "NOT_SUPPORTED": 15, "INSUFFICIENT_WORKSPACE": 19},
)
Operator = enum.IntEnum("Operator", {"OP_IDENTITY": 1})
Algo = enum.IntEnum("Algo", {"DEFAULT": -1})
JitMode = enum.IntEnum("JitMode", {"NONE": 0})
ComputeDesc = SimpleNamespace(
    **{f"COMPUTE_{name}": name.__str__ for name in ("16F", "16BF", "TF32", "32F", "64F")}
)
# For each type that A, B and C share: the scalars' type, and the compute descriptors.
ROWS = {
    2: ("f4", {"32F"}),
    14: ("f4", {"32F"}),
    0: ("f4", {"32F", "TF32", "16BF", "16F"}),
    4: ("c8", {"32F", "TF32"}),
    1: ("f8", {"64F", "32F"}),
    5: ("c16", {"64F", "32F"}),
}
MANTISSA_BITS = {"16F": 10, "16BF": 7, "TF32": 10}
# A handle, and 128 plans with the five objects that each was made from.
OBJECTS_PER_HANDLE = 1 + 128 * 6
_numbers = itertools.count(1)
_objects = {}


class cuTENSORError(Exception):
    def __init__(self, status):
        self.status = status


def _new(kind, **fields):
    number = next(_numbers)
    _objects[kind, number] = SimpleNamespace(**fields)
    handles = sum(held == "handle" for held, _ in list(_objects))
    assert len(_objects) <= handles * OBJECTS_PER_HANDLE, "objects are leaking"
    return number


def get_version():
    return 20900


def create():
    return _new("handle")


def create_tensor_descriptor(handle, num_modes, extent, stride, data_type, alignment_requirement):
    assert ("handle", handle) in _objects
    assert len(extent) == len(stride) == num_modes
    reach = 1
    for step, size in sorted(zip(stride, extent, strict=True)):
        assert size > 0 and step >= reach, "strides must be positive and must not overlap"
        reach = step * size
    return _new("tensor", extent=extent, stride=stride, code=data_type, align=alignment_requirement)


def create_contraction(
    handle, desc_a, mode_a, op_a, desc_b, mode_b, op_b, desc_c, mode_c, op_c, desc_d, mode_d,
    desc_compute,
):  # fmt: skip
    assert (desc_c, mode_c, op_a, op_b, op_c) == (desc_d, mode_d, 1, 1, 1)
    tensors = [_objects["tensor", number] for number in (desc_a, desc_b, desc_c)]
    modes, extents = [mode_a, mode_b, mode_c], {}
    for tensor, labels in zip(tensors, modes, strict=True):
        assert len(set(labels)) == len(labels)
        for label, size in zip(labels, tensor.extent, strict=True):
            assert extents.setdefault(label, size) == size
    assert all(sum(label in labels for labels in modes) > 1 for label in extents)
    (code,) = {tensor.code for tensor in tensors}
    assert desc_compute in ROWS[code][1]
    return _new("operation", tensors=tensors, modes=modes, code=code, compute=desc_compute)


def create_plan_preference(handle, algo, jit_mode):
    return _new("preference")


def create_plan(handle, desc, pref, workspace_size_limit):
    assert ("preference", pref) in _objects
    operation = _objects["operation", desc]
    if "refuse-large" in OPTIONS and max(operation.tensors[0].extent) > 30:
        raise cuTENSORError(Status.NOT_SUPPORTED)
    if "libraries-cannot-allocate" in OPTIONS and max(operation.tensors[0].extent) > 30:
        raise cuTENSORError(Status.ALLOC_FAILED)
    return _new("plan", handle=handle, workspace=workspace_size_limit, **vars(operation))


def _array(tensor, address):
    assert address % tensor.align == 0
    return array_at(address, blas.TYPES[tensor.code], tensor.extent, tensor.stride)


def contract(handle, plan, alpha, a, b, beta, c, d, workspace, workspace_size, stream):
    found = _objects["plan", plan]
    assert found.handle == handle
    assert workspace % 256 == 0 and workspace_size >= found.workspace
    scalar = np.dtype(ROWS[found.code][0])
    alpha, beta = blas.scalar_at(alpha, scalar), blas.scalar_at(beta, scalar)
    a, b, c, d = map(_array, [*found.tensors, found.tensors[2]], (a, b, c, d))
    scratch = array_at(workspace, "u1", [workspace_size], [1])
    assert not np.may_share_memory(d, a) and not np.may_share_memory(d, b)

    def run():
        assert ("plan", plan) in _objects, "the plan was destroyed while it ran"
        scratch[:] = 0xFF
        x, y = (blas.as_input(t, MANTISSA_BITS.get(found.compute)) for t in (a, b))
        product = np.einsum(x, found.modes[0], y, found.modes[1], found.modes[2], optimize=True)
        d[...] = blas.update(alpha, product, beta, c)

    launch(run, stream)


def destroy_plan(plan):
    del _objects["plan", plan]


def destroy_plan_preference(pref):
    del _objects["preference", pref]


def destroy_operation_descriptor(desc):
    del _objects["operation", desc]


def destroy_tensor_descriptor(desc):
    del _objects["tensor", desc]
