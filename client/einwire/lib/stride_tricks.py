"""`numpy.lib.stride_tricks`, without `as_strided`."""

from .._array.extras.arranging import sliding_window_view

__all__ = ["sliding_window_view"]
