"""The steps other than products, as CuPy kernels."""

import functools
from collections.abc import Callable, Sequence

import cupy
import numpy as np

from einwire.tensor import dtypes
from einwire.tensor.dtypes import DType

from ...plan.kernels.permute import Permute
from ...plan.steps import Op, Step, View
from .. import conversions, shared_steps
from . import permute as gpu_permute

SUM_OF_PRODUCTS = cupy.ReductionKernel(
    "T x, T y", "T z", "x * y", "a + b", "z = a", "0", "einwire_sum_of_products"
)
# With one input CuPy may use CUB, which writes as if the target were contiguous. So this has two.
STRIDED_SUM = cupy.ReductionKernel("T x, T y", "T z", "x", "a + b", "z = a", "0", "einwire_sum")
WIDEN = cupy.ElementwiseKernel("uint8 code, raw T table", "T y", "y = table[code]", "einwire_widen")
NARROW = cupy.ElementwiseKernel(
    "T x, raw uint8 table",
    "uint8 code",
    "const unsigned long long bits = __double_as_longlong(static_cast<double>(x));"
    f"const bool sticky = (bits << {64 - conversions.KEY_SHIFT}) != 0;"
    f"code = table[(bits >> {conversions.KEY_SHIFT}) | sticky]",
    "einwire_narrow",
)


class Kernels:
    """Launches steps on the current stream, which must always be the same one."""

    def __init__(self) -> None:
        self._tables: dict[tuple[DType, ...], cupy.ndarray] = {}

    def launch(self, step: Step, pointers: Sequence[cupy.cuda.MemoryPointer]) -> None:
        """Launch a step on the views that start at these pointers."""
        *sources, target = map(_array, (*step.sources, step.target), pointers)
        if step.op is Op.FILL:
            value = np.array(step.alpha, step.target.dtype).view(target.dtype)[()]
            cupy.copyto(target, value, casting="unsafe")
        elif step.op is Op.COPY:
            self._copy(sources[0], step.sources[0].dtype, target, step.target.dtype)
        elif step.op is Op.MULTIPLY:
            cupy.multiply(*sources, out=target)
        elif step.op is Op.MAP:
            shared_steps.elementwise(cupy, step.function, *sources, target)
        elif step.op is Op.SCALE:
            shared_steps.scale(cupy, step.alpha, *sources, target)
        elif step.op is Op.TAKE:
            shared_steps.take(cupy, sources[0], sources[1], target)
        elif step.function:
            _extremum(getattr(sources[0], step.function), sources[0].ndim, target)
        else:
            _reduce(sources, target)

    def _copy(self, source: cupy.ndarray, old: DType, target: cupy.ndarray, new: DType) -> None:
        if old != new and dtypes.is_narrow(old):
            if (old, new) not in self._tables:
                self._tables[old, new] = cupy.asarray(
                    conversions.widening(old, new).view(target.dtype)
                )
            WIDEN(source, self._tables[old, new], target)
        elif old != new and dtypes.is_narrow(new):
            if (new,) not in self._tables:
                self._tables[new,] = cupy.asarray(conversions.narrowing(new))
            NARROW(source, self._tables[new,], target)
        else:
            cupy.copyto(target, source, casting="unsafe")


def permute(copy: Permute, itemsize: int, addresses: Sequence[int]) -> None:
    """Launch the permute kernel, from the first address to the second."""
    arguments = (*map(np.uint64, addresses), gpu_permute.shape_of(copy))
    _permute_kernel(itemsize)((copy.tile_count,), (gpu_permute.THREAD_COUNT,), arguments)


@functools.cache
def _permute_kernel(itemsize: int) -> cupy.RawKernel:
    return cupy.RawKernel(gpu_permute.source(itemsize), gpu_permute.NAME)


def _array(view: View, pointer: cupy.cuda.MemoryPointer) -> cupy.ndarray:
    """Return a view as an array. CuPy has no floats under 16 bits, so those are their codes."""
    dtype = dtypes.UINT8 if dtypes.is_narrow(view.dtype) else view.dtype
    return cupy.ndarray(view.sizes, dtype, pointer, tuple(s * dtype.itemsize for s in view.strides))


def _reduce(sources: Sequence[cupy.ndarray], target: cupy.ndarray) -> None:
    summed = tuple(range(target.ndim, sources[0].ndim))
    if len(sources) == 2:
        SUM_OF_PRODUCTS(*sources, out=target, axis=summed)
    elif not target.flags.c_contiguous:
        STRIDED_SUM(*sources, *sources, out=target, axis=summed)
    elif target.dtype == dtypes.BOOL:
        sources[0].any(axis=summed, out=target)
    else:
        sources[0].sum(axis=summed, dtype=target.dtype, out=target)


def _extremum(method: Callable[..., cupy.ndarray], rank: int, target: cupy.ndarray) -> None:
    axes = tuple(range(target.ndim, rank))
    if target.flags.c_contiguous:
        method(axis=axes, out=target)
    else:
        cupy.copyto(target, method(axis=axes))
