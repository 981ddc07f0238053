"""Show how an einsum would run and what it would cost, without any data."""

import argparse
import re

from ..tensor import precision, subscripts
from ..tensor.descriptor import Descriptor
from ..tensor.errors import InvalidArgument, quoted
from . import connection

_SIZE = r"[0-9]{1,30}"
# 512x64, or a Python shape such as (512, 64) or (512,).
_SHAPE = re.compile(rf"({_SIZE}([x\u00d7*]{_SIZE})*)|[(\[]({_SIZE},)*({_SIZE})?[)\]]|", re.I)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments."""
    add = parser.add_argument
    add("subscripts", help="an equation such as 'ij,jk->ik'")
    add("shapes", nargs="+", metavar="SHAPE", help="such as 512x64, or '()' for a scalar")
    add("--dtype", default="float32", metavar="TYPE", help="the operands' type (default float32)")
    add("--compute", choices=precision.COMPUTE_TYPES, help="the least precision to compute in")
    add("--memory-limit", metavar="SIZE", help="slice the work to fit in this much, such as 8GiB")
    connection.add_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    """Print the plan."""
    shapes = [_shape(text, f"operand {i}") for i, text in enumerate(arguments.shapes)]
    operands = [Descriptor(arguments.dtype, shape) for shape in shapes]
    subscripts.resolve(subscripts.parse(arguments.subscripts), shapes)
    with connection.open_client(arguments) as client:
        print(
            client.explain(
                arguments.subscripts,
                *operands,
                compute=arguments.compute,
                memory_limit=arguments.memory_limit,
                order="C",
            )
        )


def _shape(text: str, what: str) -> list[int]:
    # Outside brackets a comma could as well separate thousands, so it is not guessed at.
    if not _SHAPE.fullmatch(re.sub(r"\s*([^\s\d])\s*", r"\1", text.strip())):
        raise InvalidArgument(
            f"{what}: {quoted(text)} is not a shape such as 512x64 or '(512, 64)'"
        )
    return [int(size) for size in re.findall(_SIZE, text)]
