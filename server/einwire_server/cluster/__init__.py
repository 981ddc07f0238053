"""The same slices, on Dask's workers."""

from typing import TYPE_CHECKING

from einwire.tensor.errors import Unsupported

from ..backends.base import Backend

if TYPE_CHECKING:
    from .connection import Cluster


def open_cluster(
    backend: Backend, workers: int | None, scheduler: str, threads: int | None
) -> "Cluster":
    """Start workers or join a scheduler, and return once there is a worker to compute on."""
    try:
        from .connection import Cluster
    except ModuleNotFoundError as error:
        raise Unsupported(
            f"workers need einwire's 'cluster' extra, and {error.name} is not installed"
        ) from None
    return Cluster(backend, workers, scheduler, threads)
