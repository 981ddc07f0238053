"""The lives of tensors on the server: queueing, freeing, names, and faults."""

import asyncio
import gc
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import einwire
from einwire.v1 import resident_pb2
from einwire.v1 import service_pb2 as pb
from einwire.v1.service_pb2_grpc import TensorServiceStub
from servers import eventually, running

MIB = 1 << 20
A = np.arange(6.0).reshape(2, 3)
EMPTY = einwire.Usage(0, 0)


@pytest.fixture(scope="module")
def server(limit_flag):
    with running(f"{limit_flag}=64MiB") as server:
        yield server


@pytest.fixture
def other(server):
    with einwire.connect(server.address, timeout=60) as other:
        yield other


@pytest.fixture
def client(server, other):
    with einwire.connect(server.address, timeout=60) as client:
        yield client
    eventually(lambda: other.usage() == EMPTY)


@pytest.fixture
def stub(server):
    with server.channel() as channel:
        yield TensorServiceStub(channel)


@pytest.mark.parametrize("count", [6, MIB])
def test_put_takes_a_snapshot_and_numpy_gives_a_copy(client, count):
    array = np.ones(count)
    tensor = client.put(array)
    array[:] = 2
    tensor.numpy()[:] = 3
    assert (tensor.numpy() == 1).all()
    assert client.usage() == einwire.Usage(8 * count, 1)
    assert (client.stats().bytes_sent, client.stats().bytes_received) == (8 * count, 16 * count)


def test_where_a_result_goes(client):
    tensor, out = client.put(A), np.empty(2)
    assert type(client.einsum("ij->i", tensor)) is type(client.einsum("ij->i", A, keep=True))
    assert isinstance(client.einsum("ij->", tensor), einwire.RemoteTensor)
    assert client.einsum("ij->", tensor, keep=False) == 15
    assert client.einsum("ij->ji", tensor, keep=False, order="F").flags.f_contiguous
    assert client.einsum("ij->i", tensor, out=out).tolist() == [3, 12]
    assert client.multiply_add(tensor, A[0], tensor[:, 0]).numpy().tolist() == [5, 17]
    fused = client.contract(A, "ij", A, "kj", "ik", c=tensor[:, :2], beta=2, keep=True)
    np.testing.assert_array_equal(fused.numpy(), A @ A.T + 2 * A[:, :2])
    np.testing.assert_array_equal(tensor.numpy(), A)
    assert client.last_run().compute == "float64"
    assert client.explain("ij,kj", tensor, tensor.T.T).flops == 24


def test_a_tensor_is_freed_when_dropped_and_a_view_keeps_its_memory(client):
    tensor = client.put(np.ones((100, 10)))
    row, total = tensor[3], tensor.sum()
    tensor.free()
    tensor.free()
    assert client.usage() == einwire.Usage(8008, 2)
    assert (row.numpy().sum(), float(total)) == (10, 1000)
    with pytest.raises(einwire.NotFound, match="operand 1 has been freed"):
        row + tensor
    del row, total
    assert client.usage() == EMPTY


def test_the_queue_is_sent_without_being_asked(client, other):
    tensor = client.put(A) + 1
    eventually(lambda: other.usage() == einwire.Usage(48, 1))
    del tensor
    eventually(lambda: other.usage() == EMPTY)


def test_dependent_operations_share_round_trips(client):
    tensor = client.put(np.zeros(4))
    for _ in range(2000):
        tensor = tensor + 1
    assert tensor.numpy().tolist() == [2000] * 4
    assert client.stats().round_trips <= 40


def test_temporaries_are_freed_inside_a_batch(client):
    tensor = client.put(np.zeros(2 * MIB))
    for _ in range(30):
        tensor = tensor + 1
    assert float(tensor.max()) == 30


def test_the_queue_is_bounded(client, server):
    tensor = client.put(np.zeros(MIB // 16))
    client.sync()
    server.freeze()
    try:
        with pytest.raises(einwire.DeadlineExceeded, match="queued work"):
            for _ in range(40):
                client.einsum("i,i", tensor, np.ones(MIB // 16), timeout=0.5)
    finally:
        server.process.send_signal(signal.SIGCONT)
    assert float(tensor.sum()) == 0


def test_a_late_error_names_its_operation_and_spares_the_rest(client):
    vector = client.put(np.ones(5000))
    too_large = client.einsum("i,j->ij", vector, vector)
    dependent, independent = too_large.sum(), vector.sum()
    with pytest.raises(
        einwire.ResourceExhausted,
        match=r"einsum 'i,j->ij' of float64.*test_resident.py:\d+.*64 MiB",
    ):
        client.sync()
    client.sync()
    assert float(independent) == 5000
    with pytest.raises(einwire.ResourceExhausted, match="as einsum failed"):
        dependent.numpy()
    dependent + 1
    with pytest.raises(einwire.ResourceExhausted, match="add of .*as einsum failed"):
        client.sync()
    vector.take(client.put([5000]))
    with pytest.raises(einwire.InvalidArgument, match="take of .*index 5000"):
        independent.numpy()


@pytest.mark.parametrize("keep", [True, False])
def test_a_caught_error_keeps_no_tensor_alive(client, keep):
    def attempt():
        tensor = client.put(np.ones(5 * MIB))
        try:
            np.asarray(client.einsum("i,i->i", tensor, tensor, keep=keep, memory_limit="1MiB"))
        except einwire.ResourceExhausted:
            return "refused"

    gc.disable()
    try:
        assert (attempt(), client.usage()) == ("refused", EMPTY)
    finally:
        gc.enable()


def test_a_call_that_times_out_keeps_no_tensor_alive(client):
    tensor = client.put(np.arange(1200**2).reshape(1200, 1200) << 30)
    with pytest.raises(einwire.DeadlineExceeded):
        client.einsum("ij,jk", tensor, tensor, keep=False, timeout=0.1)
    tensor.free()
    # The step cannot be interrupted, and on a model of a GPU it takes half a minute.
    eventually(lambda: client.usage() == EMPTY, 240)


def test_a_call_on_host_arrays_gets_the_memory_of_queued_frees(client):
    client.put(np.ones(5 * MIB)).free()
    assert client.einsum("i->", np.ones(5 * MIB)) == 5 * MIB


def test_a_put_past_the_budget_evicts_nothing(client):
    first = client.put(np.ones(5 * MIB), name="large")
    for name in (None, "large"):
        with pytest.raises(einwire.ResourceExhausted, match="resident tensors hold 40 MiB"):
            client.put(np.zeros(4 * MIB), name=name)
    assert float(first.sum()) == float(client.open("large").sum()) == 5 * MIB
    client.delete("large")


def test_named_tensors_outlive_their_client(server, client):
    with einwire.connect(server.address) as owner:
        owner.put(A, name="wéights/0\n")
    opened = client.open("wéights/0\n")
    queued = opened * 2
    client.put(-A[0], name="wéights/0\n")
    np.testing.assert_array_equal(client.open("wéights/0\n").numpy(), -A[0])
    client.delete("wéights/0\n")
    np.testing.assert_array_equal((opened + queued).numpy(), 3 * A)
    for method in (client.open, client.delete):
        with pytest.raises(einwire.NotFound, match="wéights/0"):
            method("wéights/0\n")


@pytest.mark.parametrize("name", ["", "x" * 257, 7, "\ud800"], ids=range(4))
def test_bad_names(client, name):
    with pytest.raises(einwire.InvalidArgument, match="1 to 256 characters"):
        client.put(A, name=name)


def test_names_from_other_languages(client, stub):
    spec = {"dtype": "DATA_TYPE_INT32", "sizes": [2, 2], "strides": [1, 2]}
    stub.PutTensor(
        resident_pb2.PutTensorRequest(
            name="m", tensor={"spec": spec, "values": {"integers": [1, 2, 3, 4]}}
        )
    )
    client.put(client.open("m") * 10, name="n")
    request = pb.EinsumRequest(subscripts="ij,ij->i", operands=[{"name": "m"}, {"name": "n"}])
    assert np.frombuffer(stub.Einsum(request).result.data, "int32").tolist() == [100, 200]
    fetched = stub.GetTensor(resident_pb2.GetTensorRequest(name="m", as_values=True)).tensor
    assert (fetched.values.integers, fetched.spec.strides) == ([1, 3, 2, 4], [])
    for name in "mn":
        stub.DeleteTensor(resident_pb2.DeleteTensorRequest(name=name))
    with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
        stub.Einsum(request)


def test_a_cut_off_put_leaves_the_old_tensor(client, stub):
    client.put(A, name="kept")
    upload = {"spec": {"dtype": "DATA_TYPE_FLOAT64", "sizes": [100]}, "streamed_bytes": 800}
    operation = {"apply": {"function": "identity", "operands": [upload]}, "store_as": "kept"}
    with pytest.raises(grpc.RpcError, match="truncated"):
        next(
            stub.Exchange(
                iter([pb.ExchangeRequest(batch={"operations": [operation]}, chunk=bytes(799))])
            )
        )
    np.testing.assert_array_equal(client.open("kept").numpy(), A)
    client.delete("kept")


def test_another_clients_tensor(client, other, stub):
    mine, theirs = client.put(A), other.put(-A)
    for mix in (
        lambda: mine + theirs,
        lambda: client.put(theirs),
        lambda: client.explain("ij", theirs),
    ):
        with pytest.raises(einwire.InvalidArgument, match="another client"):
            mix()
    client.sync()
    for session in (b"", os.urandom(16)):
        with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
            stub.Einsum(
                pb.EinsumRequest(
                    subscripts="ij", operands=[{"handle": {"session": session, "id": 1}}]
                )
            )
    theirs.free()


@pytest.mark.parametrize(
    ("apply", "words"),
    [
        ({"function": "__class__"}, "no function"),
        ({"function": "add"}, "2 operands"),
        ({"function": "slice", "parameters": [1, 2, 1]}, "do not fit"),
        ({"function": "slice", "parameters": [1, 2, -1]}, "do not fit"),
        ({"function": "reshape", "parameters": [-1, -2]}, "cannot reshape"),
        ({"function": "transpose", "parameters": [1]}, "no axis 1"),
        ({"function": "astype"}, "needs a dtype"),
    ],
)
def test_the_server_checks_functions_itself(stub, apply, words):
    operand = {"spec": {"dtype": "DATA_TYPE_INT8", "sizes": [2]}, "data": b"12"}
    batch = {"operations": [{"apply": {**apply, "operands": [operand]}}]}
    with pytest.raises(grpc.RpcError, match=words):
        next(stub.Exchange(iter([pb.ExchangeRequest(batch=batch)])))


def test_a_handle_from_before_a_restart(tmp_path_factory):
    address = f"unix:{tmp_path_factory.mktemp('s')}/s"
    with einwire.connect(address, timeout=60) as client:
        with running(f"--listen={address}"):
            old = client.put(A)
            client.sync()
        with running(f"--listen={address}"):
            eventually(lambda: reaches(client))
            np.testing.assert_array_equal(client.put(-A).numpy(), -A)
            with pytest.raises(einwire.NotFound, match="restarted"):
                old.numpy()


def reaches(client):
    try:
        return client.usage() == EMPTY
    except einwire.Unavailable:
        return False


def test_threads_share_tensors(client):
    shared = client.put(np.ones(10))

    def work(n):
        total = shared * 0
        for _ in range(50):
            total = total + shared * n
        return float(total.sum())

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(16))) == [500 * n for n in range(16)]


def script(server, text):
    prelude = f"import einwire, numpy as np\nclient = einwire.connect({server.address!r})\n"
    return subprocess.Popen(
        [sys.executable, "-c", prelude + text], stdout=subprocess.PIPE, text=True
    )


FORKING = """
import multiprocessing
tensor = client.put(np.arange(4)) + 1
def work(n):
    total = int((tensor * n).sum())
    if n == 5:
        tensor.free()
        client.close()
    return total
for _ in range(3):
    with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
        print(sum(pool.map(work, range(6), 1)), int(tensor.sum()))
"""


def test_forked_children_read_tensors_and_never_free_them(server):
    with script(server, FORKING) as process:
        assert process.communicate(timeout=200)[0] == "150 10\n" * 3


FORKING_ASYNCIO = """
import asyncio, os
async def program():
    async with einwire.aio.connect({address!r}) as other:
        print(sum(await asyncio.gather(*(other.einsum(",", n, n) for n in range(8)))), flush=True)
asyncio.run(program())
if os.fork():
    os.wait()
else:
    asyncio.run(asyncio.wait_for(program(), 30))
"""


def test_asyncio_in_a_forked_child(server):
    with script(server, FORKING_ASYNCIO.format(address=server.address)) as process:
        assert process.communicate(timeout=100)[0] == "140\n" * 2


def test_asyncio(server):
    async def program():
        async with einwire.aio.connect(server.address) as client:
            tensor = await client.put(A)
            sums = await asyncio.gather(*(client.einsum("ij,->", tensor, n) for n in range(20)))
            assert [await (total + 1).numpy() for total in sums] == [15 * n + 1 for n in range(20)]
            assert (await client.last_run()).compute == "float64"
            await tensor.free()
            with pytest.raises(einwire.NotFound):
                await tensor.numpy()

            server.freeze()
            try:
                with pytest.raises(TimeoutError):
                    await asyncio.wait_for(client.einsum("ij->", A), 0.2)
            finally:
                server.process.send_signal(signal.SIGCONT)
            assert await client.einsum("ij->", A) == 15

    asyncio.run(program())
    public = {name for name in vars(einwire.Client) if not name.startswith("_")}
    assert all(asyncio.iscoroutinefunction(getattr(einwire.aio.Client, name)) for name in public)


KEEPS = """
import ctypes, time
tensor = client.put(np.ones({size}))
client.sync()
print("ready", flush=True)
{wait}
print(int(tensor.sum()))
"""


@pytest.mark.slow
def test_tensors_go_with_a_lost_client_and_stay_with_a_quiet_one():
    waits = {
        1: "time.sleep(62)",
        10: "ctypes.PyDLL(None).sleep(62)",  # PyDLL holds the GIL.
        100: "time.sleep(999)",
        1000: "time.sleep(999)",
    }
    with running() as server, einwire.connect(server.address) as watcher:
        idle, busy, killed, cut_off = clients = [
            script(server, KEEPS.format(size=size, wait=wait)) for size, wait in waits.items()
        ]
        try:
            assert [each.stdout.readline() for each in clients] == ["ready\n"] * 4
            killed.kill()
            # A stopped process answers no ping, like one behind a cut link.
            cut_off.send_signal(signal.SIGSTOP)
            eventually(lambda: watcher.usage().resident_bytes == 8 * 1011, 30)
            eventually(lambda: watcher.usage().resident_bytes == 8 * 11, 38)
            assert [each.stdout.readline() for each in (idle, busy)] == ["1\n", "10\n"]
        finally:
            for each in clients:
                each.kill()
                each.communicate()


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("subscripts", ["ijk->kij", "ijk->ijk", "ijk->kji", "ijk->ki"])
def test_a_kept_result_has_the_order_asked_for(client, subscripts, order):
    array = np.arange(24.0).reshape(2, 3, 4)
    got = client.einsum(subscripts, client.put(array), order=order).numpy()
    np.testing.assert_array_equal(got, np.einsum(subscripts, array))
    assert got.flags[order]
