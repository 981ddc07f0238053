"""Tokens, TLS, and what logs and replies give away."""

import json
import os
import subprocess

import grpc
import numpy as np
import pytest
import trustme
from cryptography.hazmat.primitives import serialization
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

import einwire
from einwire.v1 import service_pb2 as pb
from einwire.v1.service_pb2_grpc import TensorServiceStub
from einwire.wire import credentials
from einwire_server.rpc import failures
from observing import SERVICE, SERVING, health, observed, probe, watch_health
from servers import EINWIRE, eventually

# Most of these start a server of their own.
pytestmark = pytest.mark.slow

TOKEN = "c0rrect-h0rse/battery+staple="
METHODS = list(pb.DESCRIPTOR.services_by_name["TensorService"].methods_by_name)


def bearer(token=TOKEN):
    return [("authorization", f"Bearer {token}")]


def run(*arguments, folder=None, env=None):
    env = {**os.environ, **(env or {})}
    command = [*EINWIRE, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, cwd=folder, env=env)


def complaint(*arguments, **options):
    done = run(*arguments, **options)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1 and not done.stdout and line.startswith("einwire: ")
    return line


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("credentials")
    ours, theirs = trustme.CA(), trustme.CA()
    ours.cert_pem.write_to_path(folder / "ca.pem")
    theirs.cert_pem.write_to_path(folder / "other-ca.pem")
    for name, authority in (("server", ours), ("client", ours), ("stranger", theirs)):
        issued = authority.issue_cert("127.0.0.1")
        issued.cert_chain_pems[0].write_to_path(folder / f"{name}.pem")
        issued.private_key_pem.write_to_path(folder / f"{name}.key")
    key = serialization.load_pem_private_key((folder / "server.key").read_bytes(), None)
    locked = key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(b"passphrase"),
    )
    (folder / "locked.key").write_bytes(locked)
    (folder / "token").write_text(f"{TOKEN}\r\n", "utf-16")
    (folder / "empty").write_text("\n")
    (folder / "binary").write_bytes(bytes(range(256)))
    for name in ("ca.pem", "client.pem", "client.key"):
        text = (folder / name).read_text()
        (folder / f"windows-{name}").write_text(text, "utf-16", newline="\r\n")
    return folder


@pytest.fixture(scope="module")
def guarded(files):
    with observed(f"--token-file={files}/token", "--log-level=debug") as server:
        yield server


def identity(files):
    return f"--tls-cert={files}/server.pem", f"--tls-key={files}/server.key"


@pytest.fixture(scope="module")
def encrypted(files):
    flags = (f"--token-file={files}/token", "--health-listen=127.0.0.1:0")
    with observed(*identity(files), *flags) as server:
        yield server


@pytest.fixture(scope="module")
def mutual(files):
    with observed(*identity(files), f"--tls-client-ca={files}/ca.pem") as server:
        yield server


def works(server, **options):
    array = np.arange(300_000.0)
    with einwire.connect(server.address, timeout=60, **options) as client:
        assert client.einsum("i->", array) == array.sum()
        np.testing.assert_array_equal((client.put(array) + 1).numpy(), array + 1)
        assert client.usage().resident_tensors >= 0
    return True


def code_of(channel, method, metadata):
    call = channel.stream_stream(f"/{SERVICE}/{method}")(iter([b""]), 60, metadata)
    try:
        list(call)
    except grpc.RpcError:
        assert TOKEN not in call.details() and "Traceback" not in call.details()
    return call.code().name


@pytest.mark.parametrize("method", METHODS)
def test_every_call_needs_the_token(guarded, method):
    wrong = [
        [],
        *map(bearer, ["", "wrong", TOKEN[:-1], TOKEN + "x", TOKEN.upper()]),
        [("authorization", TOKEN)],
        [("authorization", f"Basic {TOKEN}")],
        [("token", f"Bearer {TOKEN}")],
    ]
    with guarded.channel() as channel:
        assert {code_of(channel, method, shown) for shown in wrong} == {"UNAUTHENTICATED"}
        for shown in (bearer(), [("authorization", f"bearer  {TOKEN}")]):
            assert code_of(channel, method, shown) not in ("UNAUTHENTICATED", "INTERNAL")


def test_reflection_needs_the_token_and_health_does_not(guarded):
    request = reflection_pb2.ServerReflectionRequest(list_services="")
    with guarded.channel() as channel:
        ask = reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo
        with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
            next(ask(iter([request]), timeout=60))
        assert SERVICE in str(next(ask(iter([request]), timeout=60, metadata=bearer())))
        assert health(channel) == next(watch_health(channel)) == SERVING


@pytest.mark.parametrize("shared_memory", [True, False])
@pytest.mark.parametrize("token", [None, "wrong"])
def test_the_sdk_with_and_without_the_token(guarded, token, shared_memory):
    assert works(guarded, token=f"{TOKEN}\n", shared_memory=shared_memory)
    with einwire.connect(
        guarded.address, token=token, timeout=60, shared_memory=shared_memory
    ) as client:
        for call in (
            client.capabilities,
            lambda: client.einsum("i->", [1, 2]),
            lambda: client.einsum("i->", np.ones(1 << 21)),
            lambda: client.put([1, 2]).numpy(),
        ):
            with pytest.raises(einwire.Unauthenticated, match="token"):
                call()
    assert guarded.metric("calls_total", method="unknown", code="UNAUTHENTICATED") >= 4


@pytest.mark.parametrize("ending", ["", "\n", "\r\n", "\r", " \t\n\n"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [("", "utf-8"), *(("\ufeff", f"utf-{x}") for x in ("8", "16-le", "16-be", "32-le", "32-be"))],
)
def test_a_token_file_as_editors_save_it(tmp_path, mark, encoding, ending):
    (tmp_path / "token").write_bytes(f"{mark}{TOKEN}{ending}".encode(encoding))
    assert credentials.read_token(tmp_path / "token") == TOKEN


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "empty"),
        (b" \r\n", "empty"),
        (b"\xef\xbb\xbf", "empty"),
        (b"\xff\xfe\r\0\n\0", "empty"),
        (b"secret\nsecret\n", "one line"),
        (b"secret\rsecret", "one line"),
        (b"secret\xe9", "ASCII"),
        (b"secret" * 1000, "at most"),
    ],
    ids=range(8),
)
def test_a_bad_token_file_is_named_but_not_quoted(tmp_path, content, words):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(einwire.InvalidArgument, match=f"file.*{words}") as caught:
        credentials.read_token(tmp_path / "file")
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("shared_memory", [True, False])
def test_tls(encrypted, files, shared_memory):
    assert works(encrypted, tls=files / "ca.pem", token=TOKEN, shared_memory=shared_memory)


def test_tls_with_the_systems_authorities(encrypted, files, monkeypatch):
    with pytest.raises(einwire.Unavailable):
        works(encrypted, tls=True, token=TOKEN)
    monkeypatch.setenv("SSL_CERT_FILE", str(files / "ca.pem"))
    assert works(encrypted, tls=True, token=TOKEN)


def test_tls_turns_away_the_wrong_clients(encrypted, files):
    for tls, words in ((None, "may want TLS"), (files / "other-ca.pem", "CERTIFICATE")):
        with pytest.raises(einwire.Unavailable, match=words):
            works(encrypted, tls=tls, token=TOKEN)
    with pytest.raises(einwire.Unauthenticated):
        works(encrypted, tls=files / "ca.pem")
    assert probe(encrypted.address_of("health")) == (0, "")
    assert encrypted.log()[0]["tls"] is True


@pytest.mark.parametrize("saved", ["", "windows-"])
def test_mutual_tls(mutual, files, saved):
    tls, cert, key = (files / f"{saved}{x}" for x in ("ca.pem", "client.pem", "client.key"))
    assert works(mutual, tls=tls, cert=cert, key=key)


def test_mutual_tls_turns_away_strangers(mutual, files):
    for shown in ({}, {"cert": files / "stranger.pem", "key": files / "stranger.key"}):
        with pytest.raises(einwire.Unavailable):
            works(mutual, tls=files / "ca.pem", **shown)
    assert mutual.log()[0]["anonymous"] is False


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"tls": "absent"}, "cannot read the CA file 'absent'"),
        ({"tls": "empty"}, "empty holds no PEM certificate"),
        ({"tls": "binary"}, "binary holds no PEM certificate"),
        ({"tls": "server.key"}, "server.key holds no PEM certificate"),
        ({"cert": "client.pem"}, "give both"),
        ({"key": "client.key"}, "give both"),
        ({"cert": "client.pem", "key": "server.key"}, "its own private key"),
        ({"cert": "client.key", "key": "client.pem"}, "its own private key"),
        ({"cert": "binary", "key": "binary"}, "its own private key"),
        ({"cert": "server.pem", "key": "locked.key"}, "encrypted"),
        ({"cert": "client.pem", "key": "client.key", "tls": False}, "tls is False"),
        ({"token": ""}, "empty"),
        ({"token": b"bytes"}, "string"),
    ],
)
def test_bad_credentials_are_refused_before_connecting(mutual, files, monkeypatch, options, words):
    monkeypatch.chdir(files)
    with pytest.raises(einwire.InvalidArgument, match=words):
        einwire.connect(mutual.address, **options)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--token-file=empty", "is empty"),
        ("--token-file=", "cannot read the token file ''"),
        ("--token-file=~no-such-user/token", "cannot read the token file"),
        ("--tls-cert=server.pem --tls-key=client.key", "its own private key"),
        ("--tls-client-ca=ca.pem", "needs --tls-cert"),
        ("--tls-cert=server.pem --tls-key=server.key --tls-client-ca=empty", "no PEM certificate"),
    ],
)
def test_a_server_with_bad_credentials_does_not_start(files, flags, words):
    assert words in complaint("serve", "--listen=127.0.0.1:0", *flags.split(), folder=files)


@pytest.mark.parametrize(
    ("flags", "env"),
    [
        ("--listen=0.0.0.0:0", {"EINWIRE_TOKEN_FILE": "", "EINWIRE_ALLOW_ANONYMOUS": "false"}),
        ("--listen=[::]:0", {}),
        ("--listen=0.0.0.0:0 --tls-cert=server.pem --tls-key=server.key", {}),
    ],
)
def test_an_open_server_must_be_asked_for(files, flags, env):
    # This flag is refused next, so nothing would listen even if the check under test failed.
    backstop = "--metrics-listen=unix:refused"
    assert "--allow-anonymous" in complaint(
        "serve", *flags.split(), backstop, folder=files, env=env
    )


def test_the_command_lines_flags(encrypted, mutual, files):
    info = ("info", "--json", "--tls-ca=ca.pem", "--server")
    for done in (
        run(*info, encrypted.address, "--token-file=token", folder=files),
        run(*info, encrypted.address, folder=files, env={"EINWIRE_TOKEN_FILE": "token"}),
        run(*info, mutual.address, "--tls-cert=client.pem", "--tls-key=client.key", folder=files),
    ):
        assert json.loads(done.stdout)["version"] == einwire.__version__
    assert "--token-file" in complaint(*info, encrypted.address, folder=files)
    assert "unavailable" in complaint(*info, mutual.address, folder=files)
    distrustful = ("info", "--tls-ca=other-ca.pem", "--server", mutual.address)
    assert "unavailable" in complaint(*distrustful, folder=files)


def test_logs_are_json_and_hold_no_secrets(guarded):
    value, mistaken = 7654321, "mistaken-t0ken"
    eventually(guarded.is_idle)
    with einwire.connect(guarded.address, token=TOKEN, timeout=60) as client:
        assert client.einsum("i->", [value]) == value
        assert TOKEN not in repr(client) + repr(client._executor.connection._endpoint)
        with pytest.raises(einwire.Error):
            einwire.take(client.put([1.0]), client.put([value])).numpy()
    spec = {"dtype": "DATA_TYPE_INT8", "sizes": [1]}
    request = pb.EinsumRequest(
        subscripts="i->", operands=[{"spec": spec, "values": {"integers": [value]}}]
    )
    with guarded.channel() as channel:
        for token, code in ((TOKEN, "INVALID_ARGUMENT"), (mistaken, "UNAUTHENTICATED")):
            with pytest.raises(grpc.RpcError, match=code):
                TensorServiceStub(channel).Einsum(request, timeout=60, metadata=bearer(token))
    lines = guarded.log()
    assert all({"time", "level", "logger", "message"} <= line.keys() for line in lines)
    assert {"OK", "INVALID_ARGUMENT", "UNAUTHENTICATED"} <= {line.get("code") for line in lines}
    text = str([{**line, "seconds": None} for line in lines])
    assert not any(secret in text for secret in (TOKEN, mistaken, str(value)))


def test_an_unexpected_error_stays_in_the_log(caplog):
    kind, message = failures.failure_of(KeyError("internal detail"))
    assert kind is einwire.Error and "internal detail" not in message
    assert "internal detail" in caplog.text
