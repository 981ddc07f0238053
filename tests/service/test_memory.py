"""The memory budget, and tensors past protobuf's limit."""

import collections
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import einwire
from einwire.v1.service_pb2 import ExchangeRequest
from einwire.v1.service_pb2_grpc import TensorServiceStub
from einwire_server import machine
from einwire_server.rpc import watchdog
from einwire_server.runtime.budget import Budget
from einwire_server.runtime.control import Control
from servers import eventually, growth, running

MIB = 1 << 20


@pytest.fixture(scope="module")
def small_server():
    with running("--memory-limit=100MiB", "--device-memory-limit=100MiB") as server:
        yield server


@pytest.fixture
def small(small_server):
    with einwire.connect(small_server.address, timeout=120) as client:
        yield client


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("i->", [(101 * MIB,)]),
        ("i,j->ij", [(10**6,)] * 2),
    ],
    ids=["operand", "result"],
)
def test_work_past_the_budget_is_refused_before_it_is_received(
    small_server, small, subscripts, shapes
):
    operands = [np.zeros(shape, "int8") for shape in shapes]
    refused = pytest.raises(einwire.ResourceExhausted, match="allows 100 MiB.*--memory-limit")
    with growth(small_server.process.pid) as rise, refused:
        small.einsum(subscripts, *operands)
    assert rise[0] < 32 * MIB
    assert small.einsum("i->", [1, 2]) == 3


def test_a_result_that_no_machine_holds(client):
    with pytest.raises(einwire.ResourceExhausted, match="the result alone"):
        client.einsum("a,b,c,d->abcd", *[np.ones(2**14)] * 4)


def test_a_call_has_its_own_limit(client):
    vector = np.ones(1000)
    with pytest.raises(einwire.ResourceExhausted, match="memory_limit is 1 MiB"):
        client.einsum("i,j->ij", vector, vector, memory_limit="1MiB", keep=True).numpy()
    assert client.einsum("i,j->ij", vector, vector, memory_limit="9MiB").all()


def test_a_stalled_upload_gives_its_memory_back_at_its_deadline(small_server, small):
    operand = {"spec": {"dtype": "DATA_TYPE_INT8", "sizes": [99 * MIB]}, "streamed_bytes": 99 * MIB}
    batch = {
        "operations": [{"einsum": {"subscripts": "i->i", "operands": [operand]}}],
        "timeout_seconds": 0.3,
    }
    done = threading.Event()

    def stall():
        yield ExchangeRequest(batch=batch)
        done.wait()

    with small_server.channel() as channel:
        with pytest.raises(grpc.RpcError) as caught:
            next(TensorServiceStub(channel).Exchange(stall(), timeout=60))
        assert caught.value.code() is grpc.StatusCode.CANCELLED
        assert small.einsum("i->", np.ones(8 * MIB)) == 8 * MIB
        done.set()


def test_a_stalled_transfer_is_cancelled_only_while_others_wait(monkeypatch):
    monkeypatch.setattr(watchdog, "STALL_S", 0)
    others_wait, cancelled = threading.Event(), threading.Event()
    with watchdog.Watchdog(others_wait.is_set).watch(Control(lambda: True), cancelled.set) as one:
        next(one.track([b"first", b"never taken"]))
        assert not cancelled.wait(0.6)
        others_wait.set()
        assert cancelled.wait(20)


def test_threads_do_not_each_keep_the_memory_that_they_freed(small_server, small):
    ones = np.ones(3 * MIB)
    with growth(small_server.process.pid) as rise, ThreadPoolExecutor(16) as pool:
        assert all(pool.map(lambda _: small.einsum("i,i->i", ones, ones).all(), range(32)))
    assert rise[0] < 400 * MIB


def test_calls_that_do_not_fit_together_take_turns(small_server, small):
    ones = np.ones(8 * MIB)
    with growth(small_server.process.pid) as rise, ThreadPoolExecutor(8) as pool:
        sums = list(pool.map(lambda n: small.einsum("i,->", ones, n), range(8)))
    assert sums == [n * ones.size for n in range(8)]
    assert rise[0] < 4 * ones.nbytes


def test_a_call_that_times_out_gives_its_memory_back(small):
    a = np.arange(1500 * 1500).reshape(1500, 1500) << 30
    with pytest.raises(einwire.DeadlineExceeded):
        small.einsum("ij,jk->ik", a, a, timeout=0.01)
    assert small.einsum("i->", np.ones(12 * MIB)) == 12 * MIB


def test_memory_that_other_programs_hold_is_not_promised():
    budget = Budget(1000 * MIB, "--memory-limit", available=lambda: 100 * MIB)
    with pytest.raises(einwire.ResourceExhausted, match="only 100 MiB"):
        budget.reserve(200 * MIB, Control(lambda: True))
    assert budget.used_bytes == 0


@pytest.mark.slow
@pytest.mark.skipif(machine.available_bytes() < 6 << 30, reason="needs 6 GiB of free memory")
def test_an_operand_past_2_gib():
    rows = 37_700
    operand = np.zeros((rows, 1 << 16), "int8")
    operand[::1000, -1] = operand[-1, 0] = 3
    with running() as server, einwire.connect(server.address) as client:
        halves = np.full(1 << 16, 0.5, "float32")
        with growth(server.process.pid) as rise:
            got = client.einsum("ij,j->i", operand, halves)
    assert operand.nbytes > 2.3 * 2**30
    assert rise[0] < 1.3 * operand.nbytes
    assert np.flatnonzero(got).tolist() == [*range(0, rows, 1000), rows - 1]
    assert set(got) == {0, 1.5}


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/pod/job",
            {
                "pod/job/memory.max": "max",
                "pod/job/cpu.max": "max 100000",
                "pod/memory.max": f"{500 * MIB}",
                "pod/memory.current": f"{300 * MIB}",
                "pod/memory.stat": f"anon 1\ninactive_file {100 * MIB}",
                "pod/cpu.max": "50000 100000",
            },
        ),
        (
            "3:cpu,cpuacct:/docker/1f\n2:memory:/docker/1f",
            {
                "memory/memory.limit_in_bytes": f"{500 * MIB}",
                "memory/memory.usage_in_bytes": f"{200 * MIB}",
                "cpu/cpu.cfs_quota_us": "100000",
                "cpu/cpu.cfs_period_us": "100000",
            },
        ),
    ],
    ids=["cgroup v2", "cgroup v1"],
)
def test_a_containers_limits_are_found(tmp_path, monkeypatch, membership, files):
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(machine, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "membership")
    found = machine.total_bytes(), machine.available_bytes(), machine.core_count()
    assert found == (500 * MIB, 300 * MIB, 1)


@pytest.mark.parametrize("share", [0.99, 0.9])
def test_a_large_call_gets_its_turn_among_small_ones_that_overlap(share):
    budget, control = Budget(1000 * MIB, "--memory-limit"), Control(lambda: True, 60)
    running_now = collections.deque(budget.reserve(7 * MIB, control) for _ in range(20))
    with ThreadPoolExecutor(2) as pool:
        large = pool.submit(budget.reserve, int(share * 1000 * MIB), control)
        eventually(lambda: budget.waiting_count == 1)
        # Each small call is replaced before it ends, for as long as the budget lets that happen.
        for _ in range(20):
            running_now.append(budget.reserve(7 * MIB, control))
            running_now.popleft().release()
        small = pool.submit(budget.reserve, 7 * MIB, control)
        eventually(lambda: budget.waiting_count == 2)
        for reservation in running_now:
            reservation.release()
        assert large.result().byte_count == int(share * 1000 * MIB)
        small.result()
