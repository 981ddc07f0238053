"""The library rows on the CPU."""

import numpy as np

from ...plan.steps import Step
from .. import library

FUNCTIONS = library.FUNCTIONS


def bind(step: Step) -> library.Function:
    """Return what carries out a CALL, given an array for each of its views."""
    return library.bind(FUNCTIONS, np, step)
