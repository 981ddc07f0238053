"""The Exchange stream, driven with generated stubs as its documentation describes."""

import grpc
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from einwire.v1 import service_pb2 as pb

A = np.arange(12, dtype="<f8").reshape(3, 4)


def einsum(subscripts, *arrays):
    spec = {"dtype": "DATA_TYPE_FLOAT64"}
    operands = [{"spec": {**spec, "sizes": a.shape}, "streamed_bytes": a.nbytes} for a in arrays]
    return {"einsum": {"subscripts": subscripts, "operands": operands}}


def start(*operations, chunk=b"", **fields):
    return pb.ExchangeRequest(batch={"operations": operations, **fields}, chunk=chunk)


def more(chunk):
    return pb.ExchangeRequest(chunk=chunk)


def results(replies):
    found = []
    for reply in replies:
        if reply.HasField("result"):
            found.append((reply.result.tensor, bytearray()))
        found[-1][1].extend(reply.chunk)
    assert all(tensor.streamed_bytes == len(data) for tensor, data in found)
    return [np.frombuffer(data).reshape(tensor.spec.sizes).tolist() for tensor, data in found]


@given(st.lists(st.integers(0, 3 * A.nbytes), max_size=6))
def test_chunks_may_be_cut_anywhere(stub, cuts):
    data = A.tobytes() * 3
    edges = [0, *sorted(cuts), len(data)]
    first, *rest = (data[i:j] for i, j in zip(edges, edges[1:], strict=False))  # noqa: RUF007
    batch = start(einsum("ij,kj->ik", A, A), einsum("ij->j", A), chunk=first)
    requests = [batch, *map(more, rest), start(einsum("ij->", A), chunk=A.tobytes())]
    assert results(stub.Exchange(iter(requests))) == [(A @ A.T).tolist(), A.sum(0).tolist(), 66]


def test_inline_operands_and_large_results(stub):
    vector = {
        "spec": {"dtype": "DATA_TYPE_FLOAT64", "sizes": [900]},
        "values": {"reals": range(900)},
    }
    batch = start({"einsum": {"subscripts": "i,j", "operands": [vector, vector]}})
    assert results(stub.Exchange(iter([batch]))) == [np.outer(range(900), range(900)).tolist()]


def test_fields_in_another_order_and_from_a_later_version(server):
    unknown_field = b"\xf8\x07\x01"
    parts = [more(A.tobytes()), start(einsum("ij->", A))]
    message = unknown_field + b"".join(part.SerializeToString() for part in parts)
    with server.channel() as channel:
        exchange = channel.stream_stream("/einwire.v1.TensorService/Exchange")
        assert results(map(pb.ExchangeResponse.FromString, exchange(iter([message])))) == [66]


PAIR = einsum("ij,ij->", A, A)


@pytest.mark.parametrize(
    ("requests", "code", "words"),
    [
        (
            [start(PAIR, chunk=bytes(100))],
            "INVALID_ARGUMENT",
            "operand 1 is truncated.* 4 of the 96",
        ),
        (
            [start(PAIR), start(PAIR, chunk=bytes(192))],
            "INVALID_ARGUMENT",
            "operand 0 is truncated",
        ),
        ([start(PAIR, chunk=bytes(200))], "INVALID_ARGUMENT", "8 bytes more"),
        ([more(bytes(8))], "INVALID_ARGUMENT", "8 bytes more"),
        ([start(PAIR, timeout_seconds=float("nan"))], "INVALID_ARGUMENT", "timeout_seconds"),
        ([start(PAIR, chunk=bytes(192), timeout_seconds=1e-9)], "DEADLINE_EXCEEDED", "longer"),
        ([start({})], "UNIMPLEMENTED", "operation"),
        ([start(einsum("i->", np.broadcast_to(0.0, 2**50)))], "RESOURCE_EXHAUSTED", "8 PiB"),
    ],
)
def test_a_bad_stream_gets_no_result(stub, client, requests, code, words):
    with pytest.raises(grpc.RpcError, match=words) as caught:
        next(stub.Exchange(iter(requests)))
    assert caught.value.code().name == code
    assert client.einsum("ij->", A) == 66


@given(st.data())
def test_damaged_messages_get_typed_errors(server, data):
    message = bytearray(start(PAIR, chunk=bytes(192)).SerializeToString())
    for _ in range(data.draw(st.integers(1, 3))):
        message[data.draw(st.integers(0, 50))] = data.draw(st.integers(0, 255))
    with server.channel() as channel:
        call = channel.stream_stream("/einwire.v1.TensorService/Exchange")(iter([bytes(message)]))
        try:
            list(call)
        except grpc.RpcError:
            assert call.code().name not in ("INTERNAL", "UNKNOWN", "UNAVAILABLE")
