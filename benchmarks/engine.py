"""Time the CPU engine beside other einsum libraries, on the cases of contractions.json.

Everything runs in this process on all cores, and must produce a row-major result.
"""

import argparse
import statistics
from collections.abc import Callable
from typing import Any

import numpy as np
import opt_einsum
import threadpoolctl

import cases
import einwire
from einwire.tensor import precision, subscripts
from einwire.wire.arrays import bytes_of
from einwire_server import machine
from einwire_server.backends.calibration import calibrated
from einwire_server.backends.cpu import CpuBackend
from einwire_server.plan import planner
from einwire_server.plan.problem import Problem
from timing import best_times, report

PEERS = ("numpy", "opt_einsum", "torch", "cotengra", "pytblis")


def peer(name: str, equation: str, operands: list[np.ndarray]) -> Callable[[], np.ndarray]:
    """Return a call of one library, with its planning done beforehand where it offers that."""
    if name == "torch":
        import torch

        tensors = [torch.from_numpy(operand) for operand in operands]
        return lambda: torch.einsum(equation, *tensors).contiguous().numpy()
    if name == "cotengra":
        import cotengra

        return lambda: np.asarray(cotengra.einsum(equation, *operands), order="C")
    if name == "opt_einsum":
        expression = opt_einsum.contract_expression(equation, *(x.shape for x in operands))
        return lambda: np.asarray(expression(*operands), order="C")
    path = np.einsum_path(equation, *operands, optimize=cases.UNCAPPED)[0]
    library: Any = np
    if name == "pytblis":
        import pytblis as library
    return lambda: np.asarray(library.einsum(equation, *operands, optimize=path), order="C")


def engine(backend: CpuBackend, equation: str, operands: list[np.ndarray]) -> Callable[[], Any]:
    """Return a run of the engine as the server does it, once the plan is in its cache."""
    problem = Problem(
        subscripts.resolve(subscripts.parse(equation), [x.shape for x in operands]),
        tuple(einwire.Descriptor(x.dtype, x.shape) for x in operands),
        precision.of_einsum([x.dtype for x in operands], None, None),
    )
    plan = planner.plan(problem, backend.engine)
    buffers = [np.asarray(bytes_of(operand)) for operand in operands]
    blas = threadpoolctl.ThreadpoolController().select(user_api="blas")

    def run() -> np.ndarray:
        with blas.limit(limits=1):
            result = backend.run(plan, buffers, lambda: None)
        return result.view(operands[0].dtype).reshape(problem.equation.shape)

    return run


def measure(
    case: dict[str, Any], backend: CpuBackend, client: einwire.Client, options: argparse.Namespace
) -> dict[str, float]:
    """Time one case, checking every contender."""
    instance = cases.Instance(case, options.dtype)
    equation, operands = instance.equation, instance.operands
    contenders = {
        "engine": engine(backend, equation, operands),
        **{name: peer(name, equation, operands) for name in options.peers},
        "client": lambda: np.asarray(client.einsum(equation, *operands, order="C")),
    }
    return best_times(contenders, instance.check, rounds=options.rounds, repeats=2)


def summarise(times: dict[str, dict[str, float]], groups: dict[str, str], peers: list[str]) -> None:
    """Print geometric means of the peers' times over einwire's."""
    lead = {case: min(t[name] for name in peers) / t["engine"] for case, t in times.items()}
    print(f"\nSpeed over each peer, geometric mean of {len(times)} cases")
    for name in peers:
        ratio = statistics.geometric_mean(t[name] / t["engine"] for t in times.values())
        report(f"engine over {name}", ratio, 1.6 if name == "numpy" else None)
    report("engine over the best peer of each case", statistics.geometric_mean(lead.values()), 1)
    for group in dict.fromkeys(groups.values()):
        ratios = [ratio for case, ratio in lead.items() if groups[case] == group]
        report(f"  in the {group} group", statistics.geometric_mean(ratios))
    worst = min(lead, key=lead.__getitem__)
    report(f"  in the worst case, {worst}", lead[worst])
    if "numpy" in peers:
        ratio = statistics.geometric_mean(t["numpy"] / t["client"] for t in times.values())
        report("client.einsum, transfers included, over numpy", ratio)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", default="", help="a regular expression for names or groups")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--dtype", default="float32", choices=["float32", "float64", "complex64"])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    chosen = cases.load(options.cases)

    # The server's allocator settings, which spare the peers their page faults too.
    machine.tune_allocator()
    threads = machine.core_count()
    backend = CpuBackend(threads)
    backend.engine = calibrated(backend)
    threadpoolctl.threadpool_limits(threads, user_api="blas")
    print(f"{backend.device.name}, {threads} threads, {options.dtype}; best times in ms")
    print(f"{'':24}", *(f"{name:>10}" for name in ("engine", *options.peers, "client")))
    times = {}
    with einwire.local(device="cpu") as client:
        for case in chosen:
            times[case["name"]] = row = measure(case, backend, client, options)
            print(f"{case['name']:24}", *(f"{1e3 * s:10.2f}" for s in row.values()), flush=True)
    summarise(times, {case["name"]: case["group"] for case in chosen}, options.peers)


if __name__ == "__main__":
    main()
