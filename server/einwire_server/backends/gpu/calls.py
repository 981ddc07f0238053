"""CALL steps: the library rows on a GPU."""

import functools
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime

from einwire.graph.library import FFT_NORMS
from einwire.tensor.errors import Unsupported

from ...plan.kernels.gpu_library import TRANSFORMS
from ...plan.steps import Step
from .. import library
from . import linalg, ordering, random
from .host import on_host

HOST_NOTE = f"the host computes {'eig, eigvals, and ' * runtime.is_hip}erf of a complex number"

# What a thread's cached FFT plans may keep of the pool between calls.
_FFT_PLAN_BYTES = 2 << 20
_ERF = cupy.ElementwiseKernel("T x", "T y", "y = erf(x)", "einwire_erf")


def _erf(xp: Any, x: Any, out: Any) -> None:
    if x.dtype.kind == "c":
        import scipy.special

        on_host(lambda _, *arrays: scipy.special.erf(*arrays), xp, x, out)
    else:
        _ERF(x, out)


def _fft(name: str, xp: Any, x: Any, out: Any, axis: int, n: int, norm: int) -> None:
    length = n // 2 + 1 if name == "irfft" else n
    dtype = x.dtype if name == "rfft" else np.result_type(x.dtype, np.complex64)
    lines = (cupy.zeros if x.shape[-1] < length else cupy.empty)((*x.shape[:-1], length), dtype)
    lines[..., : x.shape[-1]] = x[..., :length]
    if name == "irfft":
        # NumPy ignores these parts, and cuFFT's result is undefined unless they are zero.
        lines.imag[..., :: length if n % 2 else n // 2] = 0
    try:
        out[...] = getattr(cupy.fft, name)(lines, n, -1, FFT_NORMS[norm])
    finally:
        plans = cupy.fft.config.get_plan_cache()
        if plans.get_curr_memsize() > _FFT_PLAN_BYTES:
            cupy.cuda.get_current_stream().synchronize()
            plans.clear()


_WITH_HANDLES: dict[str, library.Function] = {
    **linalg.FUNCTIONS,
    **{name: functools.partial(_fft, name) for name in TRANSFORMS},
}
FUNCTIONS: dict[str, library.Function] = {
    **_WITH_HANDLES,
    **ordering.FUNCTIONS,
    **random.FUNCTIONS,
    "erf": _erf,
}
# These count elements in 32 bits.
_NARROW = {*_WITH_HANDLES, "cumulative_sum", "cumulative_prod"}


class Calls:
    """Launches CALL steps on the stream that is current when it is made."""

    def __init__(self) -> None:
        self._device, self._stream = cupy.cuda.Device(), cupy.cuda.get_current_stream()
        # CuPy keeps handles and FFT plans for each thread that calls it, and a server has many.
        self._thread = ThreadPoolExecutor(1, "einwire-gpu-library")

    def launch(self, step: Step, arrays: Sequence[cupy.ndarray]) -> None:
        """Launch a step, given an array for each of its views."""
        if step.function not in FUNCTIONS:
            raise Unsupported(f"this server's GPU backend has no {step.function}")
        if step.function in _NARROW and max(x.size for x in arrays) >= 1 << 31:
            raise Unsupported(
                f"on a GPU, {step.function} takes matrices and lines of fewer than 2**31 elements"
            )
        function = library.bind(FUNCTIONS, cupy, step)
        if step.function in _WITH_HANDLES:
            self._thread.submit(self._call, function, arrays).result()
        else:
            function(*arrays)

    def _call(self, function: library.Function, arrays: Sequence[cupy.ndarray]) -> None:
        self._device.use()
        try:
            with self._stream:
                function(*arrays)
        except RuntimeError as error:
            # Each library has an error class and codes of its own.
            if re.search("ALLOC_FAILED|memory_error", str(error)):
                raise MemoryError(str(error)) from error
            raise
