"""The way round for the few calls that a GPU's libraries lack."""

from typing import Any

import cupy
import numpy as np

from .. import library


def on_host(function: library.Function, xp: Any, x: cupy.ndarray, *outs: cupy.ndarray) -> None:
    """Carry out a row that has one operand and no parameters with NumPy's arrays."""
    results = [np.empty(out.shape, out.dtype) for out in outs]
    function(np, x.get(), *results)
    for out, result in zip(outs, results, strict=True):
        uploaded = cupy.empty(out.shape, out.dtype)
        uploaded.set(result)
        cupy.cuda.get_current_stream().synchronize()
        out[...] = uploaded
