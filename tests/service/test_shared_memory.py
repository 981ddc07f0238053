"""Streams that move into shared memory."""

import contextlib
import gc
import os
import queue
import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import ml_dtypes
import numpy as np
import psutil
import pytest

import einwire
from einwire.v1 import service_pb2 as pb
from einwire.v1.service_pb2_grpc import TensorServiceStub
from einwire.wire import pipe
from einwire.wire.frames import FrameReader
from observing import MIB, observed, paused_sum, sum_request
from servers import eventually

pytestmark = pytest.mark.skipif(not pipe.AVAILABLE, reason="needs Linux")

ASK, CONNECTED = pb.SHARED_MEMORY_STEP_ASK, pb.SHARED_MEMORY_STEP_CONNECTED
HEADER, INLINE, SLOT = range(3)
INLINE_BYTES = 32 << 10
# What the smallest servers offer.
RING_COUNT = 2


@pytest.fixture(scope="module")
def small_server():
    with observed("--memory-limit=128MiB", "--device-memory-limit=128MiB") as server:
        yield server


def rings(pid):
    return Path(f"/proc/{pid}/maps").read_text().count("memfd:einwire")


@pytest.fixture
def server(small_server):
    eventually(lambda: rings(small_server.process.pid) == 0)
    yield small_server
    assert not [line for line in small_server.log() if line["level"] == "ERROR"]


@pytest.fixture
def client(server):
    with einwire.connect(server.address, timeout=60) as client:
        yield client


class Raw:
    """A stream that takes the steps by hand."""

    def __init__(self, channel, outbox):
        self.outbox = outbox
        self.call = TensorServiceStub(channel).Exchange(iter(outbox.get, None), timeout=60)

    def step(self, step):
        self.outbox.put(pb.ExchangeRequest(batch={"shared_memory": step}))

    def offer(self):
        self.step(ASK)
        return next(self.call).result.shared_memory

    def connect(self):
        records = pipe.knock(self.offer())
        self.step(CONNECTED)
        return records

    def status(self):
        with contextlib.suppress(grpc.RpcError):
            list(self.call)
        return f"{self.call.code().name}: {self.call.details()}"


@contextlib.contextmanager
def raw(server):
    outbox = queue.SimpleQueue()
    with server.channel() as channel:
        stream = Raw(channel, outbox)
        try:
            yield stream
        finally:
            outbox.put(None)


def record(kind, data=b"", length=None):
    return struct.pack("<II", kind, len(data) if length is None else length) + data


@pytest.mark.parametrize(("options", "count"), [({}, 1), ({"shared_memory": False}, 0)])
def test_it_is_used_unless_turned_off(server, options, count):
    with einwire.connect(server.address, timeout=60, **options) as client:
        assert client.einsum("i->", [1, 2]) == 3
        assert rings(server.process.pid) == count


def test_sizes_around_every_boundary(client):
    random = np.random.default_rng(0)
    edges = (1, INLINE_BYTES, MIB, 2 * MIB, 3 * MIB, 4 * MIB, 7 * MIB)
    for size in random.permutation([edge + step for edge in edges for step in (-1, 0, 1)]):
        array = random.integers(0, 256, size, "uint8")
        np.testing.assert_array_equal(client.einsum("i->i", array), array)
        np.testing.assert_array_equal(client.put(array).numpy(), array)


def test_small_and_large_operands_in_any_order(client):
    random = np.random.default_rng(1)
    sizes = [1, 7, INLINE_BYTES, INLINE_BYTES + 1, MIB - 7, MIB, MIB + 1]
    cases = [[3] * 40, [INLINE_BYTES] * 40, *(random.choice(sizes, 5) for _ in range(15))]
    for case in cases:
        arrays = [random.integers(0, 256, size, "uint8") for size in case]
        joined = einwire.concatenate([client.put(arrays[0]), *arrays[1:]])
        np.testing.assert_array_equal(joined.numpy(), np.concatenate(arrays))


@pytest.mark.parametrize("name", ["float4_e2m1fn", "float6_e2m3fn", "float6_e3m2fn"])
def test_packed_types(client, name):
    dtype = np.dtype(getattr(ml_dtypes, name))
    bits, random = ml_dtypes.finfo(dtype).bits, np.random.default_rng(2)
    for edge in (INLINE_BYTES, MIB, 4 * MIB):
        for count in range(edge * 8 // bits - 1, edge * 8 // bits + 3):
            codes = random.integers(0, 1 << bits, count, "uint8")
            back = client.put(codes.view(dtype)).numpy()
            assert np.array_equal(back.view("uint8"), codes)


def test_operands_that_are_not_contiguous(client):
    base = np.random.default_rng(3).integers(-99, 99, (1100, 1300), "int32")
    spread = np.broadcast_to(base[0], base.shape)
    for view in (base.T, base[::2, ::3], base[::-1], base[:, 1:], base[:9, ::-7], spread):
        np.testing.assert_array_equal(client.einsum("ij,ij->ji", view, view), (view * view).T)


def test_results_outlast_the_ring(client):
    results = [client.einsum("i,->i", np.ones(100_000), number) for number in range(8)]
    assert [set(result) for result in results] == [{number} for number in range(8)]


def test_streams_past_the_last_ring_go_without(server, client):
    array = np.arange(300_000.0)
    with contextlib.ExitStack() as held:
        ends = [pipe.enter(held.enter_context(raw(server)).connect()) for _ in range(RING_COUNT)]
        assert not held.enter_context(raw(server)).offer().ticket
        np.testing.assert_array_equal(client.einsum("i,->i", array, 2), 2 * array)
        assert rings(server.process.pid) == len(ends)
    with ThreadPoolExecutor(8) as pool:
        sums = list(pool.map(lambda number: client.einsum("i,->", array, number), range(64)))
    assert sums == [number * array.sum() for number in range(64)]


def test_a_client_that_cannot_reach_the_socket_goes_without(server, client, monkeypatch):
    monkeypatch.setattr(pipe, "knock", lambda _: None)
    assert client.einsum("i->", np.ones(MIB)) == MIB
    assert rings(server.process.pid) == 0
    with raw(server) as first, raw(server) as second:
        assert first.offer().ticket and second.offer().ticket


def test_errors_keep_their_class(client):
    with pytest.raises(einwire.ResourceExhausted, match="memory_limit"):
        client.einsum("i->", np.ones(2 * MIB), memory_limit=1000)
    with pytest.raises(einwire.ResourceExhausted, match="128 MiB"):
        client.put(np.zeros(129 * MIB, "int8"))
    with pytest.raises(einwire.NotFound, match="absent"):
        client.open("absent")
    with pytest.raises(einwire.InvalidArgument):
        einwire.take(client.put([1.0]), client.put([5])).numpy()
    assert client.einsum("i->", [1, 2]) == 3


def test_a_deadline_while_the_ring_is_full(server, client):
    with paused_sum(server, np.zeros(12 * MIB)), pytest.raises(einwire.DeadlineExceeded):
        client.einsum("i->", np.ones(6 * MIB), timeout=0.3)
    eventually(server.is_idle)


SUM = record(HEADER, sum_request(2).batch.SerializeToString())


@pytest.mark.parametrize(
    ("sent", "words"),
    [
        (record(3), "no record 3"),
        (record(HEADER, length=(1 << 32) - 1), "no record 0"),
        (SUM + record(INLINE, length=INLINE_BYTES + 1), "no record 1"),
        (SUM + record(SLOT, length=MIB + 1), "no record 2"),
        (record(HEADER, b"\xff"), "not a valid Batch"),
        (record(SLOT, length=8), "8 bytes more"),
        (SUM + record(INLINE, bytes(24)), "8 bytes more"),
        (SUM + record(INLINE, bytes(8)) + SUM, "truncated"),
        (record(HEADER, pb.Batch(shared_memory=ASK).SerializeToString()), "out of turn"),
        (record(HEADER, pb.Batch(shared_memory=CONNECTED).SerializeToString()), "out of turn"),
    ],
    ids=range(10),
)
def test_bad_records(server, sent, words):
    with raw(server) as stream:
        records = stream.connect()
        end = pipe.enter(records)
        records.sendall(sent)
        status = stream.status()
        assert status.startswith("INVALID_ARGUMENT") and words in status
        assert not list(end.frames())
    eventually(server.is_idle)


def test_an_upload_that_is_cut_short_gets_no_result(server):
    with raw(server) as stream:
        records = stream.connect()
        end = pipe.enter(records)
        records.sendall(SUM + record(INLINE, bytes(15), length=16))
        end.interrupt()
        assert stream.status().startswith("CANCELLED")
    eventually(server.is_idle)


@pytest.mark.parametrize("step", [CONNECTED, 99])
def test_a_step_out_of_turn(server, step):
    with raw(server) as stream:
        stream.step(step)
        assert stream.status().startswith("INVALID_ARGUMENT: shared_memory step")


@pytest.mark.parametrize("ticket", [b"", bytes(16)], ids=["none", "wrong"])
def test_memory_is_given_only_for_the_ticket(server, ticket):
    with raw(server) as stream:
        offer = stream.offer()
        records = pipe.knock(pb.SharedMemoryOffer(socket_id=offer.socket_id, ticket=ticket))
        stream.step(CONNECTED)
        assert stream.status().startswith("INVALID_ARGUMENT: no client")
        with pytest.raises(pipe.Broken):
            pipe.enter(records)


def test_a_wrong_ticket_does_not_shut_out_the_right_one(server):
    with raw(server) as stream:
        offer = stream.offer()
        with pipe.knock(pb.SharedMemoryOffer(socket_id=offer.socket_id, ticket=bytes(16))):
            records = pipe.knock(offer)
            stream.step(CONNECTED)
            replies = FrameReader(pipe.enter(records).frames())
        records.sendall(SUM + record(INLINE, np.array([1.0, 2.0]).tobytes()))
        assert pb.Result.FromString(replies.header()).tensor.streamed_bytes == 8
        assert np.frombuffer(b"".join(replies.read(8, "the sum"))) == 3


def test_the_memory_keeps_its_size(server):
    with raw(server) as stream, stream.connect() as records:
        _, descriptors, _, _ = socket.recv_fds(records, 1, 2)
        for size in (0, pipe.MEMORY_BYTES - 1, pipe.MEMORY_BYTES + 1):
            with pytest.raises(PermissionError):
                os.ftruncate(descriptors[0], size)
        for descriptor in descriptors:
            os.close(descriptor)


def test_no_descriptor_or_mapping_is_left(server):
    def churn():
        with einwire.connect(server.address, timeout=60) as client:
            assert client.put(np.ones(MIB)).numpy().all()
            with pytest.raises(einwire.NotFound):
                client.open("absent")
            with pytest.raises(einwire.ResourceExhausted):
                client.einsum("i->", np.ones(MIB), memory_limit=1000)
            assert client.einsum("i->", [1, 2]) == 3
        with raw(server) as stream:
            stream.offer()

    def is_clean():
        gc.collect()
        return all(p.num_fds() <= count and rings(p.pid) <= n for p, count, n in before)

    churn()
    both = (psutil.Process(), psutil.Process(server.process.pid))
    before = [(p, p.num_fds(), rings(p.pid)) for p in both]
    for _ in range(20):
        churn()
    eventually(is_clean)
