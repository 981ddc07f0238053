"""Who may call: a bearer token, TLS and client certificates."""

import hashlib
import hmac
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import grpc
from grpc_health.v1 import health

from einwire.tensor.errors import InvalidArgument, Unauthenticated
from einwire.wire import credentials

from .calls import Calls


class Access:
    """The checked credentials of one server."""

    def __init__(
        self,
        token_file: str | None,
        cert: str | None,
        key: str | None,
        client_ca: str | None,
        calls: Calls,
    ) -> None:
        self.has_token = token_file is not None
        self.is_anonymous = token_file is None and client_ca is None
        self.interceptors: list[Any] = []
        if token_file is not None:
            self.interceptors.append(_TokenGuard(credentials.read_token(token_file), calls))
        self.tls: grpc.ServerCredentials | None = None
        if cert is not None or key is not None:
            self.tls = grpc.ssl_server_credentials(
                [credentials.read_identity(cert, key)],
                None if client_ca is None else credentials.read_authorities(client_ca),
                require_client_auth=client_ca is not None,
            )
        elif client_ca is not None:
            raise InvalidArgument("--tls-client-ca needs --tls-cert and --tls-key")


class _TokenGuard(grpc.ServerInterceptor):
    def __init__(self, token: str, calls: Calls) -> None:
        self._digest, self._calls = _digest(token), calls
        # As a stream, so that a stranger's message is never read.
        self._refusal: Any = grpc.stream_stream_rpc_method_handler(self._refuse)

    def intercept_service(
        self, continuation: Callable[[Any], Any], handler_call_details: grpc.HandlerCallDetails
    ) -> Any:
        is_health = handler_call_details.method.startswith(f"/{health.SERVICE_NAME}/")
        shown = dict(handler_call_details.invocation_metadata).get(credentials.TOKEN_KEY, "")
        scheme, _, token = str(shown).strip().partition(" ")
        is_right = hmac.compare_digest(_digest(token.strip()), self._digest)
        if is_health or (is_right and scheme.lower() == "bearer"):
            return continuation(handler_call_details)
        return self._refusal

    def _refuse(self, _requests: Iterator[bytes], context: grpc.ServicerContext) -> NoReturn:
        # The method's name is the stranger's own text, so it is no label.
        self._calls.record("unknown", Unauthenticated.code.name, 0.0)
        context.abort(
            Unauthenticated.code,
            "the token is missing or wrong; pass token= or --token-file, or send the metadata "
            "'authorization: Bearer TOKEN'",
        )


def _digest(token: str) -> bytes:
    """Hash first, so that the time of the comparison does not tell even the length."""
    return hashlib.sha256(token.encode(errors="replace")).digest()
