"""What users pass: kinds of array, addresses, sizes and names of files."""

import collections
import operator
import subprocess

import numpy as np
import pytest
import scipy.sparse
import trustme

import einwire
from servers import EINWIRE, running

A = np.arange(4.0).reshape(2, 2)
MASKED = np.ma.masked_equal(A, 2)
USES = {
    "put": lambda client, t, x: client.put(x),
    "einsum": lambda client, t, x: client.einsum("...->...", x),
    "explain": lambda client, t, x: client.explain("...->...", x),
    "contract": lambda client, t, x: client.contract(t, "ij", t, "jk", "ik", c=x),
    "multiply_add": lambda client, t, x: client.multiply_add(t, t, x),
    "matmul": lambda client, t, x: t @ x,
    "add": lambda client, t, x: t + x,
    "where": lambda client, t, x: np.where(t > 0, t, x),
    "concatenate": lambda client, t, x: np.concatenate([t, x]),
    "take": lambda client, t, x: t.take(x),
}


class Variable:
    """Reads as a masked array, as a variable of a netCDF file does."""

    def __array__(self, dtype=None, copy=None):
        return MASKED


class Metres(np.ndarray):
    def __array_finalize__(self, _):
        self.unit = "m"


class Quantity:
    units = "m"

    def __array__(self, dtype=None, copy=None):
        return A


class Modular(np.ndarray):
    def __array_ufunc__(self, ufunc, method, *inputs):
        return ufunc(*map(np.asarray, inputs)) % 3


class Labelled(np.ndarray):
    label = "heights"


@pytest.mark.parametrize("use", USES.values(), ids=USES)
@pytest.mark.parametrize(
    ("value", "words"),
    [
        (MASKED, r"filled\(\)"),
        (np.ma.masked, r"filled\(\)"),
        ([A[0], MASKED[1]], r"filled\(\)"),
        (([1, 2], collections.deque([3, np.ma.masked])), r"filled\(\)"),
        (Variable(), r"filled\(\)"),
        (A.view(Metres), "units"),
        ([A[0], A[1].view(Metres)], "units"),
        (Quantity(), "units"),
        (A.view(Modular), "Modular, whose own arithmetic"),
        (scipy.sparse.csr_array(A), r"toarray\(\)"),
    ],
)
def test_an_array_that_would_lose_its_meaning_is_refused(client, use, value, words):
    with pytest.raises(einwire.InvalidArgument, match=words):
        use(client, client.put(A), value)


def test_a_mask_is_refused_on_the_left_in_out_and_in_a_factor(client):
    with pytest.raises(einwire.InvalidArgument, match=r"filled\(\)"):
        operator.matmul(MASKED, client.put(A))
    with pytest.raises(einwire.InvalidArgument, match="out has a mask"):
        client.einsum("ij->ji", A, out=MASKED.copy())
    with pytest.raises(einwire.InvalidArgument, match="out has a mask"):
        client.contract(A, "ij", A, "jk", "ik", out=MASKED.copy())
    with pytest.raises(einwire.InvalidArgument, match="alpha must be a number, not masked"):
        client.contract(A, "ij", A, "jk", "ik", alpha=np.ma.masked)


def test_other_subclasses_are_read_and_written_as_plain_arrays(client, tmp_path):
    mapped = np.memmap(tmp_path / "mapped", A.dtype, "w+", shape=A.shape)
    mapped[:] = A
    for value in (mapped, A.view(np.matrix), A.view(Labelled), list(mapped), MASKED.filled(2)):
        np.testing.assert_array_equal(client.einsum("ij,jk", value, value), A @ A, strict=True)
    assert client.einsum("ij->ji", A, out=mapped) is mapped
    np.testing.assert_array_equal(mapped, A.T)


def test_missing_values_are_refused_and_full_columns_are_read(client):
    pandas = pytest.importorskip("pandas")
    gappy, full = (pandas.Series(values, dtype="Int64") for values in ([1, None], [1, 2]))
    for value in (gappy, gappy.array, pandas.Index(gappy), gappy.to_frame(), [full, gappy]):
        with pytest.raises(einwire.InvalidArgument, match="missing values"):
            client.put(value)
    assert client.einsum("i->", full) == 3
    assert np.isnan(client.einsum("ij->", pandas.DataFrame({"units": [1, np.nan]})))


def test_nulls_of_arrow_are_refused(client):
    arrow = pytest.importorskip("pyarrow")
    for value in (arrow.array([1, None]), arrow.chunked_array([[1], [None]], "int64")):
        with pytest.raises(einwire.InvalidArgument, match="missing values"):
            client.put(value)
    assert client.einsum("i->", arrow.array([1, 2])) == 3


@pytest.mark.parametrize(
    "form", ["grpc://{}", "GRPC://{}/", " tcp://{} ", "grpc+tcp://{}", "{}/", "dns:///{}"]
)
def test_an_address_may_have_a_scheme(server, form):
    with einwire.connect(form.format(server.address), timeout=60) as client:
        assert client.einsum("ij->", A) == 6


@pytest.mark.parametrize(
    "form", ["HTTP://{}", "ftp://{}", "grpc://{}/path", "grpc://", "tcp://grpcs://{}"]
)
def test_other_addresses_are_refused(server, form):
    with pytest.raises(einwire.InvalidArgument, match="HOST:PORT"):
        einwire.connect(form.format(server.address))


def test_a_secure_scheme_means_tls(server, tmp_path, monkeypatch):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    issued = authority.issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    issued.private_key_pem.write_to_path(tmp_path / "key.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    flags = "--listen=grpc://127.0.0.1:0/", "--tls-cert=cert.pem", "--tls-key=key.pem"
    with (
        running(*flags, cwd=tmp_path) as secure,
        einwire.connect(f"grpcs://{secure.address}", timeout=60) as client,
    ):
        assert client.einsum("ij->", A) == 6
    with einwire.connect(f"grpcs://{server.address}") as client, pytest.raises(einwire.Unavailable):
        client.einsum("ij->", A)
    with pytest.raises(einwire.InvalidArgument, match="tls is False"):
        einwire.connect(f"grpcs://{server.address}", tls=False)


@pytest.mark.parametrize("size", ["1.5", 1.5, "4096.5 B", ".5"])
def test_a_fraction_of_a_byte_is_refused(client, size):
    with pytest.raises(einwire.InvalidArgument, match="fraction of a byte.*unit"):
        client.einsum("ij->", A, memory_limit=size)


@pytest.mark.parametrize(("name", "warnings"), [("out.csv", 1), ("out.npz", 1), ("OUT.NPY", 0)])
def test_an_output_named_for_another_format_gets_a_warning(server, tmp_path, name, warnings):
    np.save(tmp_path / "a.npy", A)
    command = [*EINWIRE, "einsum", "ij->ji", "a.npy", "-o", name, "--server", server.address]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stderr.count(f"warning: {name} holds .npy bytes") == warnings
    np.testing.assert_array_equal(np.load(tmp_path / name), A.T)
