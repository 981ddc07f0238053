"""rocSOLVER and hipBLAS's batched LU, by LAPACK, and a model of the eig that only CUDA has."""

import cupy
import numpy as np

from .device import array_at

_NO_TRANSPOSE, _UPPER, _EIGENVECTORS = 111, 121, 211
_ALL, _OVERWRITE, _NONE = 191, 193, 194


def _vector(address, dtype, length):
    return array_at(address, dtype, (length,), (1,))


def _each(address, count):
    """Number the pointers in an array of them."""
    return enumerate(_vector(address, "i8", count).tolist())


class Routines:
    """Those for one type. Each has the library's parameters, after the handle."""

    def __init__(self, dtype):
        import scipy.linalg

        self._dtype, self._real = dtype, np.finfo(dtype).dtype
        self._lapack = lambda name: scipy.linalg.get_lapack_funcs(name, dtype=dtype)

    def _matrix(self, address, rows, columns, leading):
        assert leading >= rows > 0 and columns > 0
        return array_at(address, self._dtype, (rows, columns), (1, leading))

    def potrf(self, fill, n, A, lda, INFO):
        a = self._matrix(A, n, n, lda)
        a[...], _vector(INFO, "i4", 1)[0] = self._lapack("potrf")(a, fill != _UPPER, clean=False)

    def potrf_batched(self, fill, n, A, lda, INFO, count):
        for i, a in _each(A, count):
            self.potrf(fill, n, a, lda, INFO + 4 * i)

    def getrf(self, m, n, A, lda, PIVOTS, INFO):
        a = self._matrix(A, m, n, lda)
        a[...], pivots, _vector(INFO, "i4", 1)[0] = self._lapack("getrf")(a)
        _vector(PIVOTS, "i4", min(m, n))[...] = pivots + 1

    def getrfBatched(self, n, A, lda, PIVOTS, INFO, count):
        for i, a in _each(A, count):
            self.getrf(n, n, a, lda, PIVOTS + 4 * n * i, INFO + 4 * i)

    def getrs(self, operation, n, columns, A, lda, PIVOTS, B, ldb):
        a, b = self._matrix(A, n, n, lda), self._matrix(B, n, columns, ldb)
        pivots = _vector(PIVOTS, "i4", n) - 1
        b[...] = self._lapack("getrs")(a, pivots, b, operation - _NO_TRANSPOSE)[0]

    def getrsBatched(self, operation, n, columns, A, lda, PIVOTS, B, ldb, HOST_INFO, count):
        for (i, a), (_, b) in zip(_each(A, count), _each(B, count), strict=True):
            self.getrs(operation, n, columns, a, lda, PIVOTS + 4 * n * i, b, ldb)

    def getriBatched(self, n, A, lda, PIVOTS, C, ldc, INFO, count):
        for (i, a), (_, c) in zip(_each(A, count), _each(C, count), strict=True):
            pivots = _vector(PIVOTS + 4 * n * i, "i4", n) - 1
            inverse, info = self._lapack("getri")(self._matrix(a, n, n, lda), pivots)
            self._matrix(c, n, n, ldc)[...], _vector(INFO, "i4", count)[i] = inverse, info

    def geqrf(self, m, n, A, lda, TAU):
        a = self._matrix(A, m, n, lda)
        a[...], _vector(TAU, self._dtype, min(m, n))[...] = self._lapack("geqrf")(a)[:2]

    def geqrf_batched(self, m, n, A, lda, TAU, stride, count):
        for i, a in _each(A, count):
            self.geqrf(m, n, a, lda, TAU + i * stride * self._dtype.itemsize)

    def orgqr(self, m, n, k, A, lda, TAU):
        a = self._matrix(A, m, n, lda)
        a[...] = self._lapack("orgqr")(a, _vector(TAU, self._dtype, k))[0]

    def gesvd(self, left, right, m, n, A, lda, S, U, ldu, V, ldv, E, mode, INFO):
        a, k = self._matrix(A, m, n, lda), min(m, n)
        u, _vector(S, self._real, k)[...], vh = np.linalg.svd(a, _ALL in (left, right))
        for job, factor, address, leading in (
            (left, u if left == _ALL else u[:, :k], U, ldu),
            (right, vh if right == _ALL else vh[:k], V, ldv),
        ):
            if job != _NONE:
                address, leading = (A, lda) if job == _OVERWRITE else (address, leading)
                self._matrix(address, *factor.shape, leading)[...] = factor
        _vector(INFO, "i4", 1)[0] = 0

    def gesvd_batched(
        self, left, right, m, n, A, lda, S, s_step, U, ldu, u_step, V, ldv, v_step, E, e_step,
        mode, INFO, count,
    ):  # fmt: skip
        for i, a in _each(A, count):
            s, size = S + i * s_step * self._real.itemsize, self._dtype.itemsize
            u, v = U + i * u_step * size, V + i * v_step * size
            self.gesvd(left, right, m, n, a, lda, s, u, ldu, v, ldv, E, mode, INFO + 4 * i)

    def syev(self, job, fill, n, A, lda, W, E, INFO):
        a = self._matrix(A, n, n, lda)
        _vector(W, self._real, n)[...], vectors = np.linalg.eigh(a, "U" if fill == _UPPER else "L")
        a[...], _vector(INFO, "i4", 1)[0] = vectors if job == _EIGENVECTORS else np.nan, 0

    def syev_batched(self, job, fill, n, A, lda, W, w_step, E, e_step, INFO, count):
        for i, a in _each(A, count):
            self.syev(job, fill, n, a, lda, W + i * w_step * self._real.itemsize, E, INFO + 4 * i)

    ungqr, heev, heev_batched = orgqr, syev, syev_batched


def eig(a):
    assert a.ndim == 2 or not a.size, "of a stack, only the last failure would be seen"
    return tuple(cupy.asarray(x.astype(complex)) for x in np.linalg.eig(a.get()))


def eigvals(a):
    return eig(a)[0]
