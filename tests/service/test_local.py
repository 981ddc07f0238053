"""Private servers."""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import psutil
import pytest

import einwire
from servers import eventually, has_ended


def private_servers(pid):
    return [p for p in psutil.Process(pid).children() if "einwire_server" in p.cmdline()]


def test_a_private_server_ends_with_its_client(device):
    with einwire.local(device=device, memory_limit="64MiB") as client:
        assert client.einsum("i,i", [1, 2], [3, 4]) == 11
        assert client.capabilities().limits.memory_bytes == 64 << 20
        (server,) = private_servers(os.getpid())
        folder = Path(server.cmdline()[-2])
        assert folder.stat().st_mode & 0o077 == 0
    assert has_ended(server.pid)
    assert not folder.exists()


def test_a_forgotten_client_ends_its_server(device):
    assert einwire.local(device=device).einsum("i->", np.ones(3)) == 3
    assert private_servers(os.getpid()) == []


@pytest.mark.parametrize("folder", ["a#b?c %41", "long" * 30])
def test_any_temporary_folder_will_do(tmp_path_factory, monkeypatch, folder):
    path = tmp_path_factory.getbasetemp() / folder
    path.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(path))
    with einwire.local(device="cpu") as client:
        assert client.einsum("i->", [1, 2]) == 3


FORKING_CLIENT = """
import multiprocessing, einwire
client = einwire.local(device="cpu", timeout=30)
def square(n):
    return int(client.einsum(",", n, n))
for _ in range(3):
    with multiprocessing.get_context("fork").Pool(3) as pool:
        print(square(2), sum(pool.map(square, range(10))))
"""


@pytest.mark.slow
def test_a_client_works_in_forked_children_and_afterwards():
    output = subprocess.check_output([sys.executable, "-c", FORKING_CLIENT], text=True, timeout=100)
    assert output == "4 285\n" * 3


KILLED_CLIENT = """
import os, sys, time, einwire
client = einwire.local(device=os.environ["EINWIRE_DEVICE"])
child = os.fork()
if child:
    print(child, flush=True)
time.sleep(60)
"""


@pytest.mark.slow
def test_a_private_server_ends_with_a_killed_client_whose_child_lives_on(tmp_path):
    (tmp_path / "psutil.py").write_text("raise SystemExit('not the library')")
    command = [sys.executable, "-c", KILLED_CLIENT]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=tmp_path) as owner:
        child = int(owner.stdout.readline())
        try:
            (server,) = private_servers(owner.pid)
            folder = Path(server.cmdline()[-2])
            owner.kill()
            eventually(lambda: has_ended(server.pid))
            assert not folder.exists()
        finally:
            owner.kill()
            os.kill(child, signal.SIGKILL)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"device": "cuda:999"}, einwire.Unsupported, "cuda:999 is not available"),
        ({"device": "tpu"}, einwire.InvalidArgument, "'tpu'"),
        ({"memory_limit": "plenty"}, einwire.InvalidArgument, "memory limit.*'plenty'"),
        ({"memory_limit": 0}, einwire.InvalidArgument, "0 is not an amount"),
    ],
)
def test_a_private_server_that_cannot_start_says_why(options, error, words):
    with pytest.raises(error, match=words):
        einwire.local(**options)
    assert private_servers(os.getpid()) == []
