"""Time the programs of workloads.py on a CPU server, beside NumPy.

einwire is timed from the client, on resident tensors up to sync(), with the result held. NumPy runs
in this process on all cores, and optimises its einsums.
"""

import argparse
import functools
from statistics import geometric_mean
from types import SimpleNamespace
from typing import Any

import numpy as np

import einwire
from cases import UNCAPPED
from einwire_server import machine
from timing import best_times, compile_kernels, let_tune, report
from workloads import PROGRAMS

NUMPY = SimpleNamespace(**{**vars(np), "einsum": functools.partial(np.einsum, optimize=UNCAPPED)})
# The programs of arithmetic and contractions alone, whose mean has a target.
BASIC = ("transformer", "recurrence", "coupled_cluster", "bodies", "diffusion", "factorisation")
# The largest error allowed, as a share of the largest element.
TOLERANCES = {"float32": 1e-4, "float64": 1e-9}


def measure(name: str, client: einwire.Client, options: argparse.Namespace) -> dict[str, float]:
    """Time one program, checking every result. The times are empty if it cannot run."""
    make, run = PROGRAMS[name]
    inputs = make(np.random.default_rng(0))
    resident = list(map(client.put, inputs))

    def on_server() -> einwire.RemoteTensor:
        result = run(einwire, *resident)
        client.sync()
        return result

    def check(contender: str, result: Any) -> None:
        got = np.asarray(result)
        allowed = TOLERANCES[expected.dtype.name] * abs(expected).max()
        alike = (got.shape, got.dtype) == (expected.shape, expected.dtype)
        if not (alike and abs(got - expected).max() <= allowed):
            raise SystemExit(f"{contender} got {name} wrong")

    try:
        on_server()
    except AttributeError as lack:
        if lack.obj not in (einwire, einwire.linalg):
            raise
        print(f"{name:18}cannot run yet: there is no {lack.obj.__name__}.{lack.name}")
        return {}
    expected = run(NUMPY, *inputs)
    let_tune(on_server, options.tune)
    contenders = {"einwire": on_server, "numpy": lambda: run(NUMPY, *inputs)}
    return best_times(contenders, check, rounds=options.rounds, repeats=3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", nargs="+", choices=PROGRAMS, default=PROGRAMS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tune", type=float, default=3, help="seconds to repeat each first")
    options = parser.parse_args()

    # The server's allocator settings, which spare NumPy its page faults too.
    machine.tune_allocator()
    compile_kernels()
    print(f"{machine.processor_name()}, {machine.core_count()} cores, NumPy {np.__version__}")
    print(f"{'best times in ms':18}{'einwire':>10}{'numpy':>10}{'speed':>10}")
    speeds = {}
    with einwire.local(device="cpu") as client:
        for name in options.programs:
            if times := measure(name, client, options):
                speeds[name] = times["numpy"] / times["einwire"]
                shown = "".join(f"{1e3 * s:10.1f}" for s in times.values())
                print(f"{name:18}{shown}{speeds[name]:10.2f}", flush=True)

    print("\nSpeed over NumPy's")
    if "recurrence" in speeds:
        report("  recurrence, 2,500 tiny operations", speeds["recurrence"], at_least=0.15)
    if speeds.keys() >= set(BASIC):
        mean = geometric_mean(speeds[name] for name in BASIC)
        report("  the first six programs, geometric mean", mean, at_least=1)


if __name__ == "__main__":
    main()
