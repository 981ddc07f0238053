"""A container's health check: exits with 0 if the server at EINWIRE_HEALTH_LISTEN is serving."""

import os
import sys

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

_TIMEOUT_S = 5


def main() -> str | None:
    """Return what is wrong, if anything."""
    if not (address := os.environ.get("EINWIRE_HEALTH_LISTEN", "").strip()):
        return "EINWIRE_HEALTH_LISTEN is not set"
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        check = health_pb2_grpc.HealthStub(channel).Check
        try:
            status = check(health_pb2.HealthCheckRequest(), timeout=_TIMEOUT_S).status
        except grpc.RpcError as error:
            return f"{address} did not answer: {error.details()}"
    return None if status == health_pb2.HealthCheckResponse.SERVING else "not serving"


if __name__ == "__main__":
    sys.exit(main())
