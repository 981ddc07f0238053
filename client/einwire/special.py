"""Special functions, where SciPy looks for those of a namespace."""

from ._array.special import erf

__all__ = ["erf"]
