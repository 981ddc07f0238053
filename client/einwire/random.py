"""Random numbers that are made on the server."""

from ._array.generator import default_rng

__all__ = ["default_rng"]
