"""Errors to and from gRPC statuses."""

from typing import Any

import grpc

from ..tensor import errors

REASON_KEY = "einwire-reason"
_CLASSES = {
    (error.code.value[0], error._reason): error
    for error in (*errors.Error.__subclasses__(), *errors.InvalidArgument.__subclasses__())
}
# gRPC percent-encodes the text, which can triple it, and loses statuses longer than 8 KiB.
_DETAILS_LIMIT_BYTES = 1300


def details_of(error: errors.Error) -> str:
    """Return the error's text, short enough to arrive."""
    encoded = str(error).encode(errors="backslashreplace")
    return encoded[:_DETAILS_LIMIT_BYTES].decode(errors="ignore")


def error_from(failure: grpc.RpcError, address: str) -> errors.Error:
    """Return the error that a failed call stands for."""
    code, details = failure.code(), failure.details() or ""
    # gRPC's own words for a call that the other end dropped, as a stopping server drops new ones.
    if code is grpc.StatusCode.CANCELLED and (details == "CANCELLED" or "RST_STREAM" in details):
        code, details = grpc.StatusCode.UNAVAILABLE, "it dropped the call, and may be stopping"
    if code is grpc.StatusCode.UNAVAILABLE:
        details = f"the einwire server at {address} is unavailable: {details}"
        if "failed to connect" in details and "Socket closed" in details:
            details += "; it may want TLS, or a client certificate that it trusts"
    metadata: Any = failure.trailing_metadata() or ()
    return error_numbered(code.value[0], details, dict(metadata).get(REASON_KEY, ""))


def error_numbered(code: int, details: str, reason: str = "") -> errors.Error:
    """Return the error for a status code given by its number."""
    kind = _CLASSES.get((code, reason)) or _CLASSES.get((code, ""), errors.Error)
    if kind is errors.Unsupported and "there is no function" in details:
        details += "; upgrade the server"
    return kind(details)
