"""The flags that say how to reach a server, which several commands share."""

import argparse
import os

from .._client import Client, connect, local
from ..wire.credentials import read_token


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare how to reach a server."""
    add = parser.add_argument
    add("--server", metavar="ADDRESS", help="HOST:PORT or unix:PATH (default: a private server)")
    add(
        "--token-file",
        metavar="FILE",
        default=os.environ.get("EINWIRE_TOKEN_FILE") or None,
        help="a file with the server's token [EINWIRE_TOKEN_FILE]",
    )
    add("--tls", action="store_true", help="use TLS, and trust the system's authorities")
    add("--tls-ca", metavar="FILE", help="use TLS, and trust the authorities in this PEM file")
    add("--tls-cert", metavar="FILE", help="this client's certificate, for mutual TLS")
    add("--tls-key", metavar="FILE", help="its private key")
    add("--timeout", type=float, metavar="SECONDS", help="give up after this long")


def open_client(arguments: argparse.Namespace) -> Client:
    """Connect to the server that was named, or start a private one."""
    if arguments.server is None:
        return local(device=os.environ.get("EINWIRE_DEVICE") or "auto", timeout=arguments.timeout)
    return connect(
        arguments.server,
        token=None if arguments.token_file is None else read_token(arguments.token_file),
        tls=arguments.tls_ca if arguments.tls_ca is not None else arguments.tls or None,
        cert=arguments.tls_cert,
        key=arguments.tls_key,
        timeout=arguments.timeout,
    )
