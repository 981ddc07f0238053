"""The array API standard's linear algebra, and the rest of `numpy.linalg`."""

# ruff: noqa: I001

from numpy.linalg import LinAlgError

from ._array.factorizations import (
    cholesky, det, eig, eigh, eigvals, eigvalsh, inv, lstsq, matrix_rank, pinv, qr, slogdet, solve,
    svd, svdvals, tensorinv, tensorsolve,
)  # fmt: skip
from ._array.matrix_products import (
    cross, diagonal, matmul, matrix_power, matrix_transpose, multi_dot, outer, tensordot, trace,
    vecdot,
)  # fmt: skip
from ._array.norms import cond, matrix_norm, norm, vector_norm

__all__ = [
    "LinAlgError", "cholesky", "cond", "cross", "det", "diagonal", "eig", "eigh", "eigvals",
    "eigvalsh", "inv", "lstsq", "matmul", "matrix_norm", "matrix_power", "matrix_rank",
    "matrix_transpose", "multi_dot", "norm", "outer", "pinv", "qr", "slogdet", "solve", "svd",
    "svdvals", "tensordot", "tensorinv", "tensorsolve", "trace", "vecdot", "vector_norm",
]  # fmt: skip
