"""The unary Apply, and Explain of the same functions, as another language sees them."""

import re

import grpc
import numpy as np
import pytest
from google.protobuf import json_format

from einwire.v1 import resident_pb2
from einwire.v1 import service_pb2 as pb
from einwire.wire.messages import DTYPES_BY_CODE, encode_dtype

X = np.random.default_rng(0).standard_normal((2, 3, 4))
SMALL = np.int8([[100, 100, -7], [100, 3, 5]])


def inline(array):
    array = np.asarray(array)
    spec = {"dtype": encode_dtype(array.dtype), "sizes": array.shape}
    return {"spec": spec, "data": array.tobytes()}


def apply(stub, function, *operands, **fields):
    operands = [x if isinstance(x, dict) else inline(x) for x in operands]
    return stub.Apply(pb.ApplyRequest(function=function, operands=operands, **fields), 60).results


def array_of(tensor):
    assert not tensor.spec.strides
    return np.ndarray(tensor.spec.sizes, DTYPES_BY_CODE[tensor.spec.dtype], tensor.data)


CALLS = [
    ("sum", [X], [], [X.sum()]),
    ("sum", [X], [2, 0], [X.sum((0, 2))]),
    ("sum", [SMALL], [0], [SMALL.sum(0)]),
    ("sum", [SMALL.astype("uint8")], [], [SMALL.astype("uint8").sum()]),
    ("sum", [SMALL > 4], [], [(SMALL > 4).sum()]),
    ("sum", [np.float32(2)], [], [np.float32(2)]),
    ("max", [X], [], [X.max()]),
    ("min", [X], [], [X.min()]),
    ("min", [X], [1], [X.min(1)]),
    ("add", [X, np.int8([1, 2, 3, 4])], [], [X + np.int8([1, 2, 3, 4])]),
    ("divmod", [SMALL, np.int8(7)], [], np.divmod(SMALL, np.int8(7))),
    ("transpose", [X], [2, 0, 1], [X.transpose(2, 0, 1)]),
    ("slice", [SMALL], [1, 1, 1, 0, 2, 2], [SMALL[1:, ::2]]),
    ("take", [X, np.int64([2, 0])], [1], [X[:, [2, 0]]]),
    ("concatenate", [X, X], [1], [np.concatenate([X, X], 1)]),
    ("assign", [SMALL, np.int64([3, 1]), np.int8(9)], [], [np.int8([[100, 9, -7], [9, 3, 5]])]),
    ("sort", [X], [1, 0, 0], [np.sort(X, 1)]),
    ("argmax", [SMALL], [1], [SMALL.argmax(1)]),
    ("searchsorted", [np.arange(3.0), X], [0], [np.searchsorted(np.arange(3.0), X)]),
    ("nonzero", [SMALL], [6], np.nonzero(SMALL)),
    ("slogdet", [X[..., :3]], [], np.linalg.slogdet(X[..., :3])),
    ("fft", [X], [1, 4, 1], [np.fft.fft(X, 4, 1, "ortho")]),
    ("exp", [X[:0]], [], [X[:0]]),
]
each_call = pytest.mark.parametrize(
    ("function", "operands", "parameters", "expected"), CALLS, ids=[call[0] for call in CALLS]
)


@each_call
def test_results(stub, function, operands, parameters, expected):
    results = apply(stub, function, *operands, parameters=parameters)
    for result, due in zip(results, expected, strict=True):
        np.testing.assert_allclose(array_of(result), due, 1e-12, strict=True)


@each_call
def test_explain(stub, function, operands, parameters, expected):
    specs = [{"spec": inline(x)["spec"]} for x in operands]
    asked = {"function": function, "operands": specs, "parameters": parameters}
    plan = stub.Explain(pb.ExplainRequest(operation={"apply": asked}))
    assert plan.peak_bytes >= max(x.nbytes for x in [*operands, *expected])
    written = {x.name for step in plan.steps for x in step.operands if "result" in x.name}
    assert len(written) == len(expected) or not plan.steps


def test_explain_answers_for_more_than_the_server_holds(stub):
    huge = {"spec": {"dtype": "DATA_TYPE_FLOAT32", "sizes": [1 << 20, 1 << 20]}}
    plan = stub.Explain(
        pb.ExplainRequest(operation={"apply": {"function": "exp", "operands": [huge]}})
    )
    assert plan.peak_bytes >= 8 << 40
    assert [step.op for step in plan.steps] == ["exp"]


def test_values_in_and_out(stub):
    matrix = {"spec": inline(SMALL)["spec"], "values": {"integers": SMALL.ravel().tolist()}}
    (total,) = apply(stub, "sum", matrix, dtype="DATA_TYPE_FLOAT32")
    assert total.values.reals == [301]


def test_results_under_names(stub, client, root):
    before = stub.GetUsage(resident_pb2.GetUsageRequest()).resident_bytes
    stored = apply(stub, "divmod", SMALL, np.int8(7), store_as=["matrix", "rest"])
    assert [(x.spec.sizes, x.WhichOneof("buffer")) for x in stored] == [([2, 3], None)] * 2
    example = re.search(r'^{"function".*', (root / "docs/protocol.md").read_text(), re.M)[0]
    (sums,) = stub.Apply(json_format.Parse(example, pb.ApplyRequest())).results
    assert sums.values.integers == (SMALL // 7).sum(1).tolist()
    apply(stub, "assign", {"name": "rest"}, np.int64(0), np.int8(-1))
    (rest,) = apply(stub, "identity", {"name": "rest"})
    np.testing.assert_array_equal(array_of(rest), SMALL % 7)
    client.delete("matrix")
    client.delete("rest")
    assert stub.GetUsage(resident_pb2.GetUsageRequest()).resident_bytes <= before


COLUMN, ROW = np.zeros((600, 1)), np.ones(600)


@pytest.mark.parametrize(
    ("function", "operands", "fields", "code", "words"),
    [
        ("nothing", [X], {}, "UNIMPLEMENTED", "no function 'nothing'.* sum"),
        ("sum", [X, X], {}, "INVALID_ARGUMENT", "1 operand, not 2"),
        ("sum", [], {}, "INVALID_ARGUMENT", "operand"),
        ("sum", [X], {"parameters": [3]}, "INVALID_ARGUMENT", "no axis 3"),
        ("take", [X, np.int64([9])], {"parameters": [0]}, "INVALID_ARGUMENT", "ind"),
        ("inv", [np.ones((2, 2))], {}, "INVALID_ARGUMENT", "Singular"),
        ("exp", [{"name": "absent"}], {}, "NOT_FOUND", "absent"),
        ("divmod", [X, X], {"store_as": ["a"]}, "INVALID_ARGUMENT", "divmod has 2"),
        ("divmod", [X, X], {"store_as": ["a", "a"]}, "INVALID_ARGUMENT", "of its own"),
        ("exp", [X], {"store_as": [""]}, "INVALID_ARGUMENT", "a name is"),
        ("divmod", [COLUMN, ROW], {}, "RESOURCE_EXHAUSTED", "unary limit"),
    ],
)
def test_refusals(stub, function, operands, fields, code, words):
    with pytest.raises(grpc.RpcError) as caught:
        apply(stub, function, *operands, **fields)
    assert caught.value.code().name == code
    assert re.search(words, caught.value.details())


def test_in_a_queued_batch_no_axes_means_none(stub):
    operation = {"apply": {"function": "max", "operands": [inline(X)]}, "store_as": "unreduced"}
    batch = pb.Batch(operations=[operation], queued=True, session=bytes(range(16)))
    assert len(list(stub.Exchange(iter([pb.ExchangeRequest(batch=batch)])))) == 1
    np.testing.assert_array_equal(array_of(*apply(stub, "identity", {"name": "unreduced"})), X)
    stub.DeleteTensor(resident_pb2.DeleteTensorRequest(name="unreduced"))
    stub.EndSession(resident_pb2.EndSessionRequest(session=batch.session))
