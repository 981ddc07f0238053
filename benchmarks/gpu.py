"""Time a GPU server beside cupy.einsum, torch.einsum, plain cuBLAS and a device-to-device copy.

The cases of contractions.json grow until their tensors fill a share of the device. With
--device cpu, NumPy stands in for CuPy: that exercises this program, and says nothing about a GPU.
With --direct there is no server: the engine runs in this process, without tuning.
"""

import argparse
import contextlib
import functools
import math
import os
import time
from collections.abc import Callable, Iterator
from statistics import geometric_mean
from typing import Any

import ml_dtypes
import numpy as np
import opt_einsum

import cases
import einwire
from timing import MIB, best_times, let_tune, report

# Each case's largest tensor has at most the size asked for, and its work this much for each byte.
FLOPS_PER_BYTE = 2000
PERMUTES = ("ij->ji", "ijk->kji", "ijk->jik", "abcd->dbac", "abcdef->fbdcea")
SAMPLES = 4096


class Peers:
    """The array libraries in this process, on the server's device."""

    def __init__(self, device: str, names: list[str]) -> None:
        self.names, self.xp, self.wait = names, np, lambda: None
        if device != "cpu":
            import cupy

            gpu = cupy.cuda.Device(int(device.partition(":")[2] or 0))
            gpu.use()
            self.xp, self.wait = cupy, gpu.synchronize

    def timed(self, run: Callable[[], Any]) -> Callable[[], Any]:
        """Make a call wait for the device."""
        return lambda: (run(), self.wait())[0]

    def einsum(self, name: str, equation: str, operands: list[Any]) -> Callable[[], Any]:
        """Return a library's call. Neither uses TF32 unless told to."""
        xp = self.xp
        if name == "torch":
            import torch

            tensors = list(map(torch.from_dlpack, operands))
            return self.timed(lambda: xp.from_dlpack(torch.einsum(equation, *tensors).contiguous()))
        path = ["einsum_path", *opt_einsum.contract_path(equation, *operands)[0]]
        return self.timed(
            lambda: xp.ascontiguousarray(xp.einsum(equation, *operands, optimize=path))
        )

    def to_host(self, array: Any) -> np.ndarray:
        """Fetch an array of any contender."""
        return array.get() if hasattr(array, "get") else np.asarray(array)

    def release(self) -> None:
        """Give the server back the memory that the libraries cache."""
        if self.xp is not np:
            self.xp.get_default_memory_pool().free_all_blocks()
            if "torch" in self.names:
                import torch

                torch.cuda.empty_cache()


def grown(case: dict[str, Any], most_bytes: int) -> list[list[int]]:
    """Return the operands' shapes, with all sizes above 8 scaled alike to fit."""
    terms = case["subscripts"].split("->")[0].split(",")
    for factor in 2 ** np.arange(4, -8, -1 / 16):
        sizes = {
            label: size if size <= 8 else max(int(size * factor) // 4 * 4, 2)
            for label, size in case["sizes"].items()
        }
        shapes = [[sizes[label] for label in term] for term in terms]
        if 4 * max(map(math.prod, shapes)) <= most_bytes:
            _, path = opt_einsum.contract_path(case["subscripts"], *shapes, shapes=True)
            fits = 4 * path.largest_intermediate <= most_bytes
            if fits and path.opt_cost <= FLOPS_PER_BYTE * most_bytes:
                break
    return shapes


@contextlib.contextmanager
def einwire_on(device: str, *, direct: bool) -> Iterator[tuple[Any, Callable[..., Any]]]:
    """Yield the device's description, and a function like `cases.on_server` without its client."""
    if not direct:
        with einwire.local(device=device) as client:
            yield client.capabilities().devices[0], functools.partial(cases.on_server, client)
        return
    from einwire.tensor import precision
    from einwire_server.backends import start_backend
    from einwire_server.backends.direct import DirectContraction

    backend = start_backend(device, os.cpu_count(), "now", calibrate=True)

    def prepare(equation: str, operands: list[np.ndarray]) -> Callable[[], Any]:
        types = precision.of_einsum([operands[0].dtype], None, None)
        contraction = DirectContraction(backend, backend.engine, equation, operands, types)
        return lambda: contraction.run().view(operands[0].dtype)

    yield backend.device, prepare


class Race:
    """Times contenders on one equation, and checks a sample of each result against the peer's."""

    def __init__(self, prepare: Callable[..., Any], peers: Peers, tuning_s: float) -> None:
        self._prepare, self._peers, self._tuning_s = prepare, peers, tuning_s
        # Random numbers take longer to make than to use, so each operand repeats a prime count.
        self._noise = np.random.default_rng(0).standard_normal(1_000_003, "float32")

    def times(
        self, equation: str, shapes: list, dtype: Any, rivals: Callable[[list], dict[str, Any]]
    ) -> dict[str, float]:
        """`rivals` takes the operands on the device. The first one's result is the reference."""
        peers = self._peers
        arrays = [
            np.resize(np.roll(self._noise, 1000 * n).astype(dtype), shape)
            for n, shape in enumerate(shapes)
        ]
        ours = self._prepare(equation, arrays)
        contenders = rivals(list(map(peers.xp.asarray, arrays)))

        def sample(result: Any) -> np.ndarray:
            step = math.prod(result.shape) // SAMPLES | 1
            return peers.to_host(result.reshape(-1)[::step]).astype(float)

        expected = sample(next(iter(contenders.values()))())
        tolerance = max(2 * float(ml_dtypes.finfo(dtype).eps), 1e-3) * np.abs(expected).max()

        def check(name: str, result: Any) -> None:
            if name != "copy" and not np.abs(sample(result) - expected).max() <= tolerance:
                raise ValueError(f"{name} differs on {equation}")

        let_tune(ours, self._tuning_s)
        times = best_times({"einwire": ours, **contenders}, check, rounds=1, repeats=4, settle_s=0)
        del contenders
        peers.release()
        shown = ", ".join(f"{name} {1e3 * s:.2f}" for name, s in times.items())
        print(f"{equation[:40]:40} {np.dtype(dtype).name:9} {shown} ms", flush=True)
        return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--peers", nargs="+", choices=["cupy", "torch"], default=["cupy", "torch"])
    parser.add_argument("--mib", type=float, help="the largest tensor (default: 1/64 of the GPU)")
    parser.add_argument("--minutes", type=float, default=7, help="start no case after this")
    parser.add_argument("--direct", action="store_true", help="use the engine without a server")
    options = parser.parse_args()
    deadline, peers = time.monotonic() + 60 * options.minutes, Peers(options.device, options.peers)
    is_real = options.device != "cpu" and "CUPY_ON_CPU" not in os.environ
    with einwire_on(options.device, direct=options.direct) as (device, prepare):
        race, xp = Race(prepare, peers, 0.8 if is_real and not options.direct else 0), peers.xp
        most_bytes = int(options.mib * MIB) if options.mib else device.memory_bytes // 64
        print(f"{device.name}, with tensors of up to {most_bytes / MIB:.3g} MiB")
        failed = []

        def conclude(what: str, ratio: float, target: float) -> None:
            report(f"speed {what}", ratio, at_least=target if is_real else None)

        # On ROCm, a product of bfloat16 makes CuPy abort.
        for dtype in ("float32", "float16" if device.kind == "rocm" else "bfloat16", "float64"):
            side = min(math.isqrt(most_bytes // 8), 12288) // 8 * 8
            t = race.times(
                "ij,jk->ik",
                [(side, side)] * 2,
                dtype,
                lambda x: {"matmul": peers.timed(lambda: xp.matmul(*x))},
            )
            conclude(f"over plain BLAS in {dtype}", t["matmul"] / t["einwire"], 0.9)

        ratios = []
        for equation in PERMUTES:
            rank = equation.index("-")
            t = race.times(
                equation,
                [[int((most_bytes / 4) ** (1 / rank))] * rank],
                "float32",
                lambda x, equation=equation: {
                    "cupy": peers.einsum("cupy", equation, x),
                    "copy": peers.timed(x[0].copy),
                },
            )
            ratios.append(t["copy"] / t["einwire"])
        conclude("of permutes over a plain copy", geometric_mean(ratios), 0.8)

        # Shuffled, so that a run which is cut short still has some of each kind.
        chosen, ratios = np.random.default_rng(0).permutation(cases.load()), []
        for case in chosen:
            equation = case["subscripts"]
            try:
                t = race.times(
                    equation,
                    grown(case, most_bytes),
                    "float32",
                    lambda x, eq=equation: {
                        name: peers.einsum(name, eq, x) for name in peers.names
                    },
                )
                ratios.append(min(t[name] for name in peers.names) / t["einwire"])
            except Exception as error:
                print(f"{equation[:40]:40} FAILED: {error!r:.300}", flush=True)
                failed.append(case["name"])
            if time.monotonic() > deadline:
                break
        what = f"over the best of {', '.join(peers.names)}, {len(ratios)} of {len(chosen)} cases"
        conclude(what, geometric_mean(ratios), 1.3)
    if failed:
        raise SystemExit(f"these cases failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
