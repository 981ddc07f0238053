"""Show a server's devices, types and limits."""

import argparse
import dataclasses
import json

from . import connection


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the flags."""
    parser.add_argument("--json", action="store_true", help="print JSON in place of tables")
    connection.add_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    """Print the capabilities."""
    with connection.open_client(arguments) as client:
        found = client.capabilities()
    print(json.dumps(dataclasses.asdict(found), indent=2) if arguments.json else found)
