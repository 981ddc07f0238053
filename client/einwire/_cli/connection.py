"""The --server flag, which several commands share."""

import argparse
import os

from .._client import Client, connect, local


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare how to reach a server."""
    add = parser.add_argument
    add("--server", metavar="ADDRESS", help="HOST:PORT or unix:PATH (default: a private server)")
    add("--timeout", type=float, metavar="SECONDS", help="give up after this long")


def open_client(arguments: argparse.Namespace) -> Client:
    """Connect to the server that was named, or start a private one."""
    if arguments.server is None:
        return local(device=os.environ.get("EINWIRE_DEVICE") or "auto", timeout=arguments.timeout)
    return connect(arguments.server, timeout=arguments.timeout)
