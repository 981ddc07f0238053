"""Run a server."""

import argparse
import os

from ..wire.settings import DEFAULT_ADDRESS

# Flag, placeholder, help. The server's Settings holds the defaults and checks the values.
_FLAGS = (
    ("listen", "ADDRESS", f"HOST:PORT or unix:PATH (default {DEFAULT_ADDRESS})"),
    ("device", "DEVICE", "auto, cpu, cuda[:N] or rocm[:N] (default auto)"),
    ("threads", "N", "CPU threads (default: every core that the process may use)"),
    ("memory-limit", "SIZE", "host memory for all calls, such as 8GiB (default 75%%)"),
    ("device-memory-limit", "SIZE", "GPU memory for all calls (default 90%%)"),
    ("unary-limit", "SIZE", "the largest unary request or reply (default 4MiB)"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the flags, each of which can also be set by a variable."""
    for flag, placeholder, text in _FLAGS:
        variable = f"EINWIRE_{flag.upper().replace('-', '_')}"
        parser.add_argument(
            f"--{flag}",
            metavar=placeholder,
            default=os.environ.get(variable) or None,
            help=f"{text} [{variable}]",
        )


def run(arguments: argparse.Namespace) -> None:
    """Serve until a signal says to stop."""
    from einwire_server import launch

    names = (flag.replace("-", "_") for flag, _, _ in _FLAGS)
    launch.serve({name: getattr(arguments, name) for name in names})
