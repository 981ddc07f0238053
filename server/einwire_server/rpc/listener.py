"""The gRPC server, and the address that it listens on."""

import contextlib
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import unquote

import grpc
from grpc_reflection.v1alpha import reflection

from einwire.tensor.errors import InvalidArgument, Unavailable, quoted
from einwire.wire import settings
from einwire.wire.frames import MESSAGE_LIMIT_BYTES

from .service import TensorService

# Each open stream holds a thread. Past this many calls, new ones are refused rather than queued.
_MOST_CALLS = 1024
# A request somewhat past the unary limit still arrives, so that its refusal can name the stream.
_OVERSIZE_FACTOR = 2


def listen(service: TensorService, address: str, unary_limit_bytes: int) -> tuple[grpc.Server, str]:
    """Start serving, and return the server and its real address."""
    message_bytes = max(MESSAGE_LIMIT_BYTES, _OVERSIZE_FACTOR * unary_limit_bytes)
    server = grpc.server(
        ThreadPoolExecutor(_MOST_CALLS, "einwire-rpc"),
        handlers=[service.handler()],
        maximum_concurrent_rpcs=_MOST_CALLS,
        options=[
            *settings.WINDOW_OPTIONS,
            *settings.KEEPALIVE_OPTIONS,
            ("grpc.max_receive_message_length", min(message_bytes, (1 << 31) - 1)),
            # By default a second server would share the port, and get some of the calls.
            ("grpc.so_reuseport", 0),
        ],
    )
    reflection.enable_server_reflection([settings.SERVICE, reflection.SERVICE_NAME], server)
    if address.startswith("unix:"):
        _check_socket_path(Path(unquote(address.removeprefix("unix:").removeprefix("//"))))
        _bind(server, address)
    else:
        match = re.fullmatch(r"(\[[^]]+\]|[^:/\s]+):([0-9]{1,5})", address)
        if not match or int(match[2]) > 65535:
            raise InvalidArgument(f"--listen takes HOST:PORT or unix:PATH, not {quoted(address)}")
        _check_port(match[1].strip("[]"), int(match[2]), address)
        address = f"{match[1]}:{_bind(server, address)}"
    server.start()
    return server, address


def _bind(server: grpc.Server, address: str) -> int:
    try:
        return server.add_insecure_port(address)
    except RuntimeError:
        raise Unavailable(f"cannot listen on {address}") from None


def _check_port(host: str, port: int, address: str) -> None:
    """Try the address first, because gRPC does not say why it cannot bind one."""
    try:
        family, _, _, _, target = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        with socket.socket(family) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(target)
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise Unavailable(f"cannot listen on {address}: {reason}") from None


def _check_socket_path(path: Path) -> None:
    """Refuse a path that is in use, which gRPC would take over, and say why one cannot be bound."""
    with socket.socket(socket.AF_UNIX) as probe:
        try:
            if path.is_socket():
                with contextlib.suppress(ConnectionRefusedError):
                    probe.connect(str(path))
                    raise OSError("another server is listening there")
            else:
                probe.bind(str(path))
                path.unlink()
        except OSError as error:
            raise Unavailable(f"cannot listen on unix:{path}: {error.strerror or error}") from None
