"""Compares clcommons with its rivals, prints the ratios of the medians, and saves the run.

The device is the one that `cl.best_device()` picks. PyOpenCL gets its own queue in the same
context, because a GPU takes over 100 µs to switch between two.
"""

import datetime
import json
import os
import platform
import re
import sys
import tempfile
from pathlib import Path

import figures
import pyopencl
import pyopencl.tools
import pytest
from timing import Expected, median_seconds

import clcommons as cl

RUN = {"rows": {}}
LIBRARIES = {"clcommons": "clcommons", "pyopencl": "PyOpenCL", "numpy": "NumPy", "cupy": "CuPy"}


def pytest_addoption(parser):
    parser.addoption(
        "--save-as",
        metavar="NAME",
        help="save the run as benchmarks/results/NAME.json, or at NAME if that ends in .json",
    )
    parser.addoption(
        "--seconds",
        type=float,
        default=0.3,
        help="the least time for each benchmark; those marked `small` get four times as much",
    )


def pytest_configure(config):
    # First calls are timed, so no cache of compiled kernels may be warm.
    caches = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    config.add_cleanup(caches.cleanup)
    for variable in ("CLCOMMONS_CACHE_DIR", "POCL_CACHE_DIR", "CUDA_CACHE_PATH"):
        os.environ[variable] = os.path.join(caches.name, variable)
    config.addinivalue_line("markers", "small: everyday work on small buffers, all overhead")
    # NVIDIA's compiler has a remark on every kernel, which PyOpenCL passes on.
    config.addinivalue_line("filterwarnings", "ignore::pyopencl.CompilerWarning")


def processor_name():
    listing = Path("/proc/cpuinfo")
    found = listing.exists() and re.search(r"model name\s*: (.+)", listing.read_text())
    return found[1] if found else platform.processor() or platform.machine()


def describe(device):
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    return {
        "date": datetime.date.today().isoformat(),
        "device": device.name,
        "driver": f"{device.platform.name} {device.driver_version}",
        "host": f"{processor_name()}, {cores} cores, {platform.system()}",
    }


def versions():
    modules = {name: sys.modules[key] for key, name in LIBRARIES.items() if key in sys.modules}
    return {"Python": platform.python_version()} | {
        name: module.__version__ for name, module in modules.items()
    }


@pytest.fixture(scope="session")
def queue():
    with cl.with_default() as queue:
        RUN.update(describe(queue.device))
        yield queue


@pytest.fixture(scope="session")
def is_cpu(queue):
    return cl.DeviceType.CPU in queue.device.type


@pytest.fixture
def own(queue):
    with cl.with_release() as own:
        yield own


@pytest.fixture(scope="session")
def their_queue(queue):
    return pyopencl.CommandQueue(pyopencl.Context.from_int_ptr(cl.current_context().int_ptr))


@pytest.fixture
def their_pool(their_queue):
    return pyopencl.tools.MemoryPool(pyopencl.tools.ImmediateAllocator(their_queue))


@pytest.fixture
def compare(request, queue):
    seconds = request.config.getoption("--seconds")
    if request.node.get_closest_marker("small"):
        seconds *= 4

    def compare(title, ours, theirs, others=None, *, expected=None, batch=1, rounds=5, nbytes=0):
        """Time the contenders, and add a row to the run.

        Args:
            theirs: PyOpenCL at its best. Where the best form depends on the device, a list of
                them, of which the fastest counts.
            others: More contenders, by name.
            expected: By default, the result or its last element must be the turn's number.
            batch: How many operations a turn does.
            rounds: The least number of timed turns for each contender.
            nbytes: The size of a transfer whose rate is worth showing.
        """
        forms = theirs if isinstance(theirs, list) else [theirs]
        entries = [(figures.OURS, ours), *((figures.BEST, form) for form in forms)]
        entries += (others or {}).items()
        medians = median_seconds(entries, expected or Expected(), rounds, seconds)
        row = {}
        for (name, _), median in zip(entries, medians, strict=True):
            each = float(f"{median / batch:.4g}")
            row[name] = min(each, row.get(name, each))
        RUN["rows"][title] = {"seconds": row, "nbytes": nbytes}
        return RUN["rows"][title]

    return compare


def save(name):
    path = Path(name) if name.endswith(".json") else figures.RESULTS / f"{name}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    text = json.dumps(RUN | {"versions": versions()}, indent=1, ensure_ascii=False)
    path.write_text(text + "\n", "utf-8")
    return path


def pytest_terminal_summary(terminalreporter, config):
    if not RUN["rows"]:
        return
    terminalreporter.section(f"{RUN['device']}: above 1x, clcommons is faster")
    terminalreporter.write_line(figures.every_figure(RUN))
    if name := config.getoption("--save-as"):
        terminalreporter.write_line(f"\nSaved as {save(name)}")
