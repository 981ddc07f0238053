"""Lending threads to BLAS, which is otherwise held at one.

The count is the whole process's. So while a large factorisation runs, the products in other calls'
tiles share its threads.
"""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

import threadpoolctl

_lock = threading.Lock()
# The count that each running factorisation asked for.
_loans: list[int] = []


@contextlib.contextmanager
def lent(threads: int) -> Iterator[None]:
    """Let BLAS and LAPACK use this many threads."""
    with _lock:
        _loans.append(threads)
        _apply()
    try:
        yield
    finally:
        with _lock:
            _loans.remove(threads)
            _apply()


@functools.cache
def scipy_linalg() -> Any:
    """Load SciPy's LAPACK, which takes time and memory and may bring a second BLAS."""
    import scipy.linalg

    with _lock:
        _libraries.cache_clear()
        _apply()
    return scipy.linalg


@functools.cache
def _libraries() -> Any:
    return threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers


def _apply() -> None:
    for library in _libraries():
        library.set_num_threads(max(_loans, default=1))
