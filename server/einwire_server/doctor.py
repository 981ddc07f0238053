"""The report of `einwire doctor`."""

import platform
import time
from importlib import metadata

from einwire.tensor.errors import Error
from einwire.tensor.units import format_bytes

from . import backends, machine
from .backends import selfcheck
from .backends.cpu.backend import CpuBackend

_PACKAGES = ("einwire", "numpy", "ml_dtypes", "grpcio", "protobuf", "opt_einsum", "cotengra")


def _version(package: str) -> str:
    return next((found.version for found in metadata.distributions(name=package)), "not installed")


def report(device_name: str) -> None:
    """Print what is installed and how each check went, and raise if one failed."""
    backend = backends.open_backend(device_name, machine.core_count())
    if isinstance(backend, CpuBackend):
        backend.load_kernels("now")
    print(f"system:   {platform.platform()}, Python {platform.python_version()}")
    print("packages:", ", ".join(f"{name} {_version(name)}" for name in _PACKAGES))
    print(
        f"host:     {machine.processor_name()}, {machine.core_count()} cores, "
        f"{format_bytes(machine.total_bytes())}"
    )
    device = backend.device
    print(f"device:   {device.kind}, {device.name}, {format_bytes(device.memory_bytes)}")
    print("using:   ", ", ".join(map(" ".join, device.libraries.items())))
    for note in backend.notes:
        print(f"note:     {note}")
    print(flush=True)

    start, findings = time.monotonic(), []
    for finding in selfcheck.findings(backend, thorough=True):
        # Flushed, so that if a library kills the process the report shows how far it got.
        verdict = f"FAILED: {finding.problem}" if finding.problem else f"ok, {finding.cases} cases"
        print(f"{finding.name:48} {verdict}", flush=True)
        findings.append(finding)
    if failed := sum(bool(finding.problem) for finding in findings):
        raise Error(f"{failed} of {len(findings)} checks failed")
    print(f"\nAll {len(findings)} checks passed in {time.monotonic() - start:.1f} s.")
