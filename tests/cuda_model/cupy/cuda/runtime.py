"""One device."""

is_hip = False


def getDeviceCount():
    return 1


def getDeviceProperties(device):
    return {"name": b"NumPy model of a GPU", "major": 9, "minor": 0, "totalGlobalMem": 8 << 30}
