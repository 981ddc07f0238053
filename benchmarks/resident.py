"""Queued work: its round trips, the server's memory as results are dropped, and writes in place."""

import time

import numpy as np
import psutil

import einwire

OPERATIONS = 100_000


def seconds_to_assign_rows(client, row_count):
    tensor = client.xp.arange(row_count * 128, dtype="float64").reshape(-1, 128)
    row, times = client.put(np.ones(128)), []
    for _ in range(5):
        client.sync()
        start = time.perf_counter()
        for n in range(1000):
            tensor[n * (row_count // 1000)] = row
        client.sync()
        times.append(time.perf_counter() - start)
    assert int((tensor[:, 5] == 1).sum()) == 1000
    return min(times)


with einwire.local(device="cpu") as client:
    (server,) = psutil.Process().children()
    tensor = client.put(np.zeros(64))
    for _ in range(2000):
        tensor = tensor + 1
    assert (tensor.numpy() == 2000).all()
    print(
        f"2,000 dependent operations: {client.stats().round_trips} round trips; target at most 40"
    )

    start, sizes = time.perf_counter(), []
    for _ in range(5):
        for n in range(OPERATIONS // 10):
            np.exp(tensor[n % 64 :])
        client.sync()
        sizes.append(f"{server.memory_info().rss / 2**20:.1f}")
    rate = OPERATIONS / (time.perf_counter() - start)
    tensor.free()
    print(f"{OPERATIONS:,} dropped results, {rate:,.0f} a second, leave {client.usage()}")
    print(f"The server's memory after each fifth of them: {', '.join(sizes)} MiB")

    small, large = (seconds_to_assign_rows(client, count) for count in (1 << 10, 1 << 20))
    print(f"1,000 rows assigned: {small * 1e3:.0f} ms into 1 MiB, {large * 1e3:.0f} ms into 1 GiB")
    print(f"The second over the first: {large / small:.2f}; target at most 1.5")
