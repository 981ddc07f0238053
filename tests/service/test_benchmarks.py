"""The GPU benchmark, kept ready to run. On the CPU only its checks of results mean anything."""

import subprocess
import sys


def test_the_gpu_benchmark_runs_on_the_cpu(root):
    command = [sys.executable, root / "benchmarks/gpu.py", "--device=cpu", "--peers=cupy"]
    report = subprocess.check_output([*command, "--mib=0.25"], text=True).splitlines()
    assert len([line for line in report if line.startswith("speed ")]) == 5
    assert "81 of 81 cases" in report[-1]
