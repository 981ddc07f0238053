"""What is kept of an error. Not the error itself, which pins its frames and their tensors."""

import logging
import traceback
from typing import NamedTuple

from einwire.tensor.errors import Error
from einwire.wire import status

_log = logging.getLogger(__name__)


class Failure(NamedTuple):
    """What a client is told, and what a handle holds if its operation failed."""

    kind: type[Error]
    message: str

    def within(self, name: str) -> "Failure":
        """Say which operation failed, for those that depend on it."""
        return Failure(self.kind, f"{name[:60]} failed: {self.message}")


class InheritedFailure(Exception):
    """An operand is the result of an operation that failed."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


def failure_of(error: Exception) -> Failure:
    """Return what the client is told. The text of an unexpected error stays in the log."""
    let_go(error)
    if isinstance(error, InheritedFailure):
        return Failure(error.failure.kind, f"an operand could not be computed, as {error}"[:600])
    if isinstance(error, Error):
        return Failure(type(error), status.details_of(error))
    _log.error("unexpected error", exc_info=error)
    return Failure(Error, "the server failed; its log has the details")


def let_go(error: BaseException | None) -> None:
    """Drop the tensors in an error's frames now. In a cycle they would wait for the collector."""
    while error:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__
