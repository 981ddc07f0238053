import os
from pathlib import Path

import hypothesis
import pytest

import einwire
import simulated as stand_ins
from einwire.v1.service_pb2_grpc import TensorServiceStub
from einwire_server.backends.cpu.backend import CpuBackend
from servers import running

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
        help="where the servers compute: cpu, cuda[:N] or rocm[:N]",
    )
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "simulated" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not item.config.getoption("--slow"):
        pytest.skip("needs --slow")


def pytest_configure(config):
    for name in [name for name in os.environ if name.startswith("EINWIRE_")]:
        del os.environ[name]
    # Measured rates would make plans, slices and peaks depend on how busy the machine is.
    os.environ["EINWIRE_CALIBRATE"] = "false"
    # SciPy reads this once, when it is imported.
    os.environ["SCIPY_ARRAY_API"] = "1"
    os.environ["EINWIRE_DEVICE"] = config.getoption("--device")


@pytest.fixture(scope="session", autouse=True)
def _compile_first(request, device):
    if device == "cpu":
        request.getfixturevalue("compiled")


@pytest.fixture(scope="session")
def compiled():
    """A CPU backend with its kernels. Every server then finds them in the cache."""
    backend = CpuBackend(2)
    backend.load_kernels("now")
    return backend


@pytest.fixture(scope="session")
def device():
    return os.environ["EINWIRE_DEVICE"]


@pytest.fixture(scope="session")
def simulated():
    """A function of a platform and faults, that gives the variables for CuPy on the CPU."""
    if not stand_ins.is_built():
        pytest.skip("needs the stand-ins that `make test-all` builds")
    return stand_ins.environment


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
