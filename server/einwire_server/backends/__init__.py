"""The engines. Each runs a plan's steps and decides nothing."""

import logging
import re

from einwire.tensor.errors import InvalidArgument, Unsupported, quoted

from .base import Backend
from .cpu import CpuBackend

_log = logging.getLogger(__name__)


def open_backend(device: str, threads: int) -> Backend:
    """Return the backend for "cpu", "cuda", "cuda:N" or "auto". Only "auto" falls back."""
    match = re.fullmatch(r"auto|cpu|cuda(?::([0-9]{1,4}))?", device.strip().lower())
    if not match:
        raise InvalidArgument(f"device must be auto, cpu, cuda or cuda:N, not {quoted(device)}")
    if match[0] != "cpu":
        try:
            return _open_cuda(int(match[1] or 0))
        except Unsupported as reason:
            if match[0] != "auto":
                raise
            _log.info("using the CPU: %s", reason)
    return CpuBackend(threads)


def _open_cuda(index: int) -> Backend:
    try:
        from .cuda import CudaBackend

        return CudaBackend(index)
    except ModuleNotFoundError as error:
        reason = f"{error.name} is not installed; install einwire with its 'cuda' extra"
    except (ImportError, OSError, RuntimeError) as error:
        reason = " ".join(str(error).split())
    raise Unsupported(f"cuda:{index} is not available: {reason}")
