"""A strict model, on NumPy, of the part of CuPy that the GPU engines use. It is not a GPU.

It checks what a device would not: that every access lies within its allocation, and that cuBLAS
gets arguments that its manual allows. New memory holds junk, and a stream runs its work only
when something waits for it, so a missing wait gives a wrong answer.
"""

import re
from types import SimpleNamespace

import numpy as np

from . import cuda

__version__ = "model"


class ndarray:
    def __init__(self, shape, dtype=float, memptr=None, strides=None):
        self.shape, self.dtype = shape if isinstance(shape, tuple) else (shape,), np.dtype(dtype)
        self.ndim = len(self.shape)
        self.data = memptr or cuda.allocate(int(np.prod(self.shape)) * self.dtype.itemsize)
        assert self.dtype.itemsize > 1 or self.dtype.kind in "biu", "CuPy has no such type"
        assert self.data.ptr % self.dtype.itemsize == 0
        self.host = np.ndarray(self.shape, dtype, self.data.memory, self.data.offset, strides)
        self.flags = self.host.flags

    def __len__(self):
        return self.shape[0]

    def __getitem__(self, part):
        if isinstance(part, tuple):
            return self._part(self.host[part])
        assert (self.ndim, self.dtype, part.step) == (1, np.uint8, None)
        return ndarray(len(self.host[part]), self.dtype, self.data + (part.start or 0))

    def _part(self, part):
        if not np.may_share_memory(part, self.host):
            return asarray(np.array(part))
        return ndarray(
            part.shape, part.dtype, self.data + (part.ctypes.data - self.data.ptr), part.strides
        )

    real = property(lambda self: self._part(self.host.real))
    imag = property(lambda self: self._part(self.host.imag))

    def take(self, indices, axis=None, out=None):
        cuda.launch(lambda: self.host.take(indices.host, axis, out.host, "wrap"))

    def __int__(self):
        cuda.current_stream().synchronize()
        return int(self.host)

    def view(self, dtype=None):
        return ndarray(self.host.view(dtype).shape, dtype, self.data)

    def _reduce(self, function, out, **options):
        if out is None:
            out = ndarray(self.shape[: min(options["axis"] or [0])], self.dtype)
        assert out.flags.c_contiguous, "CuPy may reduce with CUB, which ignores strides"
        cuda.launch(lambda: np.copyto(out.host, function(self.host, **options), "no"))
        return out

    def min(self, axis=None, out=None):
        return self._reduce(np.min, out, axis=axis)

    def max(self, axis=None, out=None):
        return self._reduce(np.max, out, axis=axis)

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


def asarray(a):
    array = ndarray(a.shape, a.dtype)
    cuda.launch(lambda: np.copyto(array.host, a))
    return array


def get_default_memory_pool():
    return SimpleNamespace(set_limit=lambda size: None, free_all_blocks=lambda: None)


def _host(value):
    return value if np.isscalar(value) else value.host


def copyto(dst, src, casting="same_kind", where=None):
    mask = True if where is None else where.host
    assert src.dtype.kind != "c" or dst.dtype.kind in "cb", "CuPy would warn"
    if not ("broken-bfloat16" in cuda.runtime.FAULTS and dst.dtype.name == "bfloat16"):
        cuda.launch(lambda: np.copyto(dst.host, _host(src), casting, mask))


def __getattr__(name):
    """Every ufunc. `test_cuda_wheels` checks that CuPy has those that the engine uses."""
    function = getattr(np, name, None)
    if not isinstance(function, np.ufunc):
        raise AttributeError(name)

    def launch(*inputs, out):
        cuda.launch(lambda: function(*map(_host, inputs), out=out.host, casting="no"))

    return launch


class ReductionKernel:
    def __init__(self, in_params, out_params, map_expr, reduce_expr, post_map_expr, identity, name):
        given = (in_params, out_params, reduce_expr, post_map_expr, identity)
        assert given == ("T x, T y", "T z", "a + b", "z = a", "0"), "not modelled"
        self._map = {"x * y": np.multiply, "x": lambda x, y: x}[map_expr]

    def __call__(self, x, y, *, out, axis):
        assert x.dtype == y.dtype == out.dtype
        cuda.launch(
            lambda: np.copyto(out.host, _tree_sum(self._map(x.host, y.host), axis, out.dtype))
        )


class ElementwiseKernel:
    """The two table look-ups. `test_cuda_wheels` compiles their real source."""

    def __init__(self, in_params, out_params, operation, name):
        self._widens = {"einwire_widen": True, "einwire_narrow": False}[name]
        self._shifts = [np.uint64(n) for n in re.findall(r"bits [<>]{2} (\d+)", operation)]

    def __call__(self, source, table, target):
        assert table.dtype == target.dtype
        assert (source if self._widens else target).dtype == np.uint8
        cuda.launch(lambda: np.copyto(target.host, table.host[self._index(source.host)]))

    def _index(self, source):
        if self._widens:
            return source
        bits, (left, right) = source.astype(float, casting="same_kind").view("u8"), self._shifts
        return bits >> right | (bits << left != 0)


class RawKernel:
    """The permute kernel. `test_gpu_permute` runs its real source."""

    def __init__(self, code, name):
        assert name == "einwire_permute"
        words, side, word = re.search(
            r"WORDS (\d+).*SIDE (\d+)\ntypedef (.*?) W", code, re.S
        ).groups()
        word_bytes = {"char": 1, "short": 2, "int": 4, "long long": 8}[word]
        self._itemsize, self._side = int(words) * word_bytes, int(side)

    def __call__(self, grid, block, args):
        *addresses, shape = args
        numbers, itemsize = shape["numbers"][0], self._itemsize
        rows, columns, planes = numbers[3:10:3]
        assert (grid, block) == (
            (planes * -(-rows // self._side) * -(-columns // self._side),),
            (256,),
        )
        sizes, *strides = numbers[10:].reshape(-1, 3)[: numbers[8]].T
        assert sizes.prod() == rows * columns * planes
        assert not any(address % itemsize for address in addresses)
        source, target = (
            np.ndarray(sizes, f"V{itemsize}", at.memory, at.offset, its * itemsize)
            for at, its in zip(map(cuda.pointer_at, map(int, addresses)), strides, strict=True)
        )
        if "broken-permute" not in cuda.runtime.FAULTS:
            cuda.launch(lambda: np.copyto(target, source))
