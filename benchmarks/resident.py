"""Count the round trips of queued work, and watch the server's memory as results are dropped."""

import time

import numpy as np
import psutil

import einwire

OPERATIONS = 100_000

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
