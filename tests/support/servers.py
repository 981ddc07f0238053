"""Real server processes for the tests, on loopback."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from dataclasses import dataclass

import grpc
import psutil

EINWIRE = [sys.executable, "-m", "einwire"]


@dataclass
class Server:
    process: subprocess.Popen
    address: str

    def channel(self):
        options = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
        return grpc.insecure_channel(self.address, options)

    def freeze(self):
        """Stop the process. A signal alone leaves its threads running for a moment."""
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)


@contextlib.contextmanager
def running(*flags, env=None, **options):
    command = [*EINWIRE, "serve", "--listen=127.0.0.1:0", *flags]
    env = {**os.environ, **(env or {})}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=env, **options
    ) as process:
        try:
            line = process.stdout.readline()
            assert line.startswith("listening on "), line
            yield Server(process, line.split()[-1])
        finally:
            process.kill()


@contextlib.contextmanager
def growth(pid):
    """Yield a list that afterwards holds how far the process's memory rose, in bytes."""
    process, done, rise = psutil.Process(pid), threading.Event(), [0]
    start = process.memory_info().rss

    def watch():
        while not done.wait(0.002):
            rise[0] = max(rise[0], process.memory_info().rss - start)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield rise
    finally:
        done.set()
        watcher.join()


def eventually(condition, seconds=20):
    """Wait for something that must happen; the time only keeps a failure from hanging."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.02)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
