"""Starting or joining a Dask cluster, and knowing whether it is still there."""

import contextlib
import logging
import pkgutil
import re
import sys
import tempfile
import threading
import time

import dask
import distributed

import einwire
from einwire.tensor.errors import InvalidArgument, Unavailable, Unsupported, quoted

from .. import backends, machine
from ..backends.base import Backend
from ..plan.engine import Engine
from ..settings import Settings
from . import worker

_CONNECT_S = 10
_FIRST_WORKER_S = 60
_WATCH_S = 0.5
# How long there may be no worker, or no answer from the scheduler. Restarting one takes less.
_PATIENCE_S = 15.0
_SETTINGS = {
    # It would drop the copies of an operand that let a job outlive a worker.
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.scheduler.worker-ttl": "30s",
    "distributed.worker.profile.enabled": False,
    # Dask's watch on itself would take a twentieth of a core from the workers.
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.admin.large-graph-warning-threshold": "1 TB",
}


class Cluster:
    """Workers that have this version of einwire, and this server's kind of device."""

    def __init__(self, backend: Backend, settings: Settings) -> None:
        kind, count, threads = backend.device.kind, settings.workers, settings.threads
        if count and kind != "cpu" and count > (gpus := backends.gpu_count()):
            raise InvalidArgument(
                f"there is one worker for each GPU, so at most {gpus}, not {count}"
            )
        if count:
            threads = threads or max(machine.core_count() // count, 1)
        self.setup = worker.Setup(
            einwire.__version__, kind, threads, numbered=bool(count), calibrate=settings.calibrate
        )
        dask_log = logging.getLogger("distributed")
        dask_log.handlers, dask_log.propagate = [], True
        dask_log.setLevel(logging.ERROR)
        dask.config.set(_SETTINGS)
        self._closed = threading.Event()
        with contextlib.ExitStack() as cleanup:
            self._address = (
                _start_workers(count, cleanup) if count else _checked(settings.scheduler)
            )
            self.client = self._connect()
            cleanup.callback(lambda: self.client.close(timeout=2))
            self.engine = self._prepare_workers(count or 1)
            self._cleanup = cleanup.pop_all()
        self.worker_count, self._seen_at = len(self.client.nthreads()), time.monotonic()
        self._problem = ""
        threading.Thread(target=self._watch, name="einwire-cluster", daemon=True).start()

    def _connect(self) -> distributed.Client:
        try:
            return distributed.Client(self._address, timeout=_CONNECT_S, set_as_default=False)
        except (OSError, ValueError, TypeError):
            raise Unavailable(f"no Dask scheduler answers at {self._address}") from None

    def _prepare_workers(self, count: int) -> Engine:
        try:
            self.client.wait_for_workers(count, timeout=_FIRST_WORKER_S)
        except TimeoutError:
            raise Unavailable(
                f"the scheduler at {self._address} had no worker within {_FIRST_WORKER_S} s"
            ) from None
        self.check_versions()
        # On a worker's own loop, opening a device would hold up its heartbeats.
        opened = [
            self.client.submit(worker.start, self.setup, workers=[address], pure=False)
            for address in self.client.nthreads()
        ]
        engine: Engine = self.client.gather(opened)[0]
        return engine

    def check_versions(self) -> None:
        """Refuse other versions. Only the standard library is sure to be the same on a worker."""
        found = self.client.run(pkgutil.resolve_name, "einwire:__version__", on_error="return")
        for address, version in found.items():
            if isinstance(version, ImportError):
                raise Unsupported(f"the worker at {address} does not have einwire installed")
            if isinstance(version, str):
                self.setup.check_version(address, version)

    def _watch(self) -> None:
        while not self._closed.wait(_WATCH_S):
            try:
                if self.client.status != "running":
                    with contextlib.suppress(Exception):
                        self.client.close(timeout=1)
                    self.client = self._connect()
                count = len(self.client.nthreads(callback_timeout=_CONNECT_S))
            except Exception:  # Dask's errors have no narrower base.
                self._problem = f"the Dask scheduler at {self._address} does not answer"
                continue
            self._problem = "" if count else "every worker has gone"
            if count:
                self.worker_count, self._seen_at = count, time.monotonic()

    @property
    def is_ready(self) -> bool:
        """Whether there was a worker when the scheduler was last asked."""
        return not self._problem and self.client.status == "running"

    def check_alive(self) -> None:
        """Raise if there has been nothing to compute on for a while."""
        if time.monotonic() - self._seen_at > _PATIENCE_S:
            raise Unavailable(self._problem or f"the scheduler at {self._address} does not answer")

    def close(self) -> None:
        """Disconnect, and end the workers that this server started."""
        self._closed.set()
        with contextlib.suppress(TimeoutError, OSError):
            self._cleanup.close()


def _checked(address: str) -> str:
    if not re.fullmatch(r"((tcp|tls)://)?(\[[^]]+\]|[^:/\s]+):[0-9]{1,5}", address):
        raise InvalidArgument(f"a scheduler's address is tcp://HOST:PORT, not {quoted(address)}")
    return address


def _start_workers(count: int, cleanup: contextlib.ExitStack) -> str:
    """Dask's ports run whatever they are sent, and by default some listen on every interface."""
    folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="einwire-dask-"))
    dask.config.set({"temporary-directory": folder})
    # The server exits without unwinding, and the helper that cleans up after it would say so.
    sys.warnoptions.append("ignore::UserWarning:multiprocessing.resource_tracker")
    cluster = distributed.LocalCluster(
        host="127.0.0.1",
        protocol="tcp://",
        scheduler_port=0,
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        processes=True,
        n_workers=count,
        threads_per_worker=1,
        preload=[worker.__name__],
        # The budget bounds a worker's memory. Dask's own limit would spill users' data to disk.
        memory_limit=0,
        silence_logs=logging.ERROR,
    )
    cleanup.callback(cluster.close, timeout=5)
    return str(cluster.scheduler_address)
