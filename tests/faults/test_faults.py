"""Clients and servers that die, give up, fork or crowd in."""

import asyncio
import contextlib
import itertools
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import einwire
from einwire.v1 import service_pb2 as pb
from einwire.v1.service_pb2_grpc import TensorServiceStub
from observing import (
    ENDLESS,
    ENDLESS_OPERANDS,
    MIB,
    chunks,
    endless,
    observed,
    paused_sum,
    sum_request,
)
from servers import eventually, growth, running

both_routes = pytest.mark.parametrize("shared_memory", [True, False], ids=["shared", "network"])


@pytest.fixture(scope="module")
def limited(limit_flag):
    with observed(f"{limit_flag}=128MiB") as server:
        yield server


@pytest.fixture
def server(limited):
    eventually(limited.is_idle, 60)
    yield limited
    eventually(limited.is_idle, 60)
    assert not [line for line in limited.log() if line["level"] == "ERROR"]


def is_computing(server):
    """Say whether a call holds more than the endless contraction's operands."""
    return server.metric("memory_used_bytes") - server.metric("memory_resident_bytes") > 5 * MIB


def has_stopped(server):
    used, resident = (server.metric(f"memory_{x}_bytes") for x in ("used", "resident"))
    return used == resident and not server.metric("calls_in_progress")


@contextlib.contextmanager
def script(text, *arguments, env=None):
    command = [sys.executable, "-c", text, *map(str, arguments)]
    env = {**os.environ, **(env or {})}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, env=env, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


@both_routes
def test_a_deadline_stops_the_work(server, shared_memory):
    with einwire.connect(server.address, shared_memory=shared_memory) as client:
        with pytest.raises(einwire.DeadlineExceeded):
            endless(client, timeout=1)
        eventually(server.is_idle)
        assert client.einsum("i->", [1, 2]) == 3


@both_routes
def test_a_deadline_that_the_server_notices_first(server, shared_memory, monkeypatch):
    def pieces(_array, _packing):
        yield bytes(2 * MIB)
        eventually(lambda: server.metric("calls_in_progress"))
        eventually(lambda: not server.metric("calls_in_progress"))
        yield bytes(8 * MIB)

    monkeypatch.setattr("einwire.wire.arrays.pieces", pieces)
    with (
        einwire.connect(server.address, shared_memory=shared_memory) as client,
        pytest.raises(einwire.DeadlineExceeded, match="longer than 2 s"),
    ):
        client.einsum("i->", np.ones(10 * MIB // 8), timeout=2)


def test_a_deadline_or_cancellation_stops_a_unary_call(server):
    spec = {"dtype": "DATA_TYPE_FLOAT32", "sizes": ENDLESS_OPERANDS[0].shape}
    request = pb.EinsumRequest(
        subscripts=ENDLESS,
        operands=[{"spec": spec, "data": array.tobytes()} for array in ENDLESS_OPERANDS],
        path_search=pb.PATH_SEARCH_GREEDY,
    )
    with server.channel() as channel:
        einsum = TensorServiceStub(channel).Einsum
        with pytest.raises(grpc.RpcError, match="DEADLINE_EXCEEDED"):
            einsum(request, timeout=1)
        eventually(server.is_idle)
        call = einsum.future(request)
        eventually(lambda: is_computing(server))
        call.cancel()
        eventually(server.is_idle)


@pytest.mark.parametrize("wait", ["sync", "download"])
def test_a_wait_that_times_out_cancels_queued_work(server, wait):
    with einwire.connect(server.address) as client:
        operand = client.put(ENDLESS_OPERANDS[0])
        first = endless(client, [operand] * 15)
        second = endless(client, [operand] * 15) + first
        later = client.put([1, 2])
        eventually(lambda: is_computing(server))
        with pytest.raises(einwire.DeadlineExceeded):
            (client.sync if wait == "sync" else second.numpy)(timeout=0.1)
        eventually(lambda: has_stopped(server))
        for tensor in (first, second):
            with pytest.raises(einwire.Cancelled):
                tensor.numpy(timeout=60)
        assert (later + 1).numpy(timeout=60).tolist() == [2, 3]
        np.testing.assert_array_equal(operand.numpy(timeout=60), ENDLESS_OPERANDS[0])


def test_a_wait_that_times_out_spares_another_threads_work(server):
    with einwire.connect(server.address) as client, ThreadPoolExecutor(1) as pool:
        operand = client.put(ENDLESS_OPERANDS[0])
        ours = endless(client, [operand] * 15)
        theirs = pool.submit(lambda: operand + 1).result()
        with pytest.raises(einwire.DeadlineExceeded):
            ours.numpy(timeout=0.2)
        np.testing.assert_array_equal(theirs.numpy(timeout=60), ENDLESS_OPERANDS[0] + 1)


def test_a_queued_operations_timeout_holds_with_nobody_waiting(server):
    with einwire.connect(server.address) as client:
        operand = client.put(ENDLESS_OPERANDS[0])
        client.sync()
        ended = server.metric("calls_total", method="Exchange")
        result = endless(client, [operand] * 15, timeout=0.5)
        eventually(lambda: server.metric("calls_total", method="Exchange") > ended)
        eventually(lambda: has_stopped(server))
        with pytest.raises(einwire.DeadlineExceeded, match=r"0\.5 s"):
            result.numpy()


def test_closing_a_client_stops_its_work(server):
    with ThreadPoolExecutor(1) as pool, einwire.connect(server.address) as client:
        _queued = endless(client, [client.put(ENDLESS_OPERANDS[0])] * 15)
        direct = pool.submit(endless, client)
        eventually(lambda: server.metric("calls_in_progress") == 2)
    assert isinstance(direct.exception(), einwire.Error)


INTERRUPTED = """
import signal, sys, numpy as np, einwire
signal.signal(signal.SIGINT, signal.default_int_handler)
address, subscripts, shared_memory, kind = sys.argv[1:]
with einwire.connect(address, shared_memory=shared_memory == "True") as client:
    operand = np.full((256, 256), 0.125, "float32")
    operand = client.put(operand) if kind == "queued" else operand
    try:
        result = client.einsum(subscripts, *[operand] * 15, optimize="greedy", memory_limit="48MiB")
        print(np.asarray(result))
    except KeyboardInterrupt:
        print("interrupted", flush=True)
    sys.stdin.readline()
    print(client.einsum("ij->", operand, keep=False))
"""


@pytest.mark.slow
@both_routes
@pytest.mark.parametrize("kind", ["direct", "queued"])
def test_ctrl_c_stops_the_work_and_the_client_goes_on(server, shared_memory, kind):
    with script(INTERRUPTED, server.address, ENDLESS, shared_memory, kind) as process:
        eventually(lambda: is_computing(server), 60)
        process.send_signal(signal.SIGINT)
        assert process.stdout.readline() == "interrupted\n"
        eventually(lambda: has_stopped(server))
        assert process.communicate("\n", 60)[0] == "8192.0\n"


@both_routes
def test_a_killed_clients_work_stops(server, shared_memory):
    with script(INTERRUPTED, server.address, ENDLESS, shared_memory, "direct"):
        eventually(lambda: is_computing(server), 60)


@both_routes
@pytest.mark.parametrize("kind", ["direct", "queued"])
def test_cancelling_a_task_stops_the_work(server, shared_memory, kind):
    async def main():
        async with einwire.aio.connect(server.address, shared_memory=shared_memory) as client:
            if kind == "queued":
                result = await endless(client, [await client.put(ENDLESS_OPERANDS[0])] * 15)
            task = asyncio.create_task(result.numpy() if kind == "queued" else endless(client))
            await asyncio.to_thread(eventually, lambda: is_computing(server))
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            eventually(lambda: has_stopped(server))
            assert await client.einsum("i->", [1, 2]) == 3

    asyncio.run(main())


@both_routes
def test_small_calls_finish_while_large_ones_wait(server, shared_memory):
    array = np.arange(9.0 * MIB)
    with (
        ThreadPoolExecutor(3) as pool,
        einwire.connect(server.address, timeout=99, shared_memory=shared_memory) as client,
        paused_sum(server, array) as finish,
    ):
        large = [pool.submit(client.einsum, "i->", array) for _ in range(3)]
        eventually(lambda: server.metric("calls_waiting") == 3)
        assert [client.einsum("i->", [1, n]) for n in range(20)] == list(range(1, 21))
        assert server.metric("calls_waiting") == 3
        assert [finish(), *(call.result() for call in large)] == [array.sum()] * 4


def test_idle_streams_do_not_keep_others_out(server):
    with contextlib.ExitStack() as held:
        for _ in range(100):
            assert held.enter_context(paused_sum(server, np.ones(2)))() == 2
        with einwire.connect(server.address, timeout=60) as client:
            assert client.einsum("i->", [1, 2]) == 3


@both_routes
def test_a_call_that_the_server_drops_is_unavailable(shared_memory):
    """gRPC does this to calls that reach a stopping server, in too short a moment to aim at."""

    class Dropping(grpc.GenericRpcHandler):
        def service(self, _):
            return grpc.stream_stream_rpc_method_handler(lambda _, call: iter(call.cancel() or ()))

    dropping = grpc.server(ThreadPoolExecutor(4), [Dropping()])
    address = f"127.0.0.1:{dropping.add_insecure_port('127.0.0.1:0')}"
    dropping.start()
    try:
        with einwire.connect(address, timeout=60, shared_memory=shared_memory) as client:
            for call in (
                client.usage,
                lambda: client.einsum("i->", [1, 2]),
                lambda: client.put(np.ones(3)).numpy(),
            ):
                with pytest.raises(einwire.Unavailable, match="dropped the call"):
                    call()
    finally:
        dropping.stop(None).wait()


def test_a_long_error_keeps_its_code(server):
    with server.channel() as channel, pytest.raises(grpc.RpcError, match="INVALID_ARGUMENT"):
        operand = {"spec": {"dtype": "DATA_TYPE_BOOL"}, "data": b"1"}
        request = pb.EinsumRequest(subscripts="é" * 9000 + "!", operands=[operand])
        TensorServiceStub(channel).Einsum(request, timeout=60)


WORKERS = """
import multiprocessing, subprocess, sys, numpy as np, einwire
from concurrent.futures import ThreadPoolExecutor

client = einwire.connect(sys.argv[1], timeout=60, shared_memory=sys.argv[2] == "True")
array = np.arange(300_000.0)
kept = client.put(array)

def work(number):
    own = client.einsum("i,->", array, number), float((kept * number).sum())
    return own == (number * array.sum(),) * 2

def beside_a_subprocess(number):
    subprocess.run([sys.executable, "-S", "-c", ""], check=True)
    return work(number)

for _ in range(2):
    with ThreadPoolExecutor(16) as threads:
        print(all(threads.map(beside_a_subprocess, range(32))), flush=True)
    with multiprocessing.get_context("fork").Pool(3) as pool:
        print(all(pool.map_async(work, range(12)).get(90)), flush=True)
        pool.close()
        pool.join()
print(work(5))
client.close()
"""


@both_routes
def test_threads_forks_subprocesses_and_a_proxy(shared_memory):
    proxies = dict.fromkeys(("http_proxy", "https_proxy", "grpc_proxy"), "http://127.0.0.1:1")
    env = {**proxies, "no_proxy": "", "no_grpc_proxy": ""}
    with running() as server, script(WORKERS, server.address, shared_memory, env=env) as process:
        assert process.communicate(timeout=200)[0] == "True\n" * 5


FORKING_BESIDE_THREADS = """
import os, signal, sys, threading, numpy as np, einwire
from concurrent.futures import ThreadPoolExecutor

client = einwire.connect(sys.argv[1], timeout=60, shared_memory=sys.argv[2] == "True")
done, statuses = threading.Event(), set()

def keep_calling():
    while not done.is_set():
        assert client.einsum("i->", np.ones(100_000)) == 100_000
        assert client.usage().resident_tensors == 0

with ThreadPoolExecutor(2) as threads:
    callers = [threads.submit(keep_calling) for _ in range(2)]
    for _ in range(20):
        assert client.einsum("i->", [1, 2]) == 3
        if not (child := os.fork()):
            signal.alarm(60)
            os._exit(int(client.einsum("i->", [1, 2])))
        statuses.add(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    done.set()
print(statuses, [caller.result() for caller in callers])
"""


@both_routes
def test_forking_while_other_threads_make_calls(server, shared_memory):
    with script(FORKING_BESIDE_THREADS, server.address, shared_memory) as process:
        assert process.communicate(timeout=200)[0] == "{3} [None, None]\n"


@pytest.mark.slow
def test_a_dead_server_is_unavailable_and_the_next_call_finds_its_successor():
    with contextlib.ExitStack() as held:
        pool = held.enter_context(ThreadPoolExecutor(4))
        server = held.enter_context(observed("--memory-limit=1GiB"))

        def connect():
            return [
                held.enter_context(einwire.connect(server.address, shared_memory=shared_memory))
                for shared_memory in (True, False)
            ]

        busy, queueing, idle, keeping, retrying = (connect() for _ in range(5))
        kept = [client.put([1, 2]) for client in keeping]
        assert [tensor.numpy().sum() for tensor in kept] == [3, 3]
        assert [client.einsum("i->", [1, 2]) for client in idle] == [3, 3]
        calls = [pool.submit(endless, client) for client in busy]
        for client in queueing:
            calls.append(pool.submit(endless(client, [client.put(ENDLESS_OPERANDS[0])] * 15).numpy))
        eventually(lambda: server.metric("calls_in_progress") == 4 and is_computing(server))
        server.process.kill()
        assert [type(call.exception(60)) for call in calls] == [einwire.Unavailable] * 4
        for client in retrying * 5:
            for call in (client.usage, lambda c=client: c.einsum("i->", np.ones(MIB))):
                with pytest.raises(einwire.Unavailable, match=server.address):
                    call()
        held.enter_context(running(f"--listen={server.address}"))
        for client in (*retrying, *busy, *idle):
            assert client.einsum("i->", [1, 2]) == 3
        for client in (*keeping, *queueing):
            assert (client.put([1, 2]) + 1).numpy().tolist() == [2, 3]
        for tensor in kept:
            with pytest.raises(einwire.NotFound, match="restarted"):
                tensor.numpy()


@pytest.mark.slow
def test_a_frozen_server_is_unavailable_and_a_busy_one_is_not(server):
    with contextlib.ExitStack() as held:
        pool = held.enter_context(ThreadPoolExecutor(16))
        frozen = held.enter_context(running())
        patient = held.enter_context(einwire.connect(server.address))
        quiet = pool.submit(endless, patient, timeout=50)
        calls = []
        for shared_memory, (used, call) in itertools.product(
            (True, False),
            [
                (False, lambda client: client.einsum("i->", [1])),
                (True, lambda client: client.einsum("i->", [1])),
                (True, lambda client: client.einsum("i->", np.ones(8 * MIB))),
                (True, lambda client: client.put([1]).numpy()),
                (True, lambda client: client.usage()),
            ],
        ):
            client = einwire.connect(frozen.address, shared_memory=shared_memory)
            calls.append((call, held.enter_context(client)))
            assert not used or client.einsum("i->", [1, 2]) == 3
        frozen.freeze()
        futures = [pool.submit(*call) for call in calls]
        assert {type(future.exception(120)) for future in futures} == {einwire.Unavailable}
        frozen.process.send_signal(signal.SIGCONT)
        assert all(client.einsum("i->", [1, 2]) == 3 for _, client in calls)
        assert isinstance(quiet.exception(), einwire.DeadlineExceeded)


KILLED = """
import os, signal, sys, numpy as np, einwire
from einwire.wire import arrays

def pieces(array, packing):
    yield bytes(int(sys.argv[3]))
    os.kill(os.getpid(), signal.SIGKILL)

arrays.pieces = pieces
einwire.connect(sys.argv[1], shared_memory=sys.argv[2] == "True").einsum("i->", np.ones(2 << 20))
"""


def random_call(client, random, timeout):
    """Make one call, and check any answer. Small integers keep every sum exact."""
    rows, inner = random.choice([3, 200, 900]), random.choice([5, 1200])
    a, b = (random.integers(-9, 9, (size, inner)).astype(float) for size in (rows, 40))
    if random.random() < 0.5:
        result = client.einsum("ij,kj->ik", a, b, timeout=timeout)
    else:
        kept = client.put(a, timeout=timeout)
        result = client.einsum("ij,kj->ik", kept, b, timeout=timeout).numpy(timeout=timeout)
    np.testing.assert_array_equal(result, a @ b.T)


@pytest.mark.slow
@both_routes
def test_seeded_faults(limit_flag, shared_memory):
    done, answers = threading.Event(), [0] * 4
    lost = (einwire.Unavailable, einwire.NotFound)

    def keep_calling(number):
        random = np.random.default_rng(number)
        with einwire.connect(address, shared_memory=shared_memory) as client:
            while not done.is_set():
                hasty = number > 0 and random.random() < 0.5
                try:
                    random_call(client, random, 10 ** random.uniform(-4, -1) if hasty else None)
                    answers[number] += 1
                except einwire.DeadlineExceeded:
                    assert number > 0
                except lost:
                    time.sleep(0.05)

    async def cancel_calls(random):
        array = np.arange(2.0 * MIB)
        async with einwire.aio.connect(address, shared_memory=shared_memory) as client:
            for _ in range(10):
                with contextlib.suppress(TimeoutError):
                    call = client.einsum("i,->i", array, 3)
                    result = await asyncio.wait_for(call, 10 ** random.uniform(-3.5, -0.7))
                    np.testing.assert_array_equal(result, 3 * array)

    def disturb(random):
        before = list(answers)
        with script(KILLED, address, shared_memory, random.integers(1, 16 * MIB)) as process:
            asyncio.run(cancel_calls(random))
            assert process.wait(60) == -signal.SIGKILL
        eventually(
            lambda: (
                any(caller.done() for caller in callers)
                or all(now > then + 3 for now, then in zip(answers, before, strict=True))
            ),
            100,
        )

    random, flag = np.random.default_rng(shared_memory), f"{limit_flag}=64MiB"
    with contextlib.ExitStack() as held, ThreadPoolExecutor(len(answers)) as pool:
        server = held.enter_context(observed(flag))
        address = server.address
        callers = [pool.submit(keep_calling, number) for number in range(len(answers))]
        try:
            for number in (signal.SIGKILL, signal.SIGTERM):
                disturb(random)
                server.process.send_signal(number)
                assert server.process.wait(60) in (0, -signal.SIGKILL)
                assert not [line for line in server.log() if line["level"] == "ERROR"]
                server = held.enter_context(observed(flag, f"--listen={address}"))
            disturb(random)
        finally:
            done.set()
        for caller in callers:
            caller.result(60)
        eventually(server.is_idle, 60)
        assert not [line for line in server.log() if line["level"] == "ERROR"]


@pytest.mark.slow
@pytest.mark.parametrize("route", ["shared", "network", "stubs"])
def test_a_crowd_stays_within_the_limit(route):
    count, limit_bytes = 8 * MIB, 512 * MIB
    numbers, start = np.arange(count + 32.0), threading.Barrier(32)

    def send(number):
        array = numbers[number : number + count]
        start.wait(60)
        if route == "stubs":
            # Its own connection, as another process would have.
            options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
            with grpc.insecure_channel(server.address, options) as channel:
                messages = itertools.chain([sum_request(count)], chunks(array))
                (reply,) = TensorServiceStub(channel).Exchange(messages, timeout=200)
                return np.frombuffer(reply.chunk)[0]
        with einwire.connect(server.address, shared_memory=route == "shared") as client:
            return client.einsum("i->", array, timeout=200)

    with (
        running("--device=cpu", f"--memory-limit={limit_bytes}") as server,
        growth(server.process.pid) as rise,
        ThreadPoolExecutor(32) as pool,
    ):
        sums = list(pool.map(send, range(32)))
    assert sums == [count * (count - 1) // 2 + number * count for number in range(32)]
    assert rise[0] <= 1.25 * limit_bytes + 128 * MIB, f"{rise[0] / MIB:.0f} MiB"
