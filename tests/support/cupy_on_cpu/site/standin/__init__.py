"""The parts of the stand-ins that are written in Python.

The words in the variable CUPY_ON_CPU choose a platform and faults:

cuda                        einwire sees CUDA, with models of cuBLAS's GEMM and of cuTENSOR
no-cutensor                 cuTENSOR is not installed
pool                        CuPy keeps its memory pool, which hides overruns and peaks
no-device-0                 opening a context on GPU 0 ends the process
no-null-stream              so does work on the null stream
fatal                       allocating 4444 bytes breaks the device for good
skip:NAME                   the kernel of this name does nothing
silent-tf32                 float32 products are less precise than asked
refuse-large                cuTENSOR and the int8 GEMM turn down extents above 30
libraries-cannot-allocate   products with extents above 30 find no memory
arch-mismatch               they need another architecture
no-blas                     so does creating a BLAS handle on CUDA
"""

import os
import types

OPTIONS = os.environ.get("CUPY_ON_CPU", "").split()


def install(cupy):
    from . import blas, cublas, memory

    blas.serve_hipblas()
    if "pool" not in OPTIONS:
        memory.replace_pool()
    if "cuda" in OPTIONS:
        # CuPy's own modules keep the real ones, which they have already imported.
        runtime = types.SimpleNamespace(**{**vars(cupy.cuda.runtime), "is_hip": False})
        cupy.cuda.runtime, cupy.cuda.cublas = runtime, cublas
