"""The rows that factorise matrices, or stacks of them."""

import math

import numpy as np

from ..tensor import dtypes
from ..tensor.dtypes import DType
from ..tensor.errors import InvalidArgument, InvalidType, LinAlgError
from .library import FLAG, Described, inexact, parameters, row
from .rows import Operation, Results, Shape, Workspace, broadcast

# A mode's place here is the parameter of qr.
QR_MODES = ("reduced", "complete", "r", "raw")


def matrices(function: str, shape: Shape, *, square: bool = False) -> tuple[int, int]:
    """Return the rows and columns of the matrices in a stack, or refuse its shape."""
    if len(shape) < 2 or (square and shape[-2] != shape[-1]):
        raise LinAlgError(
            f"{function} needs {'square ' * square}matrices in the last two axes, and the shape "
            f"is {shape}"
        )
    return shape[-2], shape[-1]


def _first(call: Operation, *, square: bool = False) -> tuple[DType, DType, int, int]:
    """Return the type to compute in, its real part's, and the first operand's rows and columns."""
    dtype = np.result_type(*(inexact(x.dtype) for x in call.operands[:2]))
    return dtype, np.finfo(dtype).dtype, *matrices(call.name, call.operands[0].sizes, square=square)


def _described(call: Operation, items: Results, cost: float, squares: int = 0) -> Described:
    """Describe a call by its results for one item.

    `cost` scales the product of a matrix's sides and the shorter of them to operations. `squares`
    counts the work arrays that are a square on that shorter side.
    """
    (dtype, _, m, n), operands = _first(call), call.operands[:2]
    batch, k = broadcast(call.name, [x.sizes[:-2] for x in operands]), min(m, n)
    read = sum(math.prod(x.sizes[-2:]) for x in operands)
    written = sum(math.prod(shape) for _, shape in items)
    # NumPy computes in double precision, in column-major copies of the operands and the results.
    is_complex, is_double = dtype.kind == "c", np.finfo(dtype).bits == 64
    count = read * (1 if is_double and call.name != "qr" else 2) + 2 * written + squares * k * k
    # Panels for blocked algorithms, and a mask of the elements.
    count += min(k + 2, 64) * (m + n) + read // 8
    work = (cost * m * n + 0.03 * max(read + written - 2 * m * n, 0)) * (k + 100) * 3**is_complex
    workspace = Workspace(
        batch,
        (2,) * len(operands),
        (dtype,) * len(operands),
        count * (16 if is_complex else 8),
        work,
        is_strided=True,
        is_threaded=True,
    )
    return [(each, batch + shape) for each, shape in items], workspace


def _cholesky(call: Operation) -> Described:
    parameters(call, upper=FLAG)
    dtype, _, n, _ = _first(call, square=True)
    return _described(call, [(dtype, (n, n))], 0.02)


def _by_lu(call: Operation) -> Described:
    parameters(call)
    dtype, real, n, _ = _first(call, square=True)
    if call.name == "inv":
        return _described(call, [(dtype, (n, n))], 0.08)
    return _described(
        call, [(dtype, ())] if call.name == "det" else [(dtype, ()), (real, ())], 0.03
    )


def _right_sides(call: Operation, row_count: int) -> int:
    a, b = (x.sizes for x in call.operands[:2])
    if matrices(call.name, b)[0] != row_count:
        raise LinAlgError(f"{call.name}: shapes {a} and {b} differ in their number of rows")
    return b[-1]


def _solve(call: Operation) -> Described:
    parameters(call)
    dtype, _, n, _ = _first(call, square=True)
    return _described(call, [(dtype, (n, _right_sides(call, n)))], 0.03)


def _eigh(call: Operation) -> Described:
    parameters(call, upper=FLAG)
    dtype, real, n, _ = _first(call, square=True)
    if call.name == "eigvalsh":
        return _described(call, [(real, (n,))], 0.1)
    return _described(call, [(real, (n,)), (dtype, (n, n))], 0.3, squares=2)


def _eig(call: Operation) -> Described:
    parameters(call)
    dtype, _, n, _ = _first(call, square=True)
    dtype = np.result_type(dtype, dtypes.COMPLEX64)
    if call.name == "eigvals":
        return _described(call, [(dtype, (n,))], 1)
    return _described(call, [(dtype, (n,)), (dtype, (n, n))], 2, squares=3)


def _svd(call: Operation) -> Described:
    dtype, real, m, n = _first(call)
    k = min(m, n)
    if call.name == "svdvals":
        parameters(call)
        return _described(call, [(real, (k,))], 0.2)
    (full,) = parameters(call, full_matrices=FLAG)
    u, vh = ((m, m), (n, n)) if full else ((m, k), (k, n))
    return _described(call, [(dtype, u), (real, (k,)), (dtype, vh)], 0.5, squares=5)


def _qr(call: Operation) -> Described:
    (mode,) = parameters(call, mode=range(len(QR_MODES)))
    dtype, _, m, n = _first(call)
    k = min(m, n)
    shapes: list[list[Shape]] = [[(m, k), (k, n)], [(m, m), (m, n)], [(k, n)], [(n, m), (k,)]]
    return _described(call, [(dtype, shape) for shape in shapes[mode]], 0.15)


def _lstsq(call: Operation) -> Described:
    """Its residuals are zeros unless the matrix is tall and has full rank."""
    parameters(call)
    a, b, cutoff = call.operands
    if len(a.sizes) != 2 or len(b.sizes) != 2:
        raise LinAlgError(f"lstsq takes two matrices, and not shapes {a.sizes} and {b.sizes}")
    if cutoff.sizes:
        raise InvalidArgument(f"lstsq: rcond must be one number, and has shape {cutoff.sizes}")
    if cutoff.dtype.kind == "c":
        raise InvalidType("lstsq: rcond must be real")
    dtype, real, m, n = _first(call)
    count = _right_sides(call, m)
    items: Results = [(dtype, (n, count)), (real, (count,)), (dtypes.INT32, ())]
    results, workspace = _described(call, [*items, (real, (min(m, n),))], 0.3, squares=2)
    ranks, types = (2, 2, 0), (dtype, dtype, dtypes.FLOAT64)
    return results, workspace._replace(ranks=ranks, dtypes=types)


ROWS = {
    "cholesky": row(1, _cholesky),
    **dict.fromkeys(("inv", "det", "slogdet"), row(1, _by_lu)),
    "solve": row(2, _solve),
    **dict.fromkeys(("eigh", "eigvalsh"), row(1, _eigh)),
    **dict.fromkeys(("eig", "eigvals"), row(1, _eig)),
    **dict.fromkeys(("svd", "svdvals"), row(1, _svd)),
    "qr": row(1, _qr),
    "lstsq": row(3, _lstsq),
}
