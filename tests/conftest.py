"""Every test runs under the leak tracker, and with a program cache of the run's own.

Tests use the device that `cl.best_device()` picks, so `CLCOMMONS_DRIVER` and `CLCOMMONS_DEVICE`
choose it. With no device they fail.
"""

import gc
import os
import re
import tempfile

import layer as test_layer
import pytest
from hypothesis import HealthCheck, settings
from support import KERNELS, eventually, pretend_discrete, settle

import clcommons as cl

pytest_plugins = ["clcommons.testing", "pytester"]

# Errors with which a driver answers a well-formed call.
HONEST_ANSWERS = {
    "CL_BUILD_PROGRAM_FAILURE",
    "CL_DEVICE_NOT_FOUND",
    "CL_INVALID_PROGRAM_EXECUTABLE",
    "CL_PROFILING_INFO_NOT_AVAILABLE",
}

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=int(os.environ.get("HYPOTHESIS_EXAMPLES", "60")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption(
        "--as-discrete",
        action="store_true",
        help="take the routes of a discrete GPU (staging, pinned copies) on any device",
    )


def pytest_configure(config):
    cache = tempfile.TemporaryDirectory(prefix="clcommons-cache-")
    config.add_cleanup(cache.cleanup)
    os.environ["CLCOMMONS_CACHE_DIR"] = cache.name
    if config.getoption("--as-discrete"):
        pretend_discrete()


def pytest_report_header():
    try:
        return f"device: {cl.best_device()!r}"
    except cl.NoDeviceError as error:
        return f"device: {error}"


@pytest.fixture(scope="session")
def layer(tmp_path_factory):
    """The counting layer lies under every test, and must end the run with nothing held."""
    layer = test_layer.install(tmp_path_factory.mktemp("layer"))
    yield layer
    gc.collect()
    settle()
    assert eventually(lambda: not layer.balance(), 5), layer.balance()


@pytest.fixture(autouse=True)
def _checked(layer, no_leaks, capfd):
    yield
    assert not layer.over_releases()
    assert not layer.left_unset()
    # Oclgrind reports bad calls, bad accesses and races on stderr only.
    output, errors = capfd.readouterr()
    print(output, end="")
    assert set(re.findall(r"\tError: +(\w+)", errors)) <= HONEST_ANSWERS, errors
    assert not re.search(r"data race|Invalid (read|write)|divergence", errors), errors
    assert "Traceback" not in errors, errors


@pytest.fixture(scope="session")
def device(layer):
    return cl.best_device()


@pytest.fixture(scope="session")
def shared_context(device):
    with cl.Context(device) as context:
        yield context


@pytest.fixture
def queue(shared_context):
    """A new queue as the current one. Contexts take long to make on a GPU, so that is shared."""
    with cl.Queue(shared_context) as queue, cl.with_queue(queue, wait=True):
        yield queue


@pytest.fixture(scope="session")
def program(shared_context):
    with cl.Program(KERNELS, context=shared_context) as program:
        for name in program:
            assert program[name].name == name
        yield program
