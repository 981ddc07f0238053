"""Errors to and from gRPC statuses."""

import grpc

from ..tensor import errors

_CLASSES: dict[grpc.StatusCode, type[errors.Error]] = {
    error.code: error for error in errors.Error.__subclasses__()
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
    return _CLASSES.get(code, errors.Error)(details)


def error_numbered(code: int, details: str) -> errors.Error:
    """Return the error for a status code given by its number."""
    found = (error for status, error in _CLASSES.items() if status.value[0] == code)
    return next(found, errors.Error)(details)
