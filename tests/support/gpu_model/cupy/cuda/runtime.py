"""One device. The variable GPU_MODEL makes it "rocm", or gives it faults."""

import os
import threading

FAULTS = os.environ.get("GPU_MODEL", "").split()
is_hip = "rocm" in FAULTS
# With the fault "fatal", allocating this many bytes breaks the device for good.
FATAL_BYTES = 4444
broken = threading.Event()


class CUDARuntimeError(RuntimeError):
    pass


def check_status():
    if broken.is_set():
        raise CUDARuntimeError("cudaErrorIllegalAddress: an illegal memory access was encountered")


def getDeviceCount():
    return 1


def getDeviceProperties(device):
    return {"name": b"NumPy model of a GPU", "major": 9, "minor": 0, "totalGlobalMem": 8 << 30}


def driverGetVersion():
    return 13000


def runtimeGetVersion():
    return 13000
