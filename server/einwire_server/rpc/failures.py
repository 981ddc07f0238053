"""Turning what goes wrong in a handler into a status."""

import contextlib
from collections.abc import Iterator
from typing import TypeVar

import grpc
from google.protobuf.message import DecodeError, Message

from einwire.tensor.errors import InvalidArgument
from einwire.wire import status

from ..runtime.failures import failure_of, let_go

_M = TypeVar("_M", bound=Message)


def parse(kind: type[_M], encoded: bytes) -> _M:
    """Decode a message."""
    try:
        return kind.FromString(encoded)
    except DecodeError:
        raise InvalidArgument(f"the message is not a valid {kind.__name__}") from None


@contextlib.contextmanager
def as_status(context: grpc.ServicerContext) -> Iterator[None]:
    """End the call with the status of any error."""
    try:
        yield
    except grpc.RpcError as error:
        let_go(error)
        raise  # The client has gone.
    except Exception as error:
        kind, message = failure_of(error)
    else:
        return
    if kind._reason:
        context.set_trailing_metadata(((status.REASON_KEY, kind._reason),))
    # Outside the handler, so that the error and the tensors in its frames are already freed.
    context.abort(kind.code, message)
