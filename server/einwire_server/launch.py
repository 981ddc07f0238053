"""Starting a server from its options, as `einwire serve` or as a client's private process."""

import contextlib
import json
import logging
import logging.handlers
import os
import shutil
import signal
import sys
import threading
import urllib.parse
from collections.abc import Callable, Iterator, Mapping
from typing import TypeAlias

from einwire.tensor.errors import Error, InvalidArgument, Unsupported, quoted
from einwire.tensor.units import format_bytes, parse_bytes
from einwire.wire.settings import DEFAULT_ADDRESS

# The flags of `einwire serve` as they were typed. A missing one takes its default.
Options: TypeAlias = Mapping[str, str | None]

_log = logging.getLogger("einwire_server")
_MOST_THREADS = 1024
_STOP_GRACE_S = 10


@contextlib.contextmanager
def needing_the_server_extra() -> Iterator[None]:
    """Turn a missing import into advice. The package is installed even without its extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise Unsupported(
            f"this needs einwire's 'server' extra, and {error.name} is not installed"
        ) from None


def start(options: Options, *, private: bool = False) -> tuple[Callable[[], None], str]:
    """Start a server, and return a function that stops it, and its real address."""
    with needing_the_server_extra():
        from . import backends, machine
        from .rpc.listener import listen
        from .rpc.service import TensorService
        from .runtime.budget import Budget
        from .runtime.runner import Runner

    host_bytes = _size(options, "memory_limit", "75%", machine.total_bytes())
    unary_bytes = _size(options, "unary_limit", "4MiB")
    threads = _threads(options.get("threads") or str(machine.core_count()))
    machine.tune_allocator()
    backend = backends.start_backend(options.get("device") or "auto", threads)
    machine.release_freed_memory()
    device = backend.device
    device_bytes = _size(options, "device_memory_limit", "90%", device.memory_bytes)
    if device.kind == "cpu":
        budget = Budget(host_bytes, "--memory-limit", machine.available_bytes)
    else:
        backend.limit_memory(device_bytes)
        budget = Budget(device_bytes, "--device-memory-limit")
    service = TensorService(
        Runner(backend, budget, client_is_here=private), unary_bytes, host_bytes
    )
    server, address = listen(
        service, (options.get("listen") or DEFAULT_ADDRESS).strip(), unary_bytes
    )
    _log.info(
        "computing on %s (%s) within %s", device.kind, device.name, format_bytes(budget.limit_bytes)
    )

    def stop() -> None:
        service.stopping.set()
        server.stop(_STOP_GRACE_S).wait()

    return stop, address


def _size(options: Options, name: str, default: str, whole: int | None = None) -> int:
    text = options.get(name)
    try:
        return parse_bytes(default if text is None else text, whole=whole)
    except InvalidArgument as error:
        raise InvalidArgument(f"{name.replace('_', ' ')}: {error}") from None


def _threads(text: str) -> int:
    if text.strip().isdecimal() and len(text) < 10 and 0 < int(text) <= _MOST_THREADS:
        return int(text)
    raise InvalidArgument(f"threads must be a number from 1 to {_MOST_THREADS}, not {quoted(text)}")


def serve(options: Options) -> None:
    """Serve until SIGTERM or SIGINT, then give running calls some time to finish."""
    # Held back until the server is up, so that a failure to start is one line.
    log = logging.handlers.MemoryHandler(capacity=100)
    logging.basicConfig(level=logging.INFO, handlers=[log])
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    stop_server, address = start(options)
    console = logging.StreamHandler()
    console.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    log.setTarget(console)
    logging.basicConfig(level=logging.INFO, handlers=[console], force=True)
    print(f"listening on {address}", flush=True)
    stop.wait()
    stop_server()


def serve_privately(folder: str, options: Options) -> None:
    """Serve on a socket in `folder` until standard input ends, which it does with the client."""
    started: list[object] = []

    def end_with_client() -> None:
        sys.stdin.buffer.read()
        shutil.rmtree(folder, ignore_errors=True)
        # Nobody is left to want the running calls' results.
        os._exit(0)

    watcher = threading.Thread(target=end_with_client)
    watcher.start()
    try:
        started.append(
            start({**options, "listen": f"unix:{urllib.parse.quote(folder)}/socket"}, private=True)
        )
        report: dict[str, object] = {}
    except Error as error:
        report = {"error": str(error), "code": error.code.value[0]}
    except BaseException:
        _log.exception("the private server failed to start")
        report = {"error": "the private server failed to start", "code": Error.code.value[0]}
    print(json.dumps(report), flush=True)
    watcher.join()
