"""The SDK's arguments, errors and connections."""

import pickle
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import opt_einsum
import psutil
import pytest

import einwire
from einwire._reports import progress as _progress
from einwire._transport import streams as _streams
from servers import eventually, running

A = np.arange(24.0).reshape(2, 3, 4)
CHAIN = ("ij,jk,kl->il", A[0], A[1].T, A[0])


@pytest.mark.parametrize(
    "optimize",
    [
        None,
        np.True_,
        "dp",
        ("greedy", 100),
        ["optimal", 1e9],
        np.einsum_path(*CHAIN)[0],
        opt_einsum.contract_path(*CHAIN)[0],
        [[2, 0], [1, 0]],
    ],
)
def test_every_form_of_optimize(client, optimize):
    np.testing.assert_array_equal(client.einsum(*CHAIN, optimize=optimize), np.einsum(*CHAIN))


def test_order_a_follows_the_operands(client):
    assert client.einsum("ijk->ijk", np.asfortranarray(A), order="a").flags.f_contiguous
    assert client.einsum("ijk->kji", A, order="A").flags.c_contiguous


@pytest.mark.parametrize(
    "out",
    [
        np.empty((4, 2, 3)),
        np.empty((3, 4, 2)).transpose(1, 2, 0),
        np.empty((4, 2, 3))[::-1],
        np.empty((4, 2, 3), ">f8"),
        np.empty((4, 2, 3), complex),
        np.empty((4, 2, 3)).view(np.recarray),
    ],
)
def test_out_in_any_layout(client, out):
    assert client.einsum("ijk,->kij", A, 2, out=out) is out
    np.testing.assert_array_equal(out, 2 * A.transpose(2, 0, 1))


def test_out_takes_part_in_promotion_and_broadcasts(client):
    small = np.full((1, 4), 100, "int8")
    assert client.einsum("ij,ij->i", small, small, out=np.empty(2, "int32")).tolist() == [40000] * 2


def test_operands_that_are_not_arrays(client):
    class OnlyDLPack:
        __dlpack__, __dlpack_device__ = A.__dlpack__, A.__dlpack_device__

    assert client.einsum(b"ijk,k,j->", OnlyDLPack(), range(4), memoryview(b"\1\1\1")) == 444


@pytest.mark.parametrize("unsendable", [object, np.longdouble])
def test_dtype_converts_operands_that_cannot_be_sent(client, unsendable):
    assert client.einsum("ijk->", A.astype(unsendable), dtype="int16", casting="unsafe") == 276


def test_scattered_operands_are_packed_in_pieces(client):
    wide = np.arange(3_600_000).reshape(2, 3, -1)[:, ::-1, ::2]
    np.testing.assert_array_equal(client.einsum("ijk->ijk", wide), wide)


@pytest.mark.parametrize(
    ("arguments", "keywords", "words"),
    [
        ((), {}, "equation"),
        ((A,), {}, "equation"),
        (("i", [[1], [1, 2]]), {}, "operand 0 cannot be read"),
        (("i,i", [1], [2**70]), {}, "operand 1.*object"),
        ((A, "ijk"), {}, "operand 0.*integers"),
        (("ij→i", A[0]), {}, "'ij→i' have 4 labels"),
        (("ii", A[0]), {}, "operand 0 repeats label 'i'.*3 and 4"),
        (("i" + ",i" * 4096, *[[1]] * 4097), {}, "4097.*4096"),
        (("ijk", A), {"dtype": "float33"}, "float33"),
        (("ijk", A), {"order": "Z"}, "order.*'Z'"),
        (("ijk", A), {"casting": "gentle"}, "same_kind.*'gentle'"),
        (("ijk", A), {"optimize": "fastest"}, "optimize.*'fastest'"),
        (("ijk", A), {"optimize": [(0, 0)]}, "distinct"),
        (("ijk", A), {"out": [0]}, "out must be a NumPy array"),
        (("ijk", A), {"out": np.empty(24)}, r"\(24,\).*\(2, 3, 4\)"),
        (("ijk", A), {"timeout": -1}, "timeout"),
        (("ijk", A), {"memory_limit": "some"}, "'some'"),
    ],
    ids=range(17),
)
def test_bad_arguments(client, arguments, keywords, words):
    with pytest.raises(einwire.InvalidArgument, match=words) as caught:
        client.einsum(*arguments, **keywords)
    assert isinstance(caught.value, ValueError)
    assert pickle.loads(pickle.dumps(caught.value)).code is grpc.StatusCode.INVALID_ARGUMENT


def test_a_forbidden_cast_is_a_type_error_as_in_numpy(client):
    with pytest.raises(TypeError, match="casting='same_kind' allows it"):
        client.einsum("ijk", A, dtype="bfloat16")


def test_capabilities(client, device):
    found = client.capabilities()
    assert found.version == einwire.__version__
    assert [each.kind for each in found.devices] == [device.split(":")[0]]
    assert {"bool", "bfloat16", "complex128"} <= set(found.dtypes)
    limits = found.limits
    assert (limits.rank, limits.operand_count, limits.equation_length) == (64, 4096, 131072)
    assert 0 < limits.memory_bytes < psutil.virtual_memory().total


def test_many_threads_share_a_client(client):
    def square(n):
        a = np.full((n, n), float(n))
        return (client.einsum("ij,jk->ik", a, a) == n**3).all()

    with ThreadPoolExecutor(12) as pool:
        assert all(pool.map(square, range(1, 400, 3)))


def test_the_address_comes_from_the_environment_and_skips_proxies(server, monkeypatch):
    monkeypatch.setenv("EINWIRE_ADDRESS", server.address)
    monkeypatch.setenv("grpc_proxy", "http://127.0.0.1:1")
    with einwire.connect() as client:
        assert client.einsum("ijk->", A) == 276
    with pytest.raises(einwire.Unavailable, match="closed"):
        client.einsum("ijk->", A)


def test_nobody_listening():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        with einwire.connect(address) as client, pytest.raises(einwire.Unavailable, match=address):
            client.einsum("ijk->", A)


def test_a_timeout_holds_against_a_frozen_server():
    with running() as server, einwire.connect(server.address) as client:
        assert client.einsum("ijk->", A) == 276
        server.freeze()
        for operand in (A, np.ones((40, 400, 400))):
            with pytest.raises(einwire.DeadlineExceeded, match=r"0\.2 s"):
                client.einsum("ijk->", operand, timeout=0.2)
        server.process.send_signal(signal.SIGCONT)
        assert client.einsum("ijk->", 2 * A) == 552


def test_idle_streams_close_and_the_client_goes_on(server, monkeypatch):
    monkeypatch.setattr(_streams, "_IDLE_S", 0.002)
    with einwire.connect(server.address) as client:
        for n in range(100):
            assert client.einsum(",", n, 2) == 2 * n
        eventually(lambda: not client._executor.connection._link().streams._idle)
        assert client.einsum("ijk->", A) == 276


def test_progress(client, capsys, monkeypatch):
    ones = np.ones(1 << 19)
    monkeypatch.setattr(_progress, "_DELAY_S", 0)
    monkeypatch.setattr(_progress, "_REDRAW_S", 0)
    client.einsum("i->i", ones)
    assert capsys.readouterr().err == ""
    np.testing.assert_array_equal(client.einsum("i->i", ones, progress=True), ones)
    shown = capsys.readouterr().err
    assert "sending   100%" in shown
    assert "receiving 100%" in shown
    assert shown.endswith(" \r")
