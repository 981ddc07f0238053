"""Turning what goes wrong in a handler into a status."""

import contextlib
import logging
import traceback
from collections.abc import Iterator
from typing import TypeVar

import grpc
from google.protobuf.message import DecodeError, Message

from einwire.tensor.errors import Error, InvalidArgument
from einwire.wire import status

from ..runtime.residents import Failure, InheritedFailure

_log = logging.getLogger(__name__)
_M = TypeVar("_M", bound=Message)


def parse(kind: type[_M], encoded: bytes) -> _M:
    """Decode a message."""
    try:
        return kind.FromString(encoded)
    except DecodeError:
        raise InvalidArgument(f"the message is not a valid {kind.__name__}") from None


def failure_of(error: Exception) -> Failure:
    """Return what the client is told. The text of an unexpected error stays in the log."""
    _let_go(error)
    if isinstance(error, InheritedFailure):
        return Failure(error.failure.kind, f"an operand could not be computed, as {error}"[:600])
    if isinstance(error, Error):
        return Failure(type(error), status.details_of(error))
    _log.error("unexpected error", exc_info=error)
    return Failure(Error, "the server failed; its log has the details")


def _let_go(error: BaseException | None) -> None:
    """Drop the tensors in an error's frames now. In a cycle they would wait for the collector."""
    while error:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__


@contextlib.contextmanager
def as_status(context: grpc.ServicerContext) -> Iterator[None]:
    """End the call with the status of any error."""
    try:
        yield
    except grpc.RpcError as error:
        _let_go(error)
        raise  # The client has gone.
    except Exception as error:
        kind, message = failure_of(error)
    else:
        return
    # Outside the handler, so that the error and the tensors in its frames are already freed.
    context.abort(kind.code, message)
