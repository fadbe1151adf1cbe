"""One launch, to completion, with arguments that change between calls.

Each kernel adds to its output, so the check of a turn counts the launches.
"""

import ctypes
import functools
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyopencl
import pyopencl.array
import pyopencl.cltypes
import pytest
from figures import PLAIN
from timing import Contender, Expected

import clcommons as cl
import clcommons.array as xp
from clcommons.raw import ffi, lib

SIZE, BATCH, SHORT_BATCH = 64, 2000, 200
SOURCE = f"""
#define I get_global_id(0)
kernel void one(global float *out) {{ out[I] += 1; }}
kernel void four(global float *out, global const float *x, global const float *y, float a) {{
    out[I] += a * x[I] + y[I];
}}
kernel void sixteen(global float *out, {", ".join(f"global const float *x{n}" for n in range(7))},
                    {", ".join(f"float a{n}" for n in range(8))}) {{
    out[I] += a7 + {" + ".join(f"a{n} * x{n}[I]" for n in range(7))};
}}
kernel void spin(global uint *state, int rounds) {{
    uint x = state[0];
    while (rounds--) x = (x ^ x >> 7) * 1664525u + 1013904223u;
    state[0] = x;
    state[1] += 1;
}}
kernel void vector(global float *out, float4 v) {{ out[I] += v.x + v.w; }}
kernel void tiled(global float *out, local float *tile, float a) {{
    tile[get_local_id(0)] = a;
    barrier(CLK_LOCAL_MEM_FENCE);
    out[I] += tile[0];
}}
"""
F32 = np.float32
FOUR_DTYPES = [None, None, None, F32]


@pytest.fixture(scope="module")
def program(queue):
    with cl.Program(SOURCE) as program:
        yield program


@pytest.fixture(scope="module")
def their_kernel(their_queue):
    program = pyopencl.Program(their_queue.context, SOURCE).build()

    def make(name, dtypes=None):
        kernel = pyopencl.Kernel(program, name)
        if dtypes:
            kernel.set_scalar_arg_dtypes(dtypes)
        return kernel

    return make


def launches(buffers, count, batch):
    """The arguments of a batch: one of two sets of `count` buffers, and the launch's position."""
    sets = buffers[:count], buffers[count : 2 * count]
    return [(*sets[position % 2], float(position)) for position in range(batch)]


def adding(added, batch=BATCH):
    """What the first set's output must hold, if a launch with the scalar `a` adds `added(a)`."""
    total = sum(map(added, range(0, batch, 2)))
    return Expected(lambda number: number + total)


@pytest.fixture
def ours(own):
    """Makes a contender that calls `run` with the arguments of a batch."""

    def contender(run, count=3, batch=BATCH, arguments=lambda *given: given):
        buffers = [own(cl.wrap(np.ones(SIZE, F32))) for _ in range(2 * count)]
        work = [arguments(*given) for given in launches(buffers, count, batch)]
        return Contender(lambda _number: run(work), buffers[0], buffers[0])

    return contender


@pytest.fixture
def theirs(their_queue):
    """The same as `ours`, with PyOpenCL's buffers."""

    def contender(run, count=3, batch=BATCH, arguments=lambda *given: given):
        arrays = [
            pyopencl.array.to_device(their_queue, np.ones(SIZE, F32)) for _ in range(2 * count)
        ]
        work = [arguments(*given) for given in launches([a.data for a in arrays], count, batch)]
        return Contender(lambda _number: run(work), arrays[0], arrays[0])

    return contender


@pytest.fixture
def bare_c(tmp_path, own, program, ours):
    library = tmp_path / "floor.so"
    source = Path(__file__).with_name("floor.c")
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", library], check=True)
    launch_all = ctypes.CDLL(library).launch_all
    calls = ["clSetKernelArg", "clEnqueueNDRangeKernel", "clFinish"]
    addresses = [int(ffi.cast("uintptr_t", ffi.addressof(lib, call))) for call in calls]
    addresses += [own(cl.Queue()).int_ptr, own(cl.Kernel(program, "four")).int_ptr]

    def run(work):
        handles = (ctypes.c_void_p * 6)(*work[0], *work[1])
        pointers = map(ctypes.c_void_p, addresses)
        assert not launch_all(*pointers, handles, ctypes.c_size_t(SIZE), BATCH)

    return ours(run, batch=2, arguments=lambda *given: [x.int_ptr for x in given[:3]])


def four_arguments(kernel, queue):
    def run(work):
        for out, x, y, a in work:
            kernel(SIZE, out, x, y, a)
        queue.finish()

    return run


def their_four_arguments(kernel, queue, is_plain=False):
    def run(work):
        for out, x, y, a in work:
            kernel(queue, (SIZE,), None, out, x, y, F32(a) if is_plain else a)
        queue.finish()

    return run


@pytest.fixture
def tuned(their_kernel, their_queue):
    return their_four_arguments(their_kernel("four", FOUR_DTYPES), their_queue)


@pytest.fixture
def plain(their_kernel, their_queue):
    return their_four_arguments(their_kernel("four"), their_queue, is_plain=True)


@pytest.mark.small
def test_four_arguments(compare, queue, program, ours, theirs, tuned, plain, bare_c):
    compare(
        "Launch, 4 arguments",
        ours(four_arguments(program["four"], queue)),
        theirs(tuned),
        {PLAIN: theirs(plain), "bare C": bare_c},
        expected=adding(lambda a: a + 1),
        batch=BATCH,
        rounds=21,
    )


@pytest.mark.small
def test_arrays_as_arguments(compare, queue, program, ours, theirs, tuned):
    as_array = functools.cache(xp.asarray)
    compare(
        "Launch, 3 arrays and a number",
        ours(
            four_arguments(program["four"], queue),
            arguments=lambda *given: (*map(as_array, given[:3]), given[3]),
        ),
        theirs(tuned),
        expected=adding(lambda a: a + 1),
        batch=BATCH,
    )


def test_one_argument(compare, queue, their_queue, program, their_kernel, ours, theirs):
    kernel, rival = program["one"], their_kernel("one", [None])

    def run(work):
        for out, _ in work:
            kernel(SIZE, out)
        queue.finish()

    def their_run(work):
        for out, _ in work:
            rival(their_queue, (SIZE,), None, out)
        their_queue.finish()

    contenders = ours(run, 1), theirs(their_run, 1)
    compare("Launch, 1 argument", *contenders, expected=adding(lambda _: 1), batch=BATCH)


CASES = {
    # The kernel, its number of buffers, our arguments, PyOpenCL's as its docs have them, its
    # dtypes, and what one launch adds.
    "16 arguments": (
        "sixteen",
        8,
        lambda *a: (*a[:-1], *(a[-1] + n for n in range(8))),
        lambda *a: (*a[:-1], *(F32(a[-1] + n) for n in range(8))),
        [None] * 8 + [F32] * 8,
        lambda a: 8 * a + 28,
    ),
    "a float4": (
        "vector",
        1,
        lambda out, a: (out, (a, 0.0, 0.0, 1.0)),
        lambda out, a: (out, pyopencl.cltypes.make_float4(a, 0, 0, 1)),
        [None, pyopencl.cltypes.float4],
        lambda a: a + 1,
    ),
    "local memory": (
        "tiled",
        1,
        lambda out, a: (out, cl.Local(16, F32), a),
        lambda out, a: (out, pyopencl.LocalMemory(64), F32(a)),
        [None, None, F32],
        lambda a: a,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_other_arguments(compare, queue, their_queue, program, their_kernel, ours, theirs, case):
    name, count, arguments, plain_arguments, dtypes, added = CASES[case]
    kernel = program[name]

    def run(work):
        for given in work:
            kernel(SIZE, *given, local_size=16)
        queue.finish()

    def their_run(kernel, work):
        for given in work:
            kernel(their_queue, (SIZE,), (16,), *given)
        their_queue.finish()

    def tuned_arguments(*given):
        return [float(a) if isinstance(a, F32) else a for a in plain_arguments(*given)]

    def rival(kernel, arguments):
        return theirs(functools.partial(their_run, kernel), count, arguments=arguments)

    compare(
        f"Launch, {case}",
        ours(run, count, arguments=arguments),
        rival(their_kernel(name, dtypes), tuned_arguments),
        {PLAIN: rival(their_kernel(name), plain_arguments)},
        expected=adding(added),
        batch=BATCH,
    )


def test_with_an_event(compare, queue, program, ours, theirs, tuned, plain):
    compare(
        "Launch with an event",
        ours(four_arguments(program["four"].enqueue, queue)),
        theirs(tuned),
        {PLAIN: theirs(plain)},
        expected=adding(lambda a: a + 1),
        batch=BATCH,
    )


@pytest.mark.parametrize(
    "order", [pytest.param("in-order", marks=pytest.mark.small), "out-of-order"]
)
def test_after_an_event(compare, own, their_queue, program, their_kernel, ours, theirs, order):
    kernel, queue = program["four"], own(cl.Queue(out_of_order=order == "out-of-order"))
    their_queue = pyopencl.CommandQueue(their_queue.context, properties=queue.properties)

    def run(work):
        events = []
        for out, x, y, a in work:
            events = [kernel.enqueue(SIZE, out, x, y, a, queue=queue, wait_for=events)]
        events[0].wait()

    def rival(kernel, is_plain=False):
        def run(work):
            events = []
            for out, x, y, a in work:
                scalar = F32(a) if is_plain else a
                events = [kernel(their_queue, (SIZE,), None, out, x, y, scalar, wait_for=events)]
            events[0].wait()

        return theirs(run, batch=SHORT_BATCH)

    compare(
        f"Launch after an event, {order}",
        ours(run, batch=SHORT_BATCH),
        rival(their_kernel("four", FOUR_DTYPES)),
        {PLAIN: rival(their_kernel("four"), is_plain=True)},
        expected=adding(lambda a: a + 1, SHORT_BATCH),
        batch=SHORT_BATCH,
    )


def test_four_threads(compare, queue, their_queue, program, their_kernel, ours, theirs):
    def on_threads(make_run):
        runs = [make_run() for _ in range(4)]  # PyOpenCL's kernels cannot be shared by threads
        return lambda work: list(executor.map(lambda run: run(work), runs))

    def rival(dtypes):
        return theirs(
            on_threads(
                lambda: their_four_arguments(their_kernel("four", dtypes), their_queue, not dtypes)
            )
        )

    with ThreadPoolExecutor(4) as executor:
        compare(
            "Launch, 4 threads",
            ours(on_threads(lambda: four_arguments(program["four"], queue))),
            rival(FOUR_DTYPES),
            {PLAIN: rival(None)},
            expected=adding(lambda a: 4 * (a + 1)),
            batch=4 * BATCH,
        )


def test_and_finish(compare, queue, program, ours, theirs, tuned):
    def one_by_one(run):
        return lambda work: [run([given]) for given in work]

    compare(
        "Launch and finish",
        ours(one_by_one(four_arguments(program["four"], queue)), batch=SHORT_BATCH),
        theirs(one_by_one(tuned), batch=SHORT_BATCH),
        expected=adding(lambda a: a + 1, SHORT_BATCH),
        batch=SHORT_BATCH,
    )


def test_long_and_finish(compare, own, queue, their_queue, program, their_kernel, is_cpu):
    """Long enough that a wait goes to sleep, and must be woken in time."""
    rounds = 10**7 if is_cpu else 2 * 10**6
    spin, their_spin = program["spin"], their_kernel("spin", [None, np.int32])
    x = own(cl.wrap([0, 0], np.uint32))
    their_x = pyopencl.array.to_device(their_queue, x.read())

    def run(_number):
        spin(1, x, rounds)
        queue.finish()

    def their_run(_number):
        their_spin(their_queue, (1,), None, their_x.data, rounds).wait()

    compare(
        "Launch a long kernel and finish",
        Contender(run, x, x),
        Contender(their_run, their_x, their_x),
        expected=Expected(lambda number: number + 1),
    )
