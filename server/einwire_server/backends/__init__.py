"""The engines. Each runs a plan's steps and decides nothing."""

import logging
import re

from einwire.tensor.errors import InvalidArgument, Unsupported, quoted

from . import calibration, selfcheck
from .base import Backend
from .cpu.backend import Compiling, CpuBackend

_log = logging.getLogger(__name__)


def start_backend(device: str, threads: int, compiling: Compiling, *, calibrate: bool) -> Backend:
    """Return a backend that is ready to serve, and has been checked if it is a GPU."""
    backend = open_backend(device, threads)
    for note in backend.notes:
        _log.info("%s", note)
    if backend.device.kind != "cpu":
        selfcheck.withdraw_failures(backend)
    if calibrate:
        backend.engine = calibration.calibrated(backend)
    else:
        backend.notes.append("calibration is off, so estimates assume built-in rates")
    if isinstance(backend, CpuBackend):
        backend.load_kernels(compiling)
    return backend


def open_backend(device: str, threads: int) -> Backend:
    """Return the backend for "cpu", "cuda[:N]", "rocm[:N]" or "auto". Only "auto" falls back."""
    match = re.fullmatch(r"auto|cpu|(cuda|rocm)(?::([0-9]{1,4}))?", device.strip().lower())
    if not match:
        raise InvalidArgument(
            f"device must be auto, cpu, cuda[:N] or rocm[:N], not {quoted(device)}"
        )
    if match[0] == "cpu":
        return CpuBackend(threads)
    try:
        return _open_gpu(match[1], int(match[2] or 0))
    except Unsupported as reason:
        if match[0] != "auto":
            raise
        backend = CpuBackend(threads)
        backend.notes.append(f"using the CPU, as {reason}")
        return backend


def gpu_count() -> int:
    """Return how many GPUs there are, once one has been opened."""
    from .gpu import backend as gpu

    return gpu.device_count()


def _open_gpu(platform: str | None, index: int) -> Backend:
    try:
        from .gpu import backend as gpu

        if platform in (None, gpu.PLATFORM):
            return gpu.GpuBackend(index)
        reason = f"the installed CuPy is built for {gpu.PLATFORM}"
    except ModuleNotFoundError as error:
        extra = repr(platform) if platform else "'cuda' or 'rocm'"
        reason = f"{error.name} is not installed; einwire's {extra} extra has it"
    except (ImportError, MemoryError, OSError, RuntimeError) as error:
        reason = " ".join(str(error).split())[:300]
    raise Unsupported(
        f"{f'{platform}:{index}' if platform else 'a GPU'} is not available: {reason}"
    )
