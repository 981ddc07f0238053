"""Time calls over loopback TCP beside a plain gRPC service and an Arrow Flight service."""

import argparse
import contextlib
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import baselines
import einwire
from timing import best_times, report


@contextlib.contextmanager
def served() -> Iterator[einwire.Client]:
    """Run `einwire serve` on a free port."""
    command = [sys.executable, "-m", "einwire", "serve", "--listen=127.0.0.1:0", "--device=cpu"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            with einwire.connect(server.stdout.readline().split()[-1]) as client:
                yield client
        finally:
            server.terminate()


def compare(
    services: dict[str, Any], what: str, arguments: tuple, calls: int, rounds: int, target: float
) -> None:
    """Time the same einsum on every service, and print einwire's speed over the others."""
    expected = np.einsum(*arguments)

    def repeated(service: Any) -> Callable[[], np.ndarray]:
        return lambda: [service.einsum(*arguments) for _ in range(calls)][-1]

    def check(name: str, result: np.ndarray) -> None:
        if not np.array_equal(result, expected):
            raise SystemExit(f"{name} got {what} wrong")

    contenders = {name: repeated(service) for name, service in services.items()}
    times = best_times(contenders, check, rounds=rounds, repeats=1)
    print(f"\n{what}:", ", ".join(f"{name} {1e3 * s / calls:.3f} ms" for name, s in times.items()))
    for name in list(services)[1:]:
        ratio = times[name] / times["einwire"]
        report(f"  speed over {name}", ratio, target if name == "plain gRPC" else None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mib", type=int, default=256, help="the size of the large transfers")
    mib = parser.parse_args().mib
    # Small whole numbers, so that every service's sums are exact.
    random = np.random.default_rng(0)
    small = random.integers(-2, 3, (2, 8, 8)).astype("float32")
    large = random.integers(-2, 3, (mib * 64, 4096), "int8").astype("float32")
    column, row = large[:, 0].copy(), large[0].copy()
    with served() as client, baselines.plain_grpc() as plain, baselines.flight() as flight:
        services = {"einwire": client, "plain gRPC": plain, "Arrow Flight": flight}
        compare(services, "8x8 product", ("ij,jk->ik", *small), 200, 10, target=1)
        compare(services, f"{mib} MiB up", ("ij,j->i", large, row), 1, 3, target=5)
        compare(services, f"{mib} MiB down", ("i,j->ij", column, row), 1, 3, target=5)


if __name__ == "__main__":
    main()
