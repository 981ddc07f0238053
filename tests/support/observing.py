"""Servers whose log, health and metrics can be read, and calls that keep them busy."""

import contextlib
import http.client
import itertools
import json
import os
import queue
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from grpc_health.v1 import health_pb2, health_pb2_grpc
from prometheus_client.parser import text_string_to_metric_families

from einwire.v1 import service_pb2 as pb
from einwire.v1.service_pb2_grpc import TensorServiceStub
from servers import EINWIRE, Server

MIB = 1 << 20
SERVICE = "einwire.v1.TensorService"
SERVING = health_pb2.HealthCheckResponse.SERVING
NOT_SERVING = health_pb2.HealthCheckResponse.NOT_SERVING
# Every pair of six labels: hours of work on 4 MiB of operands.
ENDLESS = ",".join(map("".join, itertools.combinations("abcdef", 2))) + "->"
ENDLESS_OPERANDS = [np.full((256, 256), 0.125, "float32")] * 15


@dataclass
class Observed(Server):
    """A server whose log and metrics can be read."""

    log_file: Path

    def log(self):
        return [json.loads(line) for line in self.log_file.read_text().splitlines()]

    def address_of(self, what):
        lines = self.log_file.read_text().splitlines()
        return json.loads(next(line for line in lines if '"serving"' in line))[what]

    def samples(self):
        address = self.address_of("metrics")
        with contextlib.closing(http.client.HTTPConnection(address, timeout=60)) as connection:
            connection.request("GET", "/metrics")
            text = connection.getresponse().read().decode()
        return [x for family in text_string_to_metric_families(text) for x in family.samples]

    def metric(self, name, **labels):
        named = [x for x in self.samples() if x.name == f"einwire_{name}"]
        assert named or labels, f"there is no metric {name}"
        return sum(x.value for x in named if labels.items() <= x.labels.items())

    def is_idle(self):
        return self.metric("calls_in_progress") == self.metric("memory_used_bytes") == 0


@contextlib.contextmanager
def observed(*flags, env=None):
    command = [*EINWIRE, "serve", "--listen=127.0.0.1:0", "--metrics-listen=127.0.0.1:0", *flags]
    env = {**os.environ, **(env or {})}
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, env=env) as process,
    ):
        try:
            line = process.stdout.readline().decode()
            assert line.startswith("listening on "), Path(log.name).read_text()
            yield Observed(process, line.split()[-1], Path(log.name))
        finally:
            process.kill()


def endless(client, operands=ENDLESS_OPERANDS, **options):
    return client.einsum(ENDLESS, *operands, optimize="greedy", memory_limit="48MiB", **options)


def sum_request(count, **fields):
    operand = {"spec": {"dtype": "DATA_TYPE_FLOAT64", "sizes": [count]}}
    einsum = {"subscripts": "i->", "operands": [{**operand, "streamed_bytes": 8 * count}]}
    return pb.ExchangeRequest(batch={"operations": [{"einsum": einsum}], **fields})


def chunks(array):
    data = array.data.cast("B")
    return (pb.ExchangeRequest(chunk=bytes(data[i : i + MIB])) for i in range(0, len(data), MIB))


@contextlib.contextmanager
def paused_sum(server, array):
    """Have a sum admitted, and yield a function that sends its data and returns its result."""
    outbox = queue.SimpleQueue()

    def finish():
        for message in chunks(array):
            outbox.put(message)
        return np.frombuffer(next(call).chunk)[0]

    with server.channel() as channel:
        call = TensorServiceStub(channel).Exchange(iter(outbox.get, None), timeout=200)
        try:
            outbox.put(sum_request(array.size, report_admission=True))
            assert next(call).result.admitted
            yield finish
        finally:
            outbox.put(None)


def health(channel, service=""):
    request = health_pb2.HealthCheckRequest(service=service)
    return health_pb2_grpc.HealthStub(channel).Check(request, timeout=60).status


def watch_health(channel):
    replies = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest(), timeout=99)
    return (reply.status for reply in replies)


def probe(address):
    command = [sys.executable, "-m", "einwire_server.probe"]
    env = {**os.environ, "EINWIRE_HEALTH_LISTEN": address}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
    return done.returncode, done.stderr.strip()
