"""What libraries look up in `numpy.lib`."""

from . import stride_tricks

__all__ = ["stride_tricks"]
