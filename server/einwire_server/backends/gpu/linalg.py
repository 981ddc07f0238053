"""Linear algebra by cuSOLVER or rocSOLVER, through CuPy, with NumPy's meaning."""

import functools
from typing import Any

import cupy
import cupyx
import numpy as np
from cupy.cuda import runtime

from einwire.tensor.errors import Error, LinAlgError

from ...plan.kernels.gpu_library import JACOBI_SIDE
from .. import library
from .host import on_host

_SINGULAR, _NO_VALUES = "Singular matrix", "Eigenvalues did not converge"
_NO_SVD = "SVD did not converge"
# For each row: the longest side for which a stack goes in one call, and what a failure means.
_ROWS = {
    **dict.fromkeys(("inv", "solve"), (256, _SINGULAR)),
    **dict.fromkeys(("det", "slogdet"), (256, None)),
    "cholesky": (256, "Matrix is not positive definite"),
    **dict.fromkeys(("eigh", "eigvalsh"), (JACOBI_SIDE, _NO_VALUES)),
    # Of a stack, CuPy would report only the last matrix's failure.
    **dict.fromkeys(("eig", "eigvals"), (0, _NO_VALUES)),
    **dict.fromkeys(("svd", "svdvals", "lstsq"), (JACOBI_SIDE, _NO_SVD)),
    # It cannot fail, and on ROCm CuPy would check a status that nothing has written.
    "qr": (256, None),
}


def _call(name: str, xp: Any, *arguments: Any) -> None:
    """Compute in double precision, and raise where CuPy would return rubbish."""
    (side, failure), count = _ROWS[name], 1 + (name in ("solve", "lstsq"))
    outs = [x for x in arguments[count:] if isinstance(x, cupy.ndarray)]
    parameters = arguments[count + len(outs) :]
    batch = np.broadcast_shapes(*(x.shape[:-2] for x in arguments[:count]))
    stacks = [cupy.broadcast_to(x, batch + x.shape[-2:]) for x in arguments[:count]]
    for at in np.ndindex(batch if max(stacks[0].shape[-2:]) > side else ()):
        wide = [x[at].astype(np.result_type(x.dtype, np.float64), copy=False) for x in stacks]
        try:
            with cupyx.errstate(linalg="raise" if failure else "ignore"):
                library.FUNCTIONS[name](xp, *wide, *(x[*at, ...] for x in outs), *parameters)
        except np.linalg.LinAlgError as error:
            raise error if isinstance(error, Error) else LinAlgError(failure) from None


FUNCTIONS: dict[str, library.Function] = {name: functools.partial(_call, name) for name in _ROWS}
if runtime.is_hip:
    FUNCTIONS |= {
        name: functools.partial(on_host, library.FUNCTIONS[name]) for name in ("eig", "eigvals")
    }
