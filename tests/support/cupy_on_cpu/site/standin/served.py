"""Hands calls of rocSOLVER, hipBLAS's batched LU and hipFFT to the functions that model them.

A parameter whose name is in capitals is an address, and any other is an int.
"""

import ctypes
import functools
import inspect
import re
import traceback

import numpy as np

from . import OPTIONS, fft, solver
from .device import launch, library

_TYPES = {"s": "f4", "d": "f8", "c": "c8", "z": "c16"}
_FAILED = 2


def _arguments(function, words):
    names = inspect.signature(function).parameters
    return [words[i] if x.isupper() else ctypes.c_int(words[i]).value for i, x in enumerate(names)]


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_long))
def _serve(name, words):
    try:
        if name.startswith(b"hipfft"):
            function = fft.FUNCTIONS[name.decode().removeprefix("hipfft")]
            function(*_arguments(function, words))
        elif "no-solver" in OPTIONS:
            return _FAILED
        else:
            letter, routine = re.fullmatch(r"(?:rocsolver_|hipblas)(.)(.+)", name.decode()).groups()
            function = getattr(solver.Routines(np.dtype(_TYPES[letter.lower()])), routine)
            # The first word is the handle.
            arguments = _arguments(function, words[1:20])
            if routine == "getrsBatched":
                # Its status alone is on the host.
                ctypes.c_int.from_address(arguments[-2]).value = 0
            launch(functools.partial(function, *arguments))
    except Exception:
        traceback.print_exc()
        return _FAILED
    return 0


def install():
    address = ctypes.cast(_serve, ctypes.c_void_p).value
    ctypes.c_void_p.in_dll(library, "cpu_serve").value = address
