"""The server process behind `einwire.local()`."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import urllib.parse
import weakref
from collections.abc import Mapping

from ..tensor.errors import Unavailable
from ..wire import status

_STOP_TIMEOUT_S = 5


class PrivateServer:
    """A server on a unix socket that only this user can open.

    It ends when its standard input does, which the kernel sees to even if this process is killed.
    """

    def __init__(self, flags: Mapping[str, object]) -> None:
        options = {name: str(value) for name, value in flags.items() if value is not None}
        # A socket's whole path may have only about 100 bytes.
        short = len(os.fsencode(tempfile.gettempdir())) < 70
        self._folder = tempfile.mkdtemp(prefix="einwire-", dir=None if short else "/tmp")
        self.address = f"unix:{urllib.parse.quote(self._folder)}/socket"
        self._process = subprocess.Popen(
            # -P keeps the user's working folder, and any numpy.py in it, off the import path.
            [sys.executable, "-P", "-m", "einwire_server", self._folder, json.dumps(options)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            # Ctrl-C in a terminal should interrupt a call, not end the server under the client.
            start_new_session=True,
        )
        _running.add(self)
        try:
            self._wait_until_ready()
        except BaseException:
            self.stop()
            raise

    def _wait_until_ready(self) -> None:
        assert self._process.stdout
        with self._process.stdout as output:
            line = output.readline()
        if not line:
            raise Unavailable(f"the private server ended with status {self._process.wait()}")
        report = json.loads(line)
        if "error" in report:
            raise status.error_numbered(report["code"], report["error"])

    def let_go(self) -> None:
        """Close this process's end of the pipe that keeps the server alive."""
        assert self._process.stdin
        self._process.stdin.close()

    def stop(self) -> None:
        """End the server and wait until it has gone."""
        self.let_go()
        try:
            self._process.wait(_STOP_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        shutil.rmtree(self._folder, ignore_errors=True)


_running: weakref.WeakSet[PrivateServer] = weakref.WeakSet()


def _let_go_in_child() -> None:
    for server in _running:
        server.let_go()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_let_go_in_child)
