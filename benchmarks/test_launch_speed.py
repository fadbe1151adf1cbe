"""One launch, to completion, with arguments that change between calls."""

import ctypes
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyopencl
import pyopencl.array
import pyopencl.cltypes
import pytest

import clcommons as cl
from clcommons.raw import ffi, lib

SIZE, BATCH = 64, 2000
SOURCE = f"""
#define I get_global_id(0)
kernel void one(global float *out) {{ out[I] = 1; }}
kernel void four(global const float *x, global const float *y, global float *out, float a) {{
    out[I] = a * x[I] + y[I];
}}
kernel void sixteen(global float *out, {", ".join(f"global const float *x{n}" for n in range(7))},
                    {", ".join(f"float a{n}" for n in range(8))}) {{
    out[I] = a7 + {" + ".join(f"a{n} * x{n}[I]" for n in range(7))};
}}
kernel void spin(global uint *state, int rounds) {{
    uint x = *state;
    while (rounds--) x = (x ^ x >> 7) * 1664525u + 1013904223u;
    *state = x;
}}
kernel void vector(global float *out, float4 v) {{ out[I] = v.x + v.w; }}
kernel void tiled(global float *out, local float *tile, float a) {{
    tile[get_local_id(0)] = a;
    barrier(CLK_LOCAL_MEM_FENCE);
    out[I] = tile[0];
}}
"""
LAST = BATCH - 1
F32 = np.float32


@pytest.fixture(scope="module")
def program(queue):
    with cl.Program(SOURCE) as program:
        yield program


@pytest.fixture(scope="module")
def their_kernel(their_queue):
    program = pyopencl.Program(their_queue.context, SOURCE).build()

    def make(name, scalars=None):
        kernel = pyopencl.Kernel(program, name)
        if scalars:
            kernel.set_scalar_arg_dtypes(scalars)
        return kernel

    return make


@pytest.fixture
def buffers(queue):
    with cl.with_release([cl.wrap(np.ones(SIZE, F32)) for _ in range(16)]) as buffers:
        yield buffers


@pytest.fixture
def theirs(their_queue):
    return [pyopencl.array.to_device(their_queue, np.ones(SIZE, F32)).data for _ in range(16)]


def turns(buffers, count):
    """A batch's scalars, each with one of two sets of `count` buffers."""
    sets = buffers[:count], buffers[count : 2 * count]
    return [(*sets[turn % 2], float(turn)) for turn in range(BATCH)]


@pytest.fixture
def bare_c(tmp_path, queue, program, buffers):
    library = tmp_path / "floor.so"
    source = Path(__file__).with_name("floor.c")
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", library], check=True)
    launch_all = ctypes.CDLL(library).launch_all
    table = lib.clc_table
    calls = [table.clSetKernelArg, table.clEnqueueNDRangeKernel, table.clFinish]
    with cl.with_release() as own:
        addresses = [int(ffi.cast("uintptr_t", call)) for call in calls]
        addresses += [own(cl.Queue()).int_ptr, own(cl.Kernel(program, "four")).int_ptr]
        handles = (ctypes.c_void_p * 6)(*(own(cl.wrap(b.read())).int_ptr for b in buffers[:6]))

        def run():
            assert not launch_all(
                *map(ctypes.c_void_p, addresses), handles, ctypes.c_size_t(SIZE), BATCH
            )

        yield run


def four_arguments(kernel, queue, work):
    for x, y, out, a in work:
        kernel(SIZE, x, y, out, a)
    queue.finish()


def their_four_arguments(kernel, queue, work, typed=False):
    for x, y, out, a in work:
        kernel(queue, (SIZE,), None, x, y, out, F32(a) if typed else a)
    queue.finish()


def test_three_buffers_and_a_scalar(
    compare, queue, their_queue, program, their_kernel, buffers, theirs, bare_c
):
    ours, work = turns(buffers, 3), turns(theirs, 3)
    plain, tuned = their_kernel("four"), their_kernel("four", [None, None, None, F32])
    rivals = {
        "PyOpenCL": lambda: their_four_arguments(plain, their_queue, work, True),
        "tuned": lambda: their_four_arguments(tuned, their_queue, work),
        "bare C": bare_c,
    }
    kernel = program["four"]
    compare("Launch, 4 arguments", lambda: four_arguments(kernel, queue, ours), rivals, BATCH, 41)
    assert (buffers[5].read() == LAST + 1).all()


def test_one_argument(compare, queue, their_queue, program, their_kernel, buffers, theirs):
    kernel, rival, work, their_work = (
        program["one"],
        their_kernel("one"),
        turns(buffers, 1),
        turns(theirs, 1),
    )

    def ours():
        for out, _ in work:
            kernel(SIZE, out)
        queue.finish()

    def pyopencl_s():
        for out, _ in their_work:
            rival(their_queue, (SIZE,), None, out)
        their_queue.finish()

    buffers[0].fill(0)
    compare("Launch, 1 argument", ours, {"PyOpenCL": pyopencl_s}, BATCH)
    assert (buffers[0].read() == 1).all()


CASES = {
    # Our arguments, PyOpenCL's as its docs have them, its scalar dtypes, and the last result.
    "16 arguments": (
        "sixteen",
        8,
        lambda *a: (*a[:-1], *(a[-1] + n for n in range(8))),
        lambda *a: (*a[:-1], *(F32(a[-1] + n) for n in range(8))),
        [None] * 8 + [F32] * 8,
        8 * LAST + 28,
    ),
    "a float4": (
        "vector",
        1,
        lambda out, a: (out, (a, 0.0, 0.0, 1.0)),
        lambda out, a: (out, pyopencl.cltypes.make_float4(a, 0, 0, 1)),
        None,
        LAST + 1,
    ),
    "local memory": (
        "tiled",
        1,
        lambda out, a: (out, cl.Local(16, F32), a),
        lambda out, a: (out, pyopencl.LocalMemory(64), F32(a)),
        [None, None, F32],
        LAST,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_other_arguments(compare, queue, their_queue, program, their_kernel, buffers, theirs, case):
    name, count, arguments, their_arguments, scalars, expected = CASES[case]
    kernel, work = program[name], [arguments(*turn) for turn in turns(buffers, count)]
    typed = [their_arguments(*turn) for turn in turns(theirs, count)]
    plain = [[float(a) if isinstance(a, F32) else a for a in turn] for turn in typed]

    def ours():
        for turn in work:
            kernel(SIZE, *turn, local_size=16)
        queue.finish()

    def rival(kernel, work):
        def run():
            for turn in work:
                kernel(their_queue, (SIZE,), (16,), *turn)
            their_queue.finish()

        return run

    rivals = {"PyOpenCL": rival(their_kernel(name), typed)}
    if scalars:
        rivals["tuned"] = rival(their_kernel(name, scalars), plain)
    compare(f"Launch, {case}", ours, rivals, BATCH)
    assert (buffers[count].read() == expected).all()


def test_with_an_event(compare, queue, their_queue, program, their_kernel, buffers, theirs):
    kernel, work, their_work = program["four"], turns(buffers, 3), turns(theirs, 3)
    plain, tuned = their_kernel("four"), their_kernel("four", [None, None, None, F32])
    rivals = {
        "PyOpenCL": lambda: their_four_arguments(plain, their_queue, their_work, True),
        "tuned": lambda: their_four_arguments(tuned, their_queue, their_work),
    }
    compare(
        "Launch with an event", lambda: four_arguments(kernel.enqueue, queue, work), rivals, BATCH
    )
    assert (buffers[5].read() == LAST + 1).all()


@pytest.mark.parametrize("order", ["in-order", "out-of-order"])
def test_chained_by_events(compare, their_queue, program, their_kernel, buffers, theirs, order):
    kernel, work, their_work = program["four"], turns(buffers, 3)[:200], turns(theirs, 3)[:200]
    plain, tuned = their_kernel("four"), their_kernel("four", [None, None, None, F32])

    def ours():
        events = []
        for x, y, out, a in work:
            events = [kernel.enqueue(SIZE, x, y, out, a, queue=queue, wait_for=events)]
        events[0].wait()

    def rival(kernel, scalar):
        events = []
        for x, y, out, a in their_work:
            events = [kernel(their_queue, (SIZE,), None, x, y, out, scalar(a), wait_for=events)]
        events[0].wait()

    with cl.Queue(out_of_order=order == "out-of-order") as queue:
        their_queue = pyopencl.CommandQueue(their_queue.context, properties=queue.properties)
        rivals = {"PyOpenCL": lambda: rival(plain, F32), "tuned": lambda: rival(tuned, float)}
        compare(f"Launch after an event, {order}", ours, rivals, 200)
    assert (buffers[5].read() == 200).all()


def test_four_threads(compare, queue, their_queue, program, their_kernel, buffers, theirs):
    kernel, work, their_work = program["four"], turns(buffers, 3), turns(theirs, 3)
    plain = [their_kernel("four") for _ in range(4)]  # its kernels cannot be shared
    tuned = [their_kernel("four", [None, None, None, F32]) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:

        def on_each(run, kernels, *arguments):
            return lambda: list(pool.map(lambda kernel: run(kernel, *arguments), kernels))

        rivals = {
            "PyOpenCL": on_each(their_four_arguments, plain, their_queue, their_work, True),
            "tuned": on_each(their_four_arguments, tuned, their_queue, their_work),
        }
        compare(
            "Launch, 4 threads",
            on_each(four_arguments, [kernel] * 4, queue, work),
            rivals,
            4 * BATCH,
            11,
        )
    assert (buffers[5].read() == LAST + 1).all()


def test_and_wait(compare, queue, their_queue, program, their_kernel, buffers, theirs):
    kernel, tuned = program["four"], their_kernel("four", [None, None, None, F32])
    work, their_work = turns(buffers, 3)[:200], turns(theirs, 3)[:200]
    compare(
        "Launch and finish",
        lambda: [four_arguments(kernel, queue, [turn]) for turn in work],
        {
            "tuned": lambda: [
                their_four_arguments(tuned, their_queue, [turn]) for turn in their_work
            ]
        },
        200,
    )
    assert (buffers[5].read() == 200).all()


def test_and_wait_long(compare, queue, their_queue, program, their_kernel):
    """Long enough that a wait goes to sleep, and must be woken in time."""
    rounds = 10**7 if cl.DeviceType.CPU in queue.device.type else 2 * 10**6
    tuned = their_kernel("spin", [None, np.int32])
    theirs = pyopencl.array.zeros(their_queue, 1, np.uint32)
    with cl.wrap([0], np.uint32) as state:
        compare(
            "Launch a long kernel and finish",
            lambda: (program["spin"](1, state, rounds), queue.finish()),
            {"tuned": lambda: tuned(their_queue, (1,), None, theirs.data, rounds).wait()},
        )
        assert state.read() == theirs.get()
