"""The einwire command, run as a process."""

import io
import json
import os
import pickle
import re
import signal
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import einwire
from servers import EINWIRE, running

# Most of these start a server of their own.
pytestmark = pytest.mark.slow

A = np.arange(6.0).reshape(2, 3)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", A)
    np.save("b.npy", A.T.astype(">i4"))


def run(*arguments, launcher=(), **options):
    command = [*launcher, *EINWIRE, *arguments]
    return subprocess.run(command, capture_output=True, timeout=120, **options)


def complaint(*arguments, **options):
    """Run a command that must fail with one line and change no file, and return the line."""
    before = {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}
    done = run(*arguments, **options)
    assert (done.returncode != 0, done.stdout) == (True, b"")
    assert {path: path.read_bytes() for path in Path().iterdir() if path.is_file()} == before
    (line,) = done.stderr.decode().splitlines()
    return line


def test_einsum_on_a_private_server():
    done = run("einsum", "ij,jk->ik", "a.npy", "b.npy", "-o", "résult file")
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
    np.testing.assert_array_equal(np.load("résult file"), A @ A.T)


def test_the_result_is_printed_or_replaces_an_operand(server):
    assert run("einsum", "ij->", "a.npy", "--server", server.address).stdout == b"15.0\n"
    run("einsum", "ij->ji", "a.npy", "-o", "a.npy", "--server", server.address, check=True)
    np.testing.assert_array_equal(np.load("a.npy"), A.T)


def test_pipes_and_types_that_npy_cannot_name(server):
    flags = ["--dtype=bfloat16", "--casting=same_kind", "--server", server.address]
    piped = Path("a.npy").read_bytes()
    done = run("einsum", "ij->i", "/dev/stdin", "-o", "/dev/stdout", *flags, input=piped)
    np.testing.assert_array_equal(
        np.load(io.BytesIO(done.stdout)), np.float32([3, 12]), strict=True
    )


def test_empty_and_scalar_files(server):
    np.save("empty.npy", np.zeros((0, 2)))
    np.save("scalar.npy", 2)
    done = run("einsum", "ij,->j", "empty.npy", "scalar.npy", "--server", server.address)
    assert done.stdout == b"[0. 0.]\n"


def test_standard_output_gets_every_value_and_is_appended_to(server):
    np.save("long.npy", np.arange(2000) / 3)
    printed = run("einsum", "i", "long.npy", "--server", server.address).stdout.strip(b"[]\n")
    np.testing.assert_array_equal(np.array(printed.split(), float), np.arange(2000) / 3)
    Path("log").write_bytes(b"kept")
    with open("log", "ab") as log:
        arguments = ["ij", "a.npy", "-o", "/dev/stdout", "--server", server.address]
        subprocess.run([*EINWIRE, "einsum", *arguments], stdout=log, check=True)
    assert Path("log").read_bytes() == b"kept" + saved(A)


def test_explain_takes_shapes_as_people_write_them(server):
    shapes = ["512x64", "(64, 8)", " 8 X 2", "[2,]", "()"]
    done = run("explain", "ij,jk,kl,l,->i", *shapes, "--dtype=bfloat16", "--server", server.address)
    assert re.search(r"flops +[\d,]+\n.*bfloat16", done.stdout.decode(), re.S)


def test_info(server):
    assert re.search(rb"float8_e5m2 +widened", run("info", "--server", server.address).stdout)
    found = json.loads(run("info", "--json", "--server", server.address).stdout)
    assert (found["dtypes"]["float32"]["level"], found["limits"]["rank"]) == ("native", 64)


def test_doctor():
    done = run("doctor")
    assert (done.returncode, b"checks passed" in done.stdout) == (0, True)


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def saved(array, save=np.save):
    file = io.BytesIO()
    save(file, array)
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "No such file"),
        (b"", "empty"),
        (b"1,2,3\n", r"not a \.npy file"),
        (pickle.dumps(Trap()), "pickle"),
        (saved(np.array([Trap()])), "pickled"),
        (saved(A, np.savez), "zip archive"),
        (saved(A)[:-1], "truncated"),
        (saved(A)[:20], "truncated"),
        (saved(A).replace(b"(2, 3), }" + b" " * 12, b"(2, 3000000000000), }"), "truncated"),
        (saved(A).replace(b"(2, 3)", b"(2, 3 "), "header is damaged"),
        (saved(np.array(["x"])), "unsupported type <U1"),
        (saved(A.astype(ml_dtypes.bfloat16)), "bfloat16"),
        (saved(A), "size 3 in operand 0 .a.npy. but size 2"),
    ],
    ids=range(13),
)
def test_a_bad_file_is_named(content, words):
    if content is not None:
        Path("bad.npy").write_bytes(content)
    line = complaint("einsum", "ij,jk->ik", "a.npy", "bad.npy", "-o", "b.npy")
    assert "operand 1 (bad.npy)" in line
    assert re.search(words, line)
    assert not Path("unpickled").exists()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((), "required"),
        (("einsum", "ij"), "required"),
        (("einsum", "ij-", "a.npy"), "arrow"),
        (("einsum", "i\nj", "a.npy"), "not allowed"),
        (("einsum", "ij", "."), "directory"),
        (("einsum", "ij", "a.npy", "-o", "missing/c.npy"), "no folder missing"),
        (("einsum", "ij", "a.npy", "-o", "."), "is a folder"),
        (("einsum", "ij", "a.npy", "-o", "c.npy", "--server", "unix:nobody"), "unix:nobody"),
        (("einsum", "ij", "a.npy", "-o", "c.npy", "--dtype", "int8"), "float64 to int8"),
        (("explain", "ij", "1,024x3"), "operand 0.*not a shape"),
        (("explain", "ij", "3 4"), "not a shape"),
        (("explain", "i", "3", "--dtype", "fp8"), "fp8.*float8_e4m3fn"),
        (("doctor", "--device", "tpu"), "tpu"),
        (("serve", "--listen", "50051"), "HOST:PORT"),
        (("serve", "--listen", "127.0.0.1:99999"), "HOST:PORT"),
        (("serve", "--listen", "unix:missing/socket"), "No such file"),
        (("serve", "--listen", "unix:a.npy"), "in use"),
        (("serve", "--device", "cuda:999"), "cuda:999 is not available"),
        (("serve", "--threads", "0"), "threads"),
        (("serve", "--memory-limit", "8 gigs"), "memory limit.*'8 gigs'"),
    ],
)
def test_a_bad_command_gets_one_line(arguments, words):
    assert re.search(words, complaint(*arguments))


def test_a_full_disk_leaves_the_old_output(server):
    # Not by preexec_fn, whose child would restart gRPC's threads and then close their descriptors.
    one_block = ["sh", "-c", 'ulimit -f 1 && exec "$@"', "sh"]
    arguments = ["ij,kl,mn->ijklmn", *["a.npy"] * 3, "-o", "b.npy", "--server", server.address]
    assert "cannot write b.npy" in complaint("einsum", *arguments, launcher=one_block)


@pytest.mark.slow
@pytest.mark.parametrize("listen", ["127.0.0.1:0", "unix:socket"])
def test_serve_keeps_its_address_to_itself_and_stops_on_sigterm(listen):
    with running(f"--listen={listen}", env={"EINWIRE_UNARY_LIMIT": "1MiB"}) as server:
        assert "cannot listen" in complaint("serve", "--listen", server.address)
        with einwire.connect(server.address) as client:
            assert client.capabilities().limits.unary_bytes == 1 << 20
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(30) == 0
