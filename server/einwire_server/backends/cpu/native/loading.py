"""Getting the kernels' machine code: from the user's cache, or else from a compiling process."""

import base64
import contextlib
import ctypes
import functools
import hashlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import platformdirs
from llvmlite import binding

from ....plan.kernels import native

# Numba's convention puts two addresses first, for a result and an error, which no kernel has.
# ctypes releases the GIL for the length of such a call.
_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * 7)
_UNUSED = (ctypes.c_int64 * 2)()


class Library:
    """Kernels by name. They live as long as this does."""

    def __init__(self, compiled: str) -> None:
        self._engines: list[Any] = []
        self.kernels: dict[str, Callable[..., None]] = {}
        self.addresses: dict[str, int] = {}
        for name, (symbol, code) in json.loads(compiled).items():
            engine = binding.create_mcjit_compiler(binding.parse_assembly(""), target_machine())
            engine.add_object_file(binding.ObjectFileRef.from_data(base64.b64decode(code)))
            engine.finalize_object()
            self._engines.append(engine)
            self.addresses[name] = engine.get_function_address(symbol)
            function = _SIGNATURE(self.addresses[name])
            self.kernels[name] = functools.partial(function, *[ctypes.addressof(_UNUSED)] * 2)


def target_machine() -> Any:
    """Return LLVM's description of this processor."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        cpu=binding.get_host_cpu_name(), features=_features(), opt=3, jit=True
    )


def vector_bytes() -> int:
    """Return the size of the widest vectors that the kernels use on this processor."""
    return 64 if binding.get_host_cpu_features().get("avx512f") else 32


def cached() -> Library | None:
    """Return the kernels, if this source has been compiled for this processor before."""
    with contextlib.suppress(OSError, ValueError):
        digest, _, compiled = _cache_file().read_text().partition("\n")
        if digest == _digest(compiled):
            return Library(compiled)
    return None


def compiled() -> Library:
    """Compile the kernels, which takes some seconds, and cache them if that can be done."""
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __package__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env={**os.environ, "PYTHONWARNINGS": "ignore"},
        start_new_session=True,
    ) as process:
        assert process.stdout
        output = process.stdout.read()
        if process.wait():
            raise RuntimeError(output.strip().rpartition("\n")[2][:300])
    with contextlib.suppress(OSError):
        file = _cache_file()
        file.parent.mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=file.parent, delete=False) as partial:
            partial.write(f"{_digest(output)}\n{output}")
        os.replace(partial.name, file)
    return Library(output)


def _features() -> str:
    return str(binding.get_host_cpu_features().flatten())


def _cache_file() -> Path:
    compiler = [Path(__file__).with_stem(name) for name in ("__main__", "kernels", "vectors")]
    sources = [*compiler, Path(__file__), Path(native.__file__)]
    made_for = (llvmlite.__version__, binding.get_host_cpu_name(), _features())
    key = _digest("".join((*made_for, *(source.read_text() for source in sources))))
    return platformdirs.user_cache_path("einwire") / f"kernels-{key[:32]}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
