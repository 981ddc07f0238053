"""SCATTER steps. Threads would race for a repeated offset, so all but its last use are dropped."""

import cupy
import numpy as np

_PLACE = cupy.ElementwiseKernel(
    "int64 offset, int64 size", "int64 y", "y = offset + (offset < 0 ? size : 0)", "einwire_place"
)
_DROP_REPEATS = cupy.ElementwiseKernel(
    "int64 earlier, int64 later, raw int64 offsets, int64 size",
    "raw int64 places",
    "const long long a = offsets[earlier], b = offsets[later];"
    "if (a == b || a == b + size || b == a + size) places[earlier] = -1",
    "einwire_drop_repeats",
)
# y is in the window at offset 0. CuPy's own indexing would compute in 32 bits.
_WRITE = cupy.ElementwiseKernel(
    "int64 place, T value", "T y", "if (place >= 0) (&y)[place] = value", "einwire_scatter"
)
# Only an element's size matters, and each type is a kernel to compile.
_MOVED = {np.dtype(code).itemsize: np.dtype(code) for code in "BHILD"}


def last_places(offsets: cupy.ndarray, size: int) -> cupy.ndarray:
    """Return offsets as counted from the start, with -1 for each that comes again later."""
    places = _PLACE(offsets, size)
    # CuPy's sorts are stable.
    order = places.argsort()
    _DROP_REPEATS(order[:-1], order[1:], offsets, size, places)
    return places


def scatter(offsets: cupy.ndarray, values: cupy.ndarray, target: cupy.ndarray) -> None:
    """Carry out target[offsets] = values. The offsets are in range."""
    may_differ = len(values) > 1 and values.strides[0]
    places = (last_places if may_differ else _PLACE)(offsets, len(target))
    dtype = _MOVED[target.itemsize]
    _WRITE(
        places.reshape(-1, *[1] * (values.ndim - 1)),
        cupy.ndarray(values.shape, dtype, values.data, values.strides),
        cupy.ndarray(values.shape, dtype, target.data, (0, *target.strides[1:])),
    )
