"""Health, stopping and metrics."""

import signal
import socket
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import einwire
from einwire.v1 import service_pb2 as pb
from einwire.wire import arrays
from observing import (
    MIB,
    NOT_SERVING,
    SERVICE,
    SERVING,
    endless,
    health,
    observed,
    paused_sum,
    probe,
    watch_health,
)
from servers import EINWIRE, eventually

# Most of these start a server of their own.
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def watched(limit_flag):
    with observed("--health-listen=127.0.0.1:0", f"{limit_flag}=100MiB") as server:
        yield server


def test_health(watched):
    with watched.channel() as channel:
        assert health(channel) == health(channel, SERVICE) == SERVING
        with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
            health(channel, "another.Service")


def test_the_health_listener_serves_nothing_else(watched):
    address = watched.address_of("health")
    assert probe(address) == (0, "")
    with einwire.connect(address, timeout=60) as client, pytest.raises(einwire.Unsupported):
        client.einsum("i->", [1, 2])


def test_the_probe_says_what_is_wrong(tmp_path):
    assert probe("") == (1, "EINWIRE_HEALTH_LISTEN is not set")
    status, text = probe(f"unix:{tmp_path}/s")
    assert status == 1 and "did not answer" in text and "Traceback" not in text


@pytest.mark.parametrize("flag", ["--metrics-listen", "--health-listen"])
def test_a_taken_side_port_is_an_error(watched, flag):
    command = [*EINWIRE, "serve", "--listen=127.0.0.1:0", flag, watched.address]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1 and f"cannot listen on {watched.address}" in line


def test_sigterm_lets_running_and_waiting_calls_finish():
    array = np.arange(5.0 * MIB)
    flags = ("--device=cpu", "--memory-limit=64MiB", "--health-listen=127.0.0.1:0")
    with (
        ThreadPoolExecutor(2) as pool,
        observed(*flags) as server,
        server.channel() as channel,
        einwire.connect(server.address, timeout=99) as shared,
        einwire.connect(server.address, timeout=99, shared_memory=False) as plain,
        paused_sum(server, array) as finish,
    ):
        waiting = [pool.submit(x.einsum, "i,->i", array[: 3 * MIB], 2) for x in (shared, plain)]
        eventually(lambda: server.metric("calls_waiting") == 2)
        server.process.send_signal(signal.SIGTERM)
        eventually(lambda: health(channel) == health(channel, SERVICE) == NOT_SERVING)
        assert probe(server.address_of("health")) == (1, "not serving")
        for client in (shared, plain):
            with pytest.raises(einwire.Unavailable, match="stopping"):
                client.einsum("i->", [1, 2])
            with pytest.raises(einwire.Unavailable, match="stopping"):
                client.usage()
        assert finish() == array.sum()
        for call in waiting:
            np.testing.assert_array_equal(call.result(), 2 * array[: 3 * MIB])
        assert server.process.wait(60) == 0


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_idle_clients_do_not_hold_a_stop(number):
    with (
        observed() as server,
        server.channel() as channel,
        einwire.connect(server.address, timeout=60) as client,
        paused_sum(server, np.ones(3)) as finish,
    ):
        assert finish() == 3
        kept = client.put(np.ones(3))
        assert kept.numpy().sum() == 3
        statuses = watch_health(channel)
        assert next(statuses) == SERVING
        server.process.send_signal(number)
        assert next(statuses) == NOT_SERVING
        assert server.process.wait(60) == 0
        assert [line["message"] for line in server.log()][-1] == "stopping"


def test_a_result_in_shared_memory_outlasts_the_server(monkeypatch):
    array, fill = np.arange(300_000.0), arrays.fill

    def fill_late(*arguments):
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(60) == 0
        fill(*arguments)

    monkeypatch.setattr(arrays, "fill", fill_late)
    with observed() as server, einwire.connect(server.address) as client:
        np.testing.assert_array_equal(client.einsum("i,->i", array, 2), 2 * array)


def test_a_second_signal_cancels_running_calls():
    with (
        ThreadPoolExecutor(1) as pool,
        observed() as server,
        server.channel() as channel,
        einwire.connect(server.address) as client,
    ):
        call = pool.submit(endless, client)
        eventually(lambda: server.metric("received_bytes_total"), 60)
        server.process.send_signal(signal.SIGTERM)
        eventually(lambda: health(channel) == NOT_SERVING)
        assert not call.done()
        server.process.send_signal(signal.SIGTERM)
        assert isinstance(call.exception(60), einwire.Unavailable)
        assert server.process.wait(60) == 0


@pytest.mark.parametrize("where", ["upload", "computation"])
def test_a_fatal_gpu_error_ends_the_server(simulated, where):
    # The device breaks when it allocates 4444 bytes.
    shapes = [1111, 2] if where == "upload" else [11, 101]
    with (
        observed("--device=cuda", env=simulated("cuda", "fatal")) as server,
        server.channel() as channel,
        einwire.connect(server.address, timeout=60) as client,
        paused_sum(server, np.ones(3)),
    ):
        assert client.einsum("i->", [1.0, 2.0]) == 3
        statuses = watch_health(channel)
        assert next(statuses) == SERVING
        with pytest.raises(einwire.Unavailable, match="GPU failed"):
            client.einsum("i,j->ij", *(np.ones(size, "float32") for size in shapes))
        assert next(statuses) == NOT_SERVING
        assert server.process.wait(60) == 1
        assert any("IllegalAddress" in line.get("traceback", "") for line in server.log())


def test_metrics_count_what_happened(watched):
    a, b = np.ones((30, 40)), np.ones((40, 50))
    expected = {
        "received_bytes_total": 3 * (a.nbytes + b.nbytes),
        "sent_bytes_total": 3 * 30 * 50 * 8,
        "flops_total": 3 * 2 * 30 * 40 * 50,
    }
    with einwire.connect(watched.address, timeout=60) as client:
        before = {name: watched.metric(name) for name in expected}
        hits, misses = (watched.metric(f"plan_cache_{x}_total") for x in ("hits", "misses"))
        calls = watched.metric("calls_total", method="Exchange", code="OK")
        for _ in range(3):
            client.einsum("ij,jk->ik", a, b)
        eventually(watched.is_idle)
        assert {name: watched.metric(name) - before[name] for name in expected} == expected
        assert watched.metric("plan_cache_hits_total") >= hits + 2
        assert watched.metric("plan_cache_misses_total") == misses + 1
        assert watched.metric("calls_total", method="Exchange", code="OK") == calls + 3
        assert watched.metric("call_seconds_count", method="Exchange") >= calls + 3
        with pytest.raises(einwire.NotFound):
            client.delete("absent")
        assert watched.metric("calls_total", method="DeleteTensor", code="NOT_FOUND") == 1


def test_metrics_show_what_is_held(watched, device):
    memory = "host" if device == "cpu" else "device"
    assert watched.metric("memory_limit_bytes", memory=memory) == 100 * MIB
    with einwire.connect(watched.address, timeout=60) as client:
        kept = client.put(np.ones(MIB))
        client.sync()
        assert watched.metric("memory_resident_bytes", memory=memory) == 8 * MIB
        assert watched.metric("resident_tensors") == watched.metric("sessions") == 1
        eventually(lambda: not watched.metric("calls_in_progress"))
        with paused_sum(watched, kept.numpy()):
            assert watched.metric("calls_in_progress") == 1
            assert watched.metric("memory_used_bytes", memory=memory) >= 16 * MIB
    eventually(watched.is_idle)
    assert watched.metric("resident_tensors") == watched.metric("sessions") == 0


def test_a_scraper_that_hangs_up_leaves_the_log_as_json(watched):
    host, port = watched.address_of("metrics").split(":")
    for _ in range(5):
        with socket.create_connection((host, int(port))) as scraper:
            scraper.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            scraper.sendall(b"GET /met")
            assert watched.samples()
    assert watched.samples() and watched.log()


def test_no_label_holds_what_a_client_chose(watched):
    with watched.channel() as channel, einwire.connect(watched.address, timeout=60) as client:
        for number in range(5):
            with pytest.raises(grpc.RpcError, match="UNIMPLEMENTED"):
                channel.unary_unary(f"/{SERVICE}/Chosen{number}")(b"", timeout=60)
            with pytest.raises(einwire.NotFound):
                client.open(f"chosen{number}")
    methods = pb.DESCRIPTOR.services_by_name["TensorService"].methods_by_name
    allowed = {
        "method": {*methods, "unknown"},
        "code": {code.name for code in grpc.StatusCode},
        "memory": {"host", "device"},
        "device": {"cpu", "cuda", "rocm"},
        "version": {einwire.__version__},
    }
    for sample in watched.samples():
        for label, value in sample.labels.items() if sample.name.startswith("einwire") else ():
            assert label == "le" or value in allowed[label]
