"""The same slices, on Dask's workers."""

from typing import TYPE_CHECKING

from einwire.tensor.errors import Unsupported

from ..backends.base import Backend
from ..settings import Settings

if TYPE_CHECKING:
    from .connection import Cluster


def open_cluster(backend: Backend, settings: Settings) -> "Cluster":
    """Start workers or join a scheduler, and return once there is a worker to compute on."""
    try:
        from .connection import Cluster
    except ModuleNotFoundError as error:
        raise Unsupported(
            f"workers need einwire's 'cluster' extra, and {error.name} is not installed"
        ) from None
    return Cluster(backend, settings)
