"""PyOpenCL, both ways."""

import gc

import numpy as np
import pyopencl
import pyopencl.array
import pyopencl.tools
import pytest
from support import KERNELS, ints, rounds, settle

import clcommons as cl
from clcommons.interop import to_pyopencl

pytestmark = [
    pytest.mark.usefixtures("queue"),
    pytest.mark.filterwarnings("ignore::pyopencl.CompilerWarning"),
]


@pytest.fixture(autouse=True)
def _their_calls_are_not_ours_to_check(capfd):
    yield
    capfd.readouterr()


@pytest.fixture
def their_queue(device):
    context = pyopencl.Context([to_pyopencl(device)])  # Intel's driver needs it kept
    queue = pyopencl.CommandQueue(context)
    yield queue
    queue.finish()
    settle()


def test_every_kind_makes_the_round_trip(queue, program):
    with cl.with_release() as own:
        x = own(ints([[1, 2], [3, 4]]))
        image = own(cl.Image.from_array(np.ones((2, 3, 4), "f4")))
        for ours, kind in [
            (queue.device.platform, pyopencl.Platform),
            (queue.device, pyopencl.Device),
            (own(queue.context), pyopencl.Context),
            (queue, pyopencl.CommandQueue),
            (own(x.enqueue_fill(1)), pyopencl.Event),
            (x, pyopencl.array.Array),
            (x[1:, :1], pyopencl.array.Array),
            (image, pyopencl.Image),
            (own(cl.Sampler()), pyopencl.Sampler),
            (program, pyopencl.Program),
            (own(cl.Kernel(program, "add")), pyopencl.Kernel),
        ]:
            theirs = to_pyopencl(ours)
            assert isinstance(theirs, kind)
            assert own(cl.wrap(theirs)) == ours


def test_their_array_follows_our_work_and_outlives_our_buffer(program):
    with cl.Buffer((2, 64), "i4") as x, cl.Queue() as other:
        program["slow_set"](1, x, 128, 5, rounds(0.05), queue=other)
        theirs = to_pyopencl(x)
        their_add = pyopencl.Kernel(to_pyopencl(program), "add")
        their_add(theirs.queue, (64,), None, theirs.data, np.int32(1))
        assert x[:, 0].read().tolist() == [6, 5]
        row = to_pyopencl(x[1])
    with cl.Buffer((2, 64), "i4") as successor:
        successor.fill(0)
        gc.collect()
        assert (theirs.get()[:, 0].tolist(), row.get().tolist()) == ([6, 5], [5] * 64)


def test_their_array_waits_for_our_user_event():
    with ints([0]) as x, cl.UserEvent() as gate:
        x.fill(4, wait_for=gate)
        theirs = to_pyopencl(x)
        assert theirs.events[0].command_execution_status > 0
        gate.complete()
        theirs.finish()
        assert theirs.get() == [4]


@pytest.mark.parametrize("pooled", [False, True])
def test_our_buffer_follows_their_work_and_outlives_their_array(their_queue, pooled):
    pool = (
        pyopencl.tools.MemoryPool(pyopencl.tools.ImmediateAllocator(their_queue))
        if pooled
        else None
    )
    theirs = pyopencl.array.to_device(their_queue, np.zeros((4, 8), "i4"), pool)
    slow_set = pyopencl.Program(their_queue.context, KERNELS).build().slow_set
    slow_set(
        their_queue, (1,), None, theirs.data, np.int32(32), np.int32(7), np.int64(rounds(0.05))
    )
    with cl.wrap(theirs[1:, 2:]) as ours, ours.context as context, cl.Queue(context) as other:
        assert (ours.shape, ours.dtype) == ((3, 6), "i4")
        assert (ours.enqueue_read(queue=other).result() == 7).all()
        ours.fill(1)
        assert theirs.get().sum() == 14 * 7 + 18
        with pytest.raises(ValueError, match="not transposed"):
            cl.wrap(theirs.T)
        del theirs
        pyopencl.array.to_device(their_queue, np.full((4, 8), 9, "i4"), pool)
        assert (ours.read() == 1).all()


def test_their_program_kernel_and_image(their_queue):
    source = "typedef short small; kernel void add(global int *x, small n) { *x += n; }"
    their_program = pyopencl.Program(their_queue.context, source).build(
        "-cl-kernel-arg-info", cache_dir=False
    )
    pixels = np.arange(24, dtype="f4").reshape(2, 3, 4)
    with cl.with_release() as own, cl.with_queue(own(cl.wrap(their_queue))):
        kernel, x = own(cl.wrap(their_program.add)), own(ints([1]))
        kernel(1, x, np.int16(2))
        own(cl.wrap(their_program))["add"](1, x, np.int16(3))
        assert x.read() == [6]
        image = own(cl.wrap(pyopencl.image_from_array(their_queue.context, pixels, 4)))
        assert np.array_equal(image.read(), pixels)


def test_their_user_event_may_fail(queue):
    gate = pyopencl.UserEvent(to_pyopencl(cl.current_context()))
    with ints([1]) as x, cl.wrap(gate) as ours, x.enqueue_fill(2, wait_for=ours) as filled:
        gate.set_status(-5)
        with pytest.raises(cl.Error, match="depends on failed"):
            filled.wait()
        assert x.read() == [1]
    settle()


def test_what_cannot_be_shared_is_refused():
    with pytest.raises(TypeError, match="an object of clcommons"):
        to_pyopencl(np.ones(3))
    with ints([1]) as x, x.mmap(), pytest.raises(cl.Error, match="still mapped"):
        to_pyopencl(x)
