"""The plain face, as a client in another language sees it: generated stubs and JSON."""

import json
import re
import shutil
import subprocess

import grpc
import numpy as np
import pytest
from google.protobuf import json_format
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc
from hypothesis import given
from hypothesis import strategies as st

from einwire.v1 import service_pb2 as pb
from einwire.v1.service_pb2_grpc import TensorServiceStub
from servers import running


def tensor(dtype, sizes, data=None, **rest):
    spec = {"dtype": dtype if isinstance(dtype, int) else f"DATA_TYPE_{dtype}", "sizes": sizes}
    spec |= {key: rest.pop(key) for key in ("strides", "modes") if key in rest}
    return {"spec": spec, **({"data": data} if data is not None else {"values": rest})}


def call(stub, subscripts, *operands, **fields):
    request = pb.EinsumRequest(subscripts=subscripts, operands=operands, **fields)
    return stub.Einsum(request, timeout=60).result


def refusal(stub, *arguments, **fields):
    with pytest.raises(grpc.RpcError) as caught:
        call(stub, *arguments, **fields)
    return caught.value.code().name, caught.value.details()


def test_values_and_data_together(stub):
    request = """{"subscripts": "ij,j->i", "operands": [
      {"spec": {"dtype": "DATA_TYPE_FLOAT64", "sizes": [2, 2]}, "values": {"reals": [1, 2, 3, 4]}},
      {"spec": {"dtype": "DATA_TYPE_FLOAT64", "sizes": [2]}, "data": "AAAAAAAA8D8AAAAAAADwPw=="}
    ]}"""
    reply = stub.Einsum(json_format.Parse(request, pb.EinsumRequest()))
    assert json_format.MessageToDict(reply.result) == {
        "spec": {"dtype": "DATA_TYPE_FLOAT64", "sizes": ["2"]},
        "values": {"reals": [3, 7]},
    }


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not installed")
def test_the_readme_grpcurl_call(server, root):
    command = re.search(r"^grpcurl .*?Einsum$", (root / "README.md").read_text(), re.M | re.S)[0]
    command = command.replace("127.0.0.1:50051", server.address)
    reply = json.loads(subprocess.run(command, shell=True, capture_output=True, check=True).stdout)
    assert reply["result"]["values"] == {"reals": [3, 7]}


def test_reflection(server):
    with server.channel() as channel:
        requests = [
            reflection_pb2.ServerReflectionRequest(list_services=""),
            reflection_pb2.ServerReflectionRequest(file_containing_symbol="einwire.v1.Tensor"),
        ]
        stub = reflection_pb2_grpc.ServerReflectionStub(channel)
        listing, file = stub.ServerReflectionInfo(iter(requests))
    assert "einwire.v1.TensorService" in [s.name for s in listing.list_services_response.service]
    assert b"TensorDescriptor" in file.file_descriptor_response.file_descriptor_proto[0]


@pytest.mark.parametrize(
    ("dtype", "field", "given", "expected"),
    [
        ("BOOL", "booleans", [True, False], [True]),
        ("INT8", "integers", [100, 3], [25]),
        ("INT64", "integers", [-(2**31) - 1, 0], [(2**31 + 1) ** 2]),
        ("UINT64", "unsigned_integers", [2**32 - 1, 1], [(2**32 - 1) ** 2 + 1]),
        ("BFLOAT16", "reals", [1.5, 2], [6.25]),
        ("COMPLEX64", "reals", [1, 2, 0, 1], [-4, 4]),
    ],
)
def test_values_of_each_kind(stub, dtype, field, given, expected):
    operand = tensor(dtype, [2], **{field: given})
    assert getattr(call(stub, "i,i->", operand, operand).values, field) == expected


def test_modes_in_place_of_subscripts(stub):
    a = tensor("INT32", [2, 3], modes=[7, 2_000_000], integers=range(6))
    b = tensor("INT32", [3], modes=[2_000_000], integers=[1, 10, 100])
    assert call(stub, "", a, b, output_modes=[7]).values.integers == [210, 543]
    assert call(stub, "", a, b).values.integers == [753]


@given(st.lists(st.integers(0, 9), min_size=4, max_size=4), st.booleans())
def test_any_strides_with_gaps_and_overlaps(stub, strides, any_layout):
    memory = np.arange(400, dtype="<f4") % 11
    a = np.lib.stride_tricks.as_strided(memory, (9, 12), [4 * s for s in strides[:2]])
    b = np.lib.stride_tricks.as_strided(memory, (12, 7), [4 * s for s in strides[2:]])
    result = call(
        stub,
        "ij,jk->ki",
        tensor("FLOAT32", a.shape, memory.tobytes(), strides=strides[:2]),
        tensor("FLOAT32", b.shape, memory.tobytes() + b"x", strides=strides[2:]),
        allow_any_layout=any_layout,
    )
    assert any_layout or not result.spec.strides
    byte_strides = [4 * stride for stride in result.spec.strides] or None
    got = np.ndarray(result.spec.sizes, "<f4", result.data, strides=byte_strides)
    np.testing.assert_array_equal(got, (a[:, :, None] * b).sum(1).T)


def test_padding_to_four_bytes_is_accepted_and_not_read(stub):
    assert call(stub, "i->", tensor("INT8", [3], b"\1\2\3\x7f")).data == b"\6"


GOOD = tensor("FLOAT32", [2], bytes(8))


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        (tensor("FLOAT32", [2], bytes(7)), "past its data.*8 bytes.*7"),
        (tensor("FLOAT32", [2], bytes(16)), "too much data.*dtype"),
        (tensor("FLOAT32", [2], bytes(8), strides=[2]), "past its data.*12 bytes"),
        (tensor("FLOAT32", [2**40], bytes(8)), "past its data"),
        (tensor("FLOAT32", [2], bytes(8), strides=[2**62]), "overflows 64 bits"),
        (tensor("FLOAT32", [2**32, 2**32], b""), "overflows 64 bits"),
        (tensor("FLOAT32", [2**32, 2**32], bytes(4), strides=[0, 0]), "overflows 64 bits"),
        (tensor("FLOAT32", [0, 2**62, 2**62], b""), "overflows 64 bits"),
        (tensor("FLOAT32", [-2], b""), "negative"),
        (tensor("FLOAT32", [2], bytes(8), strides=[-1]), "negative"),
        (tensor("FLOAT32", [2], bytes(8), strides=[1, 1]), "2 entries for 1 axis"),
        (tensor("FLOAT32", [1] * 65, bytes(4)), "65.*64"),
        (tensor(0, [2], bytes(8)), "dtype is not set"),
        (tensor(999, [2], bytes(8)), "unknown dtype 999.*FLOAT32"),
        (tensor("FLOAT32", [3], bytes(12)), "size 2.*size 3"),
        (tensor("FLOAT32", [2], reals=[1]), "2 values.*1"),
        (tensor("FLOAT32", [2], integers=[1, 2]), "'reals', not in 'integers'"),
        (tensor("COMPLEX64", [2], reals=[1, 2]), "4 values.*imaginary"),
        (tensor("INT8", [2], integers=[1, 128]), "128 is outside"),
        ({"spec": GOOD["spec"], "streamed_bytes": 8}, "Exchange"),
        ({}, "dtype is not set"),
    ],
)
def test_a_bad_operand_is_named(stub, bad, words):
    code, details = refusal(stub, "i,i->", GOOD, bad)
    assert code == "INVALID_ARGUMENT"
    assert "operand 1" in details
    assert re.search(words, details)
    assert call(stub, "i,i->", GOOD, GOOD).data == bytes(4)


@pytest.mark.parametrize(
    ("subscripts", "operands", "fields", "words"),
    [
        ("i", [], {}, "at least one operand"),
        ("", [GOOD], {}, "no modes"),
        ("i", [GOOD], {"output_modes": [1]}, "not both"),
        ("i", [GOOD], {"dtype": 99}, "unknown dtype 99"),
        ("i", [GOOD], {"path_search": 99}, "path_search 99"),
        ("i", [GOOD], {"path": [{"operands": [1]}]}, "operand 1"),
        ("i", [GOOD], {"memory_limit_bytes": -1}, "negative"),
        ("i", [GOOD] * 4097, {}, "4097.*4096"),
        (" " * 200_000, [GOOD], {}, "200000.*131072"),
        ("é" * 100_000, [GOOD], {}, "100000 labels"),
        ("i\n\0", [GOOD], {}, r"'\\n' is not allowed"),
    ],
    ids=range(11),
)
def test_bad_requests(stub, subscripts, operands, fields, words):
    code, details = refusal(stub, subscripts, *operands, **fields)
    assert code == "INVALID_ARGUMENT"
    assert re.search(words, details)


def test_bytes_that_are_no_request(server):
    with server.channel() as channel, pytest.raises(grpc.RpcError) as caught:
        channel.unary_unary("/einwire.v1.TensorService/Einsum")(b"\xff\xff")
    assert caught.value.code().name == "INVALID_ARGUMENT"


def test_endless_work_on_a_small_buffer_is_refused(stub):
    overlapping = tensor("INT8", [2**15, 2**15, 2**15, 2**16], bytes(2**18), strides=[1] * 4)
    code, details = refusal(stub, "abcd->", overlapping)
    assert (code, "past the limit" in details) == ("INVALID_ARGUMENT", True)


def test_the_unary_limit_names_the_stream(stub):
    vector = tensor("FLOAT64", [1000], bytes(8000))
    for arguments in [
        ("i,j->ij", vector, vector),
        ("i->", tensor("INT8", [5 << 20], bytes(5 << 20))),
    ]:
        code, details = refusal(stub, *arguments)
        assert (code, "Exchange" in details) == ("RESOURCE_EXHAUSTED", True)
    with running("--unary-limit=8MiB") as roomy, roomy.channel() as channel:
        assert len(call(TensorServiceStub(channel), "i,j->ij", vector, vector).data) == 8_000_000
