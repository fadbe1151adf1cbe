"""Start-up, a first build, info queries and scopes."""

import contextlib
import os
import secrets
import subprocess
import sys

import numpy as np
import pyopencl
import pyopencl.array
import pytest
from timing import Contender, Expected

import clcommons as cl

BATCH = 2000
READ_WRITE = pyopencl.mem_flags.READ_WRITE
TWICE = "kernel void twice(global int *x) { x[get_global_id(0)] *= 2; }"
DATA = "import sys, numpy as np; data = np.full(64, int(sys.argv[1]), 'i4')"
OURS = f"""{DATA}
import clcommons as cl
with cl.with_default(), cl.Program({TWICE!r}) as program, cl.wrap(data) as x:
    program["twice"](64, x)
    print(x.read()[-1])
"""
THEIRS = f"""{DATA}
import pyopencl as cl
device = next(d for p in cl.get_platforms() for d in p.get_devices() if d.name == sys.argv[2])
context = cl.Context([device])
queue = cl.CommandQueue(context)
x = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=data)
cl.Program(context, {TWICE!r}).build().twice(queue, (64,), None, x)
cl.enqueue_copy(queue, data, x)
print(data[-1])
"""


def test_new_process_to_first_result(compare, queue):
    # An installed package has its bytecode, so an editable one must be allowed to write it.
    installed = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}

    def process(script):
        def work(number):
            command = [sys.executable, "-c", script, str(number), queue.device.name]
            return subprocess.check_output(command, env=installed)

        return Contender(work, output=int)

    compare(
        "New process to first result",
        process(OURS),
        process(THEIRS),
        {"NumPy": process(f"{DATA}; print(2 * data[-1])")},
        expected=Expected(lambda number: 2 * number),
    )


def new_source(number):
    """A program of several kernels that no cache holds, since a name in it is random."""
    name = f"number_{secrets.token_hex(8)}"
    return f"constant int {name} = {number};\n" + "\n".join(
        f"kernel void k{n}(global int *x) {{ x[get_global_id(0)] = {name} + {n}; }}"
        for n in range(8)
    )


def test_first_build(compare, own, queue, their_queue, monkeypatch, tmp_path):
    """The launch is timed too, because a driver may put off compiling until then."""
    monkeypatch.setenv("CLCOMMONS_CACHE_DIR", str(tmp_path))
    x, their_x = own(cl.Buffer(64, np.int32)), pyopencl.array.empty(their_queue, 64, np.int32)

    def ours(number):
        with cl.Program(new_source(number)) as program:
            program["k0"](64, x)
            queue.finish()

    def theirs(number):
        program = pyopencl.Program(their_queue.context, new_source(number))
        program.build(cache_dir=str(tmp_path)).k0(their_queue, (64,), None, their_x.data)
        their_queue.finish()

    contenders = Contender(ours, output=x), Contender(theirs, output=their_x)
    compare("First build and launch of a program", *contenders, rounds=3)


def reading(subject, attribute):
    # The loop is compiled, because `getattr` would cost as much as the query.
    loop = f"def loop(subject):\n for _ in range({BATCH}): got = subject.{attribute}\n return got"
    exec(loop, namespace := {})
    return Contender(lambda _number: namespace["loop"](subject))


@pytest.mark.parametrize(
    ("what", "attribute", "value"),
    [
        ("device", "address_bits", 64),
        ("buffer", "flags", READ_WRITE),
        ("buffer", "reference_count", 1),
        ("event", "command_execution_status", pyopencl.command_execution_status.COMPLETE),
    ],
)
def test_info(compare, own, queue, their_queue, what, attribute, value):
    event, their_event = own(queue.marker()), pyopencl.enqueue_marker(their_queue)
    event.wait()
    their_event.wait()
    subjects = {
        "device": (queue.device, their_queue.device),
        "buffer": (own(cl.Buffer(64)), pyopencl.Buffer(their_queue.context, READ_WRITE, 64)),
        "event": (event, their_event),
    }[what]
    contenders = (reading(subject, attribute) for subject in subjects)
    compare(f"`{what}.{attribute}`", *contenders, expected=Expected(lambda _: value), batch=BATCH)


def is_released(their_buffer):
    """PyOpenCL tells only by refusing a second release."""
    try:
        their_buffer.release()
    except pyopencl.LogicError:
        return True
    return False


@pytest.mark.small
def test_with_release(compare, their_queue, their_pool):
    context, before = their_queue.context, cl.live_objects()

    def ours(_number):
        for _ in range(BATCH):
            with cl.with_release() as own:
                a, b = own(cl.Buffer(1024)), own(cl.Buffer(1024))
        return a, b

    def theirs(allocate, *arguments):
        def work(_number):
            for _ in range(BATCH):
                with contextlib.ExitStack() as stack:
                    stack.callback((a := allocate(*arguments)).release)
                    stack.callback((b := allocate(*arguments)).release)
            return a, b

        return Contender(work, output=lambda buffers: sum(map(is_released, buffers)))

    compare(
        "`with_release` of two new buffers",
        Contender(ours, output=lambda buffers: sum(buffer.released for buffer in buffers)),
        [theirs(their_pool.allocate, 1024), theirs(pyopencl.Buffer, context, READ_WRITE, 1024)],
        expected=Expected(lambda _: 2),
        batch=BATCH,
    )
    assert cl.live_objects() == before
