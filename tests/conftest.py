import os
import sys
from pathlib import Path

import hypothesis
import pytest

import einwire
from einwire.v1.service_pb2_grpc import TensorServiceStub
from einwire_server.backends.cpu.backend import CpuBackend
from servers import GPU_MODEL, running

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        default="cpu",
        help="where the servers compute: cpu, cuda[:N], rocm[:N], cuda-model or rocm-model",
    )
    parser.addoption("--slow", action="store_true", help="also wait out sessions' real timeouts")


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not item.config.getoption("--slow"):
        pytest.skip("needs --slow")


def pytest_configure(config):
    for name in [name for name in os.environ if name.startswith("EINWIRE_")]:
        del os.environ[name]
    # Measured rates would make plans, slices and peaks depend on how busy the machine is.
    os.environ["EINWIRE_CALIBRATE"] = "false"
    device = config.getoption("--device")
    if device.endswith("-model"):
        os.environ["GPU_MODEL"] = device.removesuffix("-model")
        sys.path.insert(0, str(GPU_MODEL))
        os.environ["PYTHONPATH"] = str(GPU_MODEL)
    os.environ["EINWIRE_DEVICE"] = device.removesuffix("-model")


@pytest.fixture(scope="session", autouse=True)
def compiled():
    """A CPU backend with its kernels. Every server then finds them in the cache."""
    backend = CpuBackend(2)
    backend.load_kernels("now")
    return backend


@pytest.fixture(scope="session")
def device():
    return os.environ["EINWIRE_DEVICE"]


@pytest.fixture(scope="session")
def limit_flag(device):
    """The flag that bounds the memory in which the device under test computes."""
    return "--memory-limit" if device == "cpu" else "--device-memory-limit"


@pytest.fixture(scope="session")
def server():
    # An odd number of threads gives uneven tiles on any machine.
    with running("--threads=3") as server:
        yield server


@pytest.fixture(scope="session")
def client(server):
    with einwire.connect(server.address, timeout=120) as client:
        yield client


@pytest.fixture(scope="session")
def stub(server):
    with server.channel() as channel:
        yield TensorServiceStub(channel)


@pytest.fixture(scope="session")
def root():
    return Path(__file__).parent.parent
