"""The library rows on the CPU: the shared functions, and those that only NumPy or SciPy has."""

import functools
from typing import Any

import numpy as np

from einwire.graph.library import FFT_NORMS
from einwire.graph.linalg import QR_MODES
from einwire.tensor.dtypes import Array
from einwire.tensor.errors import InvalidArgument

from ...plan.kernels.library import LibraryKernel
from ...plan.steps import Step
from .. import library
from . import blas_threads

# NumPy keeps the GIL through a factorisation whose first results have this few elements, which
# would stop the whole server. So those of over this many multiply-adds go to SciPy's LU and QR.
_FEW_RESULTS, _LONG_WORK = 500, 1 << 30
# SciPy's LAPACK counts in 32 bits.
_MOST_ELEMENTS = 1 << 31


def bind(step: Step) -> library.Function:
    """Return what carries out a CALL, given an array for each of its views."""
    function = library.bind(FUNCTIONS, np, step)
    assert isinstance(step.kernel, LibraryKernel)
    threads = step.kernel.threads
    return function if threads == 1 else blas_threads.lent(threads)(function)


def _is_long(a: Array, result_count: int) -> bool:
    m, n = a.shape[-2:]
    return (
        result_count <= _FEW_RESULTS and m * n * min(m, n) > _LONG_WORK and m * n < _MOST_ELEMENTS
    )


def _doubled(matrix: Array) -> Array:
    return matrix.astype(np.result_type(matrix, np.float64), order="F")


def _determinant(name: str, xp: Any, a: Array, *outs: Array) -> None:
    if not _is_long(a, 1):
        return library.FUNCTIONS[name](xp, a, *outs)
    for at in np.ndindex(a.shape[:-2]):
        # A determinant is that of the transpose, whose copy is the cheaper.
        lu = _doubled(a[at].T)
        getrf = blas_threads.scipy_linalg().get_lapack_funcs("getrf", [lu])
        lu, pivots, _ = getrf(lu, overwrite_a=True)
        swaps = np.count_nonzero(pivots != np.arange(len(pivots)))
        sign, log = (-1) ** swaps * np.sign(lu.diagonal()).prod(), np.log(abs(lu.diagonal())).sum()
        library.store([x[*at, ...] for x in outs], (sign, log) if outs[1:] else sign * np.exp(log))
    return None


def _long_qr(matrix: Array, mode: str) -> Any:
    theirs = {"reduced": "economic", "complete": "full"}.get(mode, "raw")
    qr = blas_threads.scipy_linalg().qr
    first, r = qr(_doubled(matrix), overwrite_a=True, mode=theirs, check_finite=False)
    return r if mode == "r" else (first[0].T, first[1]) if mode == "raw" else (first, r)


def _qr(xp: Any, a: Array, *rest: Any) -> None:
    *outs, mode = rest
    if not _is_long(a, min(a.shape[-2:])) or outs[0].size >= _MOST_ELEMENTS:
        return library.FUNCTIONS["qr"](xp, a, *rest)
    for at in np.ndindex(a.shape[:-2]):
        library.store([x[at] for x in outs], _long_qr(a[at], QR_MODES[mode]))
    return None


def _svdvals(xp: Any, a: Array, out: Array) -> None:
    if not _is_long(a, out.shape[-1]):
        return library.FUNCTIONS["svdvals"](xp, a, out)
    for at in np.ndindex(a.shape[:-2]):
        tall = a[at] if a.shape[-2] >= a.shape[-1] else a[at].T
        library.FUNCTIONS["svdvals"](xp, _long_qr(tall, "r"), out[at])
    return None


def _fft(name: str, xp: Any, x: Array, out: Array, axis: int, n: int, norm: int) -> None:
    # Given no elements, NumPy's irfft reads past them.
    if x.size:
        getattr(np.fft, name)(x, n, norm=FFT_NORMS[norm], out=out)
    else:
        out[...] = 0


def _erf(xp: Any, x: Array, out: Array) -> None:
    # Not at start-up, as it takes time and memory.
    import scipy.special

    scipy.special.erf(x, out=out)


def _generator(key: Array) -> Any:
    return np.random.Generator(np.random.PCG64(key.tolist()))


def _floats(method: str, xp: Any, keys: Array, out: Array, count: int) -> None:
    for at in np.ndindex(keys.shape[:-1]):
        getattr(_generator(keys[at]), method)(dtype=out.dtype, out=out[at])


def _integers(
    xp: Any, keys: Array, low: Array, high: Array, out: Array, count: int, endpoint: int
) -> None:
    for at in np.ndindex(keys.shape[:-1]):
        bounds: Any = [x[at] if x.ndim > 1 else x for x in (low, high)]
        bounds = [int(x[0]) if x.size == 1 else x for x in bounds]
        try:
            out[at] = _generator(keys[at]).integers(*bounds, count, out.dtype, bool(endpoint))
        except ValueError as error:
            raise InvalidArgument(f"integers: {error}") from None


FUNCTIONS: dict[str, library.Function] = {
    **library.FUNCTIONS,
    **{name: functools.partial(_determinant, name) for name in ("det", "slogdet")},
    "erf": _erf,
    "qr": _qr,
    "svdvals": _svdvals,
    **{name: functools.partial(_fft, name) for name in ("fft", "ifft", "rfft", "irfft")},
    "random_uniform": functools.partial(_floats, "random"),
    "random_normal": functools.partial(_floats, "standard_normal"),
    "random_integers": _integers,
}
