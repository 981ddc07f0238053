"""One device. The variable GPU_MODEL makes it "rocm", or gives it faults."""

import os

FAULTS = os.environ.get("GPU_MODEL", "").split()
is_hip = "rocm" in FAULTS


def getDeviceCount():
    return 1


def getDeviceProperties(device):
    return {"name": b"NumPy model of a GPU", "major": 9, "minor": 0, "totalGlobalMem": 8 << 30}


def driverGetVersion():
    return 13000


def runtimeGetVersion():
    return 13000
