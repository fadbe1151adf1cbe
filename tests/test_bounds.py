"""`check_bounds`, and the exact sizes that let Oclgrind see what guards cannot."""

import asyncio
import re

import numpy as np
import pytest
from support import is_simulator, output_of, require, require_dtype, run_script

import clcommons as cl
import clcommons.array as xp
from clcommons import algorithms

SOURCE = """
kernel void put(global int *x, long at) { x[at] = 0; }
kernel void copy(global const uchar *x, global uchar *y) {
    y[get_global_id(0)] = x[get_global_id(0)];
}
kernel void both(global int *low, global int *high, long at) { low[at] = 1; }
kernel void wide(global float16 *x) { x[get_global_id(0)] = 0; }
"""


@pytest.fixture(scope="module")
def kernels(shared_context):
    with cl.Program(SOURCE, context=shared_context) as program:
        yield {name: program[name] for name in program}


pytestmark = pytest.mark.usefixtures("queue")


def overrun(text):
    return pytest.raises(cl.OutOfBoundsError, match=re.escape(text))


@pytest.mark.parametrize("length", [0, 1, 100, 1024])
def test_one_element_at_either_end(checked_bounds, kernels, length):
    with cl.wrap(np.ones(length, np.int32)) as x:
        for launch in (kernels["put"], kernels["put"].enqueue, kernels["put"]):
            with overrun(f"put wrote to x[{length}], past the end of its {length:,} elements"):
                launch(1, x, length)
            with overrun("put wrote to x[-1], before the start"):
                launch(1, x, -1)
            if length:  # an earlier fault is not blamed on a later launch
                kernels["put"](1, x, length - 1)
        assert x.read().tolist() == ([1] * length + [0])[1:]


@pytest.mark.parametrize(
    "name", ["int8", "uint8", "int16", "uint32", "int64", "float16", "float32", "float64", "c8"]
)
def test_arithmetic_shows_in_every_dtype(checked_bounds, name):
    require_dtype(name)
    kind = cl.dtypes.c_name(np.dtype(name))
    change = "vstore_half(vload_half(5, x) {}, 5, x)" if kind == "half" else "x[5] = x[5] {}"
    others = ", ".join(f"global const char *other{n}" for n in range(5))
    source = "".join(
        f"kernel void {verb}_{n}({before} global {kind} *x) {{ {change.format(text)}; }}\n"
        for verb, text in [("add", "+ 1"), ("times", "* 2")]
        for n, before in enumerate(["", f"{others},"])
    )
    with cl.Program(source) as program, cl.with_release() as own:
        x, spare = own(cl.Buffer(5, name)), [own(cl.Buffer(1)) for _ in range(5)]
        for kernel in program:
            for count in range(1, 6) if kernel.endswith("1") else [0]:  # each pattern in turn
                with overrun("x[5], past the end of its 5 elements"):
                    program[kernel](1, *(spare[:count] * 5)[:5], x)


def test_a_copy_from_one_guard_to_another_shows(checked_bounds, kernels):
    with cl.Buffer(63) as x, cl.Buffer(63) as y, overrun("copy wrote to y[63]"):
        kernels["copy"](64, x, y)


def test_a_guard_takes_the_largest_group_of_a_wide_type(checked_bounds, kernels, device):
    group = device.max_work_group_size
    with cl.Buffer(16, np.float32) as x, overrun(f"1 elements, and as far as x[{group}]"):
        kernels["wide"](1 + group, x)


def test_an_index_counts_from_the_slice_that_was_given(checked_bounds, kernels):
    with cl.Buffer(4096, np.int32) as x:
        with overrun("put wrote to x[3072], past the end of its 3,072 elements"):
            kernels["put"](1, x[1024:], 3072)
        with overrun("both wrote to low[-2]"):
            kernels["both"](1, x[:1024], x[1024:], -2)


def test_guards_belong_to_the_memory_and_not_to_the_launch(kernels):
    with cl.Buffer(100, np.int32) as ordinary:  # the launch is now known, and the pool has a block
        kernels["put"](1, ordinary, 0)
    with cl.check_bounds():
        guarded, lazy = cl.Buffer(100, np.int32), xp.arange(10, dtype=xp.int32) * 2
    with guarded, lazy:
        kernels["put"](1, guarded, 0)
        for x in (guarded, lazy):
            with overrun(f"x[{x.size}]"):
                kernels["put"](1, x, x.size)
        assert lazy.tolist() == list(range(0, 20, 2))


def test_arrays_views_and_algorithms(checked_bounds, kernels):
    x = xp.zeros((4, 3), dtype=xp.int32)
    for view in (x, x.T):
        with overrun("x[12]"):
            kernels["put"](1, view, 12)
    assert int((x + 1).sum()) == 12
    with cl.Buffer(9, np.int32) as y, overrun("y[9]"):
        algorithms.elementwise("int *y", "y[i + 1] = 3")(y)


@pytest.mark.parametrize("how", ["wait", "await", "finish", "read"])
def test_behind_a_user_event_it_is_the_launch_that_fails(checked_bounds, kernels, queue, how):
    async def awaited(event):
        await event

    with cl.Buffer(10, np.int32) as x, cl.UserEvent() as gate, cl.with_release() as own:
        launch = kernels["put"].enqueue if "wait" in how else kernels["put"]
        event = own(launch(1, x, 10, wait_for=gate))
        gate.complete()
        report = {"await": lambda: asyncio.run(awaited(event)), "finish": queue.finish}
        with overrun("put wrote to x[10]"):
            (report | {"wait": lambda: event.wait(), "read": x.read})[how]()
        x.fill(2)
        assert x.read().tolist() == [2] * 10


def test_the_variable_covers_a_whole_run():
    script = """
        with cl.with_default(), cl.Program(KERNELS) as program:
            try:
                program["add"](64, ints(range(60)), 1)
            except cl.Error as error:
                print(error)
    """
    said = output_of(script, CLCOMMONS_CHECK_BOUNDS="1")
    assert said == "add wrote to x[60], past the end of its 60 elements, and as far as x[63]"


def test_the_pool_hides_no_overrun_from_oclgrind():
    require(is_simulator(), "checks of each access")
    script = """
        with cl.with_default(), cl.Program(KERNELS) as program:
            cl.Buffer(250, np.int32).release()
            program["set"](250, cl.Buffer(249, np.int32), 1)
    """
    assert "Invalid write of size 4" in run_script(script).stderr
