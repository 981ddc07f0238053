"""Check each engine on this machine against NumPy, and print a report for a bug ticket."""

import argparse
import os


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the flags."""
    parser.add_argument(
        "--device",
        default=os.environ.get("EINWIRE_DEVICE") or "auto",
        help="auto, cpu, cuda[:N] or rocm[:N] (default auto) [EINWIRE_DEVICE]",
    )


def run(arguments: argparse.Namespace) -> None:
    """Run the checks, and fail if any does."""
    from einwire_server import launch

    with launch.needing_the_server_extra():
        from einwire_server import doctor

    doctor.report(arguments.device)
