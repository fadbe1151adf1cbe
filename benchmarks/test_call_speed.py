"""Start-up, info queries and scopes."""

import contextlib
import os
import subprocess
import sys

import pyopencl
import pytest

import clcommons as cl

BATCH = 2000
TWICE = "kernel void twice(global float *x) { x[get_global_id(0)] *= 2; }"
OURS = f"""
import numpy as np, clcommons as cl
with cl.with_default(), cl.Program({TWICE!r}) as program, cl.wrap(np.ones(64, "f4")) as x:
    program["twice"](64, x)
    assert x.read()[0] == 2
"""
THEIRS = f"""
import sys, numpy as np, pyopencl as cl
device = next(d for p in cl.get_platforms() for d in p.get_devices() if d.name == sys.argv[1])
context = cl.Context([device])
queue, data = cl.CommandQueue(context), np.ones(64, "f4")
x = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=data)
cl.Program(context, {TWICE!r}).build().twice(queue, (64,), None, x)
cl.enqueue_copy(queue, data, x)
assert data[0] == 2
"""


def test_new_process_to_first_result(compare, benchmark, queue):
    # An installed package has its bytecode, so an editable one must be allowed to write it.
    installed = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}

    def process(script):
        return lambda: subprocess.run(
            [sys.executable, "-c", script, queue.device.name], check=True, env=installed
        )

    rivals = {"PyOpenCL": process(THEIRS), "numpy": process("import numpy")}
    compare("New process to first result, above `import numpy`", process(OURS), rivals, rounds=31)
    seconds = benchmark.extra_info["seconds"]
    baseline = seconds.pop("numpy")
    seconds.update({name: taken - baseline for name, taken in seconds.items()})


def reading(subject, attribute):
    loop = f"def loop(subject):\n for _ in range({BATCH}): subject.{attribute}"
    exec(loop, namespace := {})
    return lambda: namespace["loop"](subject)


@pytest.mark.parametrize(
    ("what", "attribute"),
    [
        ("device", "max_compute_units"),
        ("buffer", "flags"),
        ("buffer", "reference_count"),
        ("event", "command_execution_status"),
    ],
)
def test_info(compare, queue, their_queue, what, attribute):
    with cl.Buffer(64) as x, x.enqueue_fill(0) as event:
        their_event = pyopencl.enqueue_marker(their_queue)
        their_buffer = pyopencl.Buffer(their_queue.context, pyopencl.mem_flags.READ_WRITE, 64)
        event.wait()
        their_event.wait()
        ours, theirs = {
            "device": (queue.device, their_queue.device),
            "buffer": (x, their_buffer),
            "event": (event, their_event),
        }[what]
        compare(
            f"`{what}.{attribute}`",
            reading(ours, attribute),
            {"PyOpenCL": reading(theirs, attribute)},
            BATCH,
        )
        assert getattr(ours, attribute) == getattr(theirs, attribute)


def test_with_release(compare, their_queue):
    context, flags, before = their_queue.context, pyopencl.mem_flags.READ_WRITE, cl.live_objects()

    def ours():
        for _ in range(BATCH):
            with cl.with_release() as own:
                own(cl.Buffer(1024))
                own(cl.Buffer(1024))

    def theirs():
        for _ in range(BATCH):
            with contextlib.ExitStack() as stack:
                stack.callback(pyopencl.Buffer(context, flags, 1024).release)
                stack.callback(pyopencl.Buffer(context, flags, 1024).release)

    compare("`with_release` of two new buffers", ours, {"PyOpenCL and `ExitStack`": theirs}, BATCH)
    assert cl.live_objects() == before
