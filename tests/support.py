"""What several test modules need."""

import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import pytest

import clcommons as cl
from clcommons.devices import quirks
from clcommons.execution import dispatcher
from clcommons.objects import workers

ROOT = Path(__file__).parents[1]

KERNELS = """
kernel void scale(global const float *x, global float *y, float a) {
    y[get_global_id(0)] = a * x[get_global_id(0)];
}
kernel void add(global int *x, int n) { x[get_global_id(0)] += n; }
kernel void set(global int *x, int n) { x[get_global_id(0)] = n; }
kernel void copy(global const int *x, global int *y) { y[get_global_id(0)] = x[get_global_id(0)]; }
kernel void ids(global int *out) {
    size_t x = get_global_id(0) - get_global_offset(0), y = get_global_id(1) - get_global_offset(1);
    out[y * get_global_size(0) + x] = 100 * get_global_id(1) + get_global_id(0);
}
kernel void reverse(global int *x, local int *tile) {
    tile[get_local_id(0)] = x[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    x[get_global_id(0)] = tile[get_local_size(0) - 1 - get_local_id(0)];
}
/* Spins, and then sets every element. */
kernel void slow_set(global int *x, int count, int value, long rounds) {
    uint state = value;
    for (long i = 0; i < rounds; i++) state = (state ^ state >> 7) * 1664525u + 1013904223u;
    for (int i = 0; i < count; i++) x[i] = value + (state == 12345 && rounds == 12345);
}
"""


def ints(values):
    return cl.wrap(values, np.int32)


def careless():
    """A line that every compiler warns of. Unique, since NVIDIA's own cache forgets the log."""
    return f"global int *careless_{time.time_ns()}(global const int *p) {{ return p; }}"


def is_simulator():
    return "Oclgrind" in cl.best_device().name


def is_emulated():
    """Whether the processor is qemu's, on which everything takes about ten times as long."""
    return "QEMU_LD_PREFIX" in os.environ


def require(condition, capability):
    if not condition:
        pytest.skip(f"the device lacks {capability}")


on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it is about Linux's loaders")
on_posix = pytest.mark.skipif(os.name != "posix", reason="Windows has no such thing")


def is_rusticl():
    return cl.best_device().platform.name == "rusticl"


def require_dtype(dtype):
    require(np.dtype(dtype).char not in "dD" or has("double_fp_config"), "doubles")


def require_warnings():
    require(not is_rusticl(), "a log for builds that succeed")


def require_live_status():
    require_concurrency()
    require("llvmpipe" not in cl.best_device().name, "an event's status while its kernel runs")


def require_concurrency():
    require(not is_simulator(), "threads of its own: it runs kernels in the caller's")


def has(key):
    """The device's answer, or nothing if it is too old to have one."""
    return cl.best_device().info().get(key)


def rounds(seconds):
    """About how many rounds of `slow_set` take this long."""
    if is_simulator():
        return 10
    return int(seconds * (6e8 if cl.DeviceType.CPU in cl.best_device().type else 1.2e8))


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.001)
    return condition()


def settle():
    """Wait until the library's threads have nothing left to do."""
    crew = [workers.callbacks, workers.transfers, workers.postponed_releases, workers.slow_releases]
    assert eventually(lambda: not dispatcher.watches and not any(w.unfinished for w in crew))


def pretend_discrete():
    quirks.is_discrete = lambda device: True
    os.environ["CLCOMMONS_TEST_AS_DISCRETE"] = "1"


def run_python(*arguments, timeout=120, cwd=None, **environment):
    variables = os.environ | environment
    variables["PYTHONPATH"] = os.pathsep.join(
        filter(None, [str(ROOT / "tests"), variables.get("PYTHONPATH")])
    )
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        env={name: str(value) for name, value in variables.items() if value is not None},
        capture_output=True,
        text=True,
        timeout=timeout * (10 if is_emulated() else 1),
        cwd=cwd,
        check=False,
    )


_PRELUDE = """
import gc, os, signal, sys, threading, time
import numpy as np
import clcommons as cl
from support import KERNELS, ints, pretend_discrete, rounds
if os.environ.get("CLCOMMONS_TEST_AS_DISCRETE"):
    pretend_discrete()
"""


def run_script(script, **options):
    return run_python("-c", _PRELUDE + textwrap.dedent(script), **options)


def output_of(script, **options):
    """Run a script whose failure could be a crash or a hang, and give what it printed."""
    done = run_script(script, **options)
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    assert "Exception ignored" not in done.stderr, done.stderr
    return done.stdout.strip()
