"""A strict model, on NumPy, of the part of CuPy that the CUDA engine uses. It is not a GPU.

It checks what a device would not: that every access lies within its allocation, and that cuBLAS
gets arguments that its manual allows. New memory holds junk, and a stream runs its work only
when something waits for it, so a missing wait gives a wrong answer.
"""

import numpy as np

from . import cuda


class ndarray:
    def __init__(self, shape, dtype=float, memptr=None, strides=None):
        self.shape, self.dtype = shape if isinstance(shape, tuple) else (shape,), np.dtype(dtype)
        self.ndim = len(self.shape)
        self.data = memptr or cuda.allocate(int(np.prod(self.shape)) * self.dtype.itemsize)
        assert self.data.ptr % self.dtype.itemsize == 0
        self.host = np.ndarray(self.shape, dtype, self.data.memory, self.data.offset, strides)

    def __len__(self):
        return self.shape[0]

    def __getitem__(self, leading):
        assert (self.ndim, leading.start, leading.step) == (1, None, None)
        return ndarray(len(self.host[leading]), self.dtype, self.data)

    def __int__(self):
        cuda.current_stream().synchronize()
        return int(self.host)

    def view(self, dtype=None):
        return ndarray(self.host.view(dtype).shape, dtype, self.data)

    def _reduce(self, function, out, **options):
        out = ndarray((), self.dtype) if out is None else out
        cuda.launch(lambda: np.copyto(out.host, function(self.host, **options), "no"))
        return out

    def min(self):
        return self._reduce(np.min, None)

    def max(self):
        return self._reduce(np.max, None)

    def any(self, axis=None, out=None):
        return self._reduce(np.any, out, axis=axis)

    def sum(self, axis=None, dtype=None, out=None):
        return self._reduce(_tree_sum, out, axis=axis, dtype=dtype)


def _tree_sum(values, axis, dtype):
    """A GPU sums in a tree, which loses about as little as summing in a wider type."""
    wide = {"f": float, "c": complex}.get(dtype.kind, dtype)
    return values.sum(axis, wide).astype(dtype)


def empty(shape, dtype=float):
    return ndarray(shape, dtype)


def copyto(dst, src, casting="same_kind"):
    source = src if np.isscalar(src) else src.host
    assert source.dtype.kind != "c" or dst.dtype.kind in "cb", "CuPy would warn"
    cuda.launch(lambda: np.copyto(dst.host, source, casting))


def multiply(x1, x2, /, out=None):
    cuda.launch(lambda: np.multiply(x1.host, x2.host, out=out.host, casting="no"))


class ReductionKernel:
    def __init__(self, in_params, out_params, map_expr, reduce_expr, post_map_expr, identity, name):
        given = (in_params, out_params, map_expr, reduce_expr, post_map_expr, identity)
        assert given == ("T x, T y", "T z", "x * y", "a + b", "z = a", "0"), "not modelled"

    def __call__(self, x, y, *, out, axis):
        assert x.dtype == y.dtype == out.dtype
        cuda.launch(lambda: np.copyto(out.host, _tree_sum(x.host * y.host, axis, out.dtype)))
