"""Reading and writing .npy files, with messages that say what is wrong with one."""

import io
import os
import secrets
import warnings
from pathlib import Path
from tokenize import TokenError
from types import SimpleNamespace

import numpy as np
from numpy.lib import format as npy_format

from ..tensor import dtypes
from ..tensor.dtypes import Array
from ..tensor.errors import InvalidArgument

_OTHER_FORMATS = {
    b"PK": "it is a zip archive such as .npz; save each array with numpy.save",
    b"\x80": "it is a pickle, which is never loaded; save the array with numpy.save",
}


def load(path: Path, what: str) -> Array:
    """Map a file's array, so that a large one is never all in memory. Pickles are refused."""
    what = f"{what} ({path})"
    try:
        array = _read(path)
    except OSError as error:
        raise InvalidArgument(f"{what} cannot be read: {error.strerror}") from None
    except (ValueError, TypeError, OverflowError, SyntaxError, TokenError) as error:
        raise InvalidArgument(f"{what} cannot be read: {_explain(error)}") from None
    if array.dtype.kind == "V" and not array.dtype.names:
        raise InvalidArgument(
            f"{what} holds untyped {array.itemsize}-byte items, which is how NumPy saves bfloat16 "
            "and other types of ml_dtypes; save it as float32"
        )
    dtypes.canonical(array.dtype, what)
    return array


def _read(path: Path) -> Array:
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        start = file.read(len(npy_format.MAGIC_PREFIX))
        if start != npy_format.MAGIC_PREFIX:
            known = (why for magic, why in _OTHER_FORMATS.items() if start.startswith(magic))
            raise ValueError(next(known, "it is not a .npy file" if start else "it is empty"))
        if not file.seekable():
            return npy_format.read_array(io.BytesIO(start + file.read()), allow_pickle=False)
        return npy_format.open_memmap(path, mode="r")


def _explain(error: Exception) -> str:
    text = str(error)
    if "Python objects" in text or "allow_pickle" in text:
        return "it holds pickled Python objects, which are never loaded"
    if "mmap length" in text or text.startswith("EOF"):
        return "it is truncated: its header promises more data than it holds"
    return text if text.startswith("it ") else f"its header is damaged ({text:.120})"


def check_writable(path: Path) -> None:
    """Fail now, rather than after the work, if the result cannot go to `path`."""
    target = path.resolve()
    if target.is_dir():
        problem = "it is a folder"
    elif _is_stream(path):
        return
    elif not target.parent.is_dir():
        problem = f"there is no folder {path.parent}"
    elif not os.access(target.parent, os.W_OK) or (
        target.exists() and not os.access(target, os.W_OK)
    ):
        problem = "permission denied"
    else:
        return
    raise InvalidArgument(f"cannot write {path}: {problem}")


def save(path: Path, array: Array) -> None:
    """Write the whole array, or leave `path` as it was."""
    if dtypes.is_extension(array.dtype):
        # The format has no name for those, and float32 holds every value.
        array = array.astype(dtypes.FLOAT32)
    try:
        if _is_stream(path):
            with path.open("ab") as file:
                _write(file, array)
        else:
            _replace(path.resolve(), array)
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror}") from None


def _is_stream(path: Path) -> bool:
    """Say whether this is a pipe or a device, such as /dev/stdout, which must not be replaced."""
    return str(path).startswith(("/dev/std", "/dev/fd/")) or (path.exists() and not path.is_file())


def _replace(target: Path, array: Array) -> None:
    partial = target.with_name(f".einwire-{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as file:
            if target.exists():
                partial.chmod(target.stat().st_mode)
            _write(file, array)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _write(file: io.BufferedWriter, array: Array) -> None:
    # Given a real file NumPy writes from C, which needs it seekable and hides why a write failed.
    np.save(SimpleNamespace(write=file.write), array, allow_pickle=False)
