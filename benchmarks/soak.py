"""A mixed load with faults, to show whether a server's memory, threads and descriptors are flat.

Between rounds the clients leave and the server is measured at rest. It exits with 1 if anything
grew, an answer was wrong or memory stayed reserved.
"""

import argparse
import asyncio
import contextlib
import http.client
import json
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil

import einwire

MIB = 1 << 20
ROUND_COUNT = 12
# Growth that still counts as flat. The allocator keeps up to 128 MiB of freed memory.
ALLOWED = {"MiB": 128, "threads": 8, "descriptors": 4}
UPLOADER = """
import sys, numpy as np, einwire
client = einwire.connect(sys.argv[1], shared_memory=sys.argv[2] == "True")
array = np.ones(4 << 20)
print(flush=True)
while True:
    client.einsum("i->", array)
"""


def product(client, random, timeout=None):
    rows, inner = random.choice([3, 200, 900]), random.integers(1, 1200)
    a, b = (random.integers(-9, 9, (size, inner)).astype(float) for size in (rows, 40))
    left = client.put(a, timeout=timeout) if random.random() < 0.5 else a
    result = client.einsum("ij,kj->ik", left, b, timeout=timeout, keep=False)
    np.testing.assert_array_equal(result, a @ b.T)


def steady(address, random, shared_memory):
    with einwire.connect(address, timeout=120, shared_memory=shared_memory) as client:
        for _ in range(20):
            product(client, random)


def faulty(address, random, shared_memory):
    with einwire.connect(address, timeout=120, shared_memory=shared_memory) as client:
        for _ in range(10):
            with contextlib.suppress(einwire.DeadlineExceeded):
                product(client, random, 10 ** random.uniform(-4, -1))
        with contextlib.suppress(einwire.NotFound):
            client.open("absent")
        with contextlib.suppress(einwire.ResourceExhausted):
            client.einsum("i,j->ij", *[np.ones(100_000)] * 2)


def cancelled(address, random, shared_memory):
    async def call():
        array = np.arange(2.0 * MIB)
        async with einwire.aio.connect(address, shared_memory=shared_memory) as client:
            with contextlib.suppress(TimeoutError):
                seconds = 10 ** random.uniform(-3, -0.5)
                result = await asyncio.wait_for(client.einsum("i,->i", array, 3), seconds)
                np.testing.assert_array_equal(result, 3 * array)

    asyncio.run(call())


def killed(address, random, shared_memory):
    command = [sys.executable, "-c", UPLOADER, address, str(shared_memory)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        time.sleep(random.uniform(0.01, 0.2))
        process.kill()


def repeat(load, address, random, end):
    while time.monotonic() < end:
        load(address, random, random.random() < 0.5)


def metric(address, name):
    with contextlib.closing(http.client.HTTPConnection(address, timeout=60)) as connection:
        connection.request("GET", "/metrics")
        lines = connection.getresponse().read().decode().splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith(f"einwire_{name}"))


def at_rest(process, metrics):
    """Measure the server once its budget is back to zero, as a lost session's is in 20 s."""
    end = time.monotonic() + 30
    while used_bytes := metric(metrics, "memory_used_bytes"):
        if time.monotonic() > end:
            sys.exit(f"{used_bytes:.0f} bytes stayed reserved")
        time.sleep(0.1)
    time.sleep(0.3)
    return process.memory_info().rss // MIB, process.num_threads(), process.num_fds()


def soak(process, address, metrics, minutes):
    loads, rows, start = (steady, steady, faulty, cancelled, killed), [], time.monotonic()
    print(*(f"{name:>12}" for name in ("seconds", "calls", *ALLOWED)))
    for number in range(ROUND_COUNT):
        end = start + 60 * minutes * (number + 1) / ROUND_COUNT
        randoms = np.random.default_rng(number).spawn(len(loads))
        with ThreadPoolExecutor(len(loads)) as pool:
            pairs = zip(loads, randoms, strict=True)
            for running in [pool.submit(repeat, load, address, x, end) for load, x in pairs]:
                running.result()
        rows.append(at_rest(process, metrics))
        shown = (time.monotonic() - start, metric(metrics, "calls_total"), *rows[-1])
        print(*(f"{value:12.0f}" for value in shown), flush=True)
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    flags = ["--listen=127.0.0.1:0", "--metrics-listen=127.0.0.1:0", "--memory-limit=512MiB"]
    command = [sys.executable, "-m", "einwire", "serve", f"--device={arguments.device}", *flags]
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log) as server,
    ):
        try:
            if not server.stdout.readline():
                sys.exit(Path(log.name).read_text())
            lines = Path(log.name).read_text().splitlines()
            places = json.loads(next(line for line in lines if '"serving"' in line))
            process = psutil.Process(server.pid)
            rows = soak(process, places["address"], places["metrics"], arguments.minutes)
        finally:
            server.kill()
        errors = [line for line in Path(log.name).read_text().splitlines() if '"ERROR"' in line]
    # The first third warms up caches and thread pools.
    third, grew = ROUND_COUNT // 3, False
    for (name, allowed), values in zip(ALLOWED.items(), zip(*rows, strict=True), strict=True):
        change = statistics.median(values[-third:]) - statistics.median(values[third:-third])
        print(f"{name}: {change:+g} in the last third, {'GROWING' if change > allowed else 'flat'}")
        grew |= change > allowed
    print(f"{len(errors)} errors in the server's log", *errors[:3], sep="\n")
    sys.exit(int(grew or bool(errors)))


if __name__ == "__main__":
    main()
