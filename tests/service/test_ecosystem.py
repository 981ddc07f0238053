"""Other libraries' code, unchanged, on RemoteTensors."""

import copy
import ctypes

import autoray
import cotengra
import ml_dtypes
import numpy as np
import opt_einsum
import pytest

import einwire


@pytest.fixture
def fresh(server):
    with einwire.connect(server.address, timeout=120) as client:
        yield client


def network(output_rank=0):
    found = cotengra.utils.rand_equation(12, 3, n_out=output_rank, d_min=2, d_max=2, seed=3)
    random = np.random.default_rng(0)
    return found, [random.standard_normal(shape) for shape in found.shapes]


def only_inputs_and_answer_travel(client, function, arrays):
    result = function([client.put(array) for array in arrays])
    assert isinstance(result, einwire.RemoteTensor)
    got = result.numpy()
    np.testing.assert_allclose(got, function(arrays))
    stats = client.stats()
    assert (stats.bytes_sent, stats.bytes_received) == (sum(a.nbytes for a in arrays), got.nbytes)
    return stats


@pytest.mark.parametrize("optimize", ["auto", False])
def test_opt_einsum(fresh, optimize):
    arrays = list(np.random.default_rng(0).standard_normal((4, 5, 5, 5)))
    equation = "bij,bjk,kll,mni->bnm"
    only_inputs_and_answer_travel(
        fresh, lambda xs: opt_einsum.contract(equation, *xs, optimize=optimize), arrays
    )


@pytest.mark.parametrize("position", range(3))
def test_opt_einsum_with_host_operands_among_them(client, position):
    arrays = list(np.random.default_rng(0).standard_normal((3, 5, 5)))
    mixed = [client.put(a) if i == position else a for i, a in enumerate(arrays)]
    result = opt_einsum.contract("ij,jk,kl,->li", *mixed, 0.5)
    np.testing.assert_allclose(result.numpy(), np.einsum("ij,jk,kl,->li", *arrays, 0.5))


@pytest.mark.parametrize("options", [{}, {"implementation": "cotengra"}, {"prefer_einsum": True}])
@pytest.mark.parametrize("output_rank", [0, 2])
def test_a_sliced_cotengra_tree(fresh, output_rank, options):
    (inputs, output, _, sizes), arrays = network(output_rank)
    tree = cotengra.array_contract_tree(
        inputs, output, sizes, optimize="greedy", canonicalize=False
    )
    for label in [*output[:1], *(label for label in sizes if label not in output)][:6]:
        tree = tree.remove_ind(label)
    assert tree.nslices == 64
    stats = only_inputs_and_answer_travel(fresh, lambda xs: tree.contract(xs, **options), arrays)
    assert stats.round_trips <= 32


def test_cotengra_stripping_exponents(client):
    (inputs, output, _, sizes), arrays = network()
    tree = cotengra.array_contract_tree(inputs, output, sizes, optimize="greedy").slice(
        target_slices=4
    )
    mantissa, exponent = tree.contract([client.put(a) for a in arrays], strip_exponent=True)
    assert float(mantissa) * 10 ** float(exponent) == pytest.approx(tree.contract(arrays))


def test_a_quimb_network(fresh):
    qtn = pytest.importorskip("quimb.tensor")
    state = qtn.MPS_rand_state(8, 4, dtype="complex128", normalize=False, seed=0)

    def overlap(arrays):
        ket = state.copy()
        for tensor, array in zip(ket, arrays, strict=True):
            tensor.modify(data=array)
        return (ket.H & ket).contract(all) + ket.isel({"k0": 1}).norm() + ket[3].norm()

    only_inputs_and_answer_travel(fresh, overlap, list(state.arrays))


def test_what_libraries_probe(client):
    tensor = client.put(np.float32([[1, 2, 3]]))
    assert autoray.infer_backend(tensor) == "einwire"
    assert autoray.astype(tensor, "float64").dtype == np.float64
    np.testing.assert_array_equal(autoray.to_numpy(tensor), [[1, 2, 3]])
    assert (tensor.device, hasattr(tensor, "flags")) == (client, False)
    assert not hasattr(einwire.linalg, "expm")
    assert (np.shape(tensor), np.ndim(tensor), np.size(tensor), len(tensor)) == ((1, 3), 2, 3, 1)
    assert ((tensor * 0.25).dtype, einwire.einsum(",ij", 0.25, tensor).dtype) == (
        "float32",
        "float64",
    )
    assert [float(x) for x in copy.deepcopy(tensor)[0]] == [1, 2, 3]
    assert (f"{tensor.sum():.1f}", 2 in tensor, np.shape(a=tensor)) == ("6.0", True, (1, 3))
    assert (tensor == None) is False  # noqa: E711


def test_top_level_functions_compute_host_arrays_here():
    a = np.arange(6.0).reshape(2, 3)
    np.testing.assert_array_equal(
        einwire.tensordot(a, einwire.transpose(a), 1), a @ a.T, strict=True
    )
    assert einwire.einsum("ij->", einwire.abs(-a)) == einwire.einsum("μν->", a) == 15


def test_dlpack_in_bfloat16(client):
    values = np.float32([[1.5, -2, 3], [4, 5, 6]]).astype(ml_dtypes.bfloat16)

    class Bfloat16Tensor:
        """Exports as torch does: with DLPack's code for bfloat16, which NumPy refuses."""

        def __dlpack_device__(self):
            return 1, 0

        def __dlpack__(self, stream=None):
            capsule = values.T.view("uint16").__dlpack__()
            get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
            address = get(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
            ctypes.c_uint8.from_address(address + 20).value = 4
            return capsule

    np.testing.assert_array_equal(client.put(Bfloat16Tensor()).numpy(), values.T, strict=True)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8_e4m3fn", "complex64"])
def test_torch_tensors(client, dtype):
    torch = pytest.importorskip("torch")
    tensor = torch.arange(6.0).reshape(2, 3).to(getattr(torch, dtype)).T[1:]
    expected = np.arange(6.0).reshape(2, 3).astype(dtype).T[1:]
    np.testing.assert_array_equal(client.put(tensor).numpy(), expected, strict=True)
    with pytest.raises(einwire.InvalidArgument, match="detach"):
        client.put(torch.ones(2, requires_grad=True))
