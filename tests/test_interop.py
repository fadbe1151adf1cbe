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


@pytest.fixture(scope="module")
def shared_context(device):
    """One of this module's own, since sharing changes how a context makes some transfers."""
    with cl.Context(device) as context:
        yield context


@pytest.fixture(scope="module")
def program(shared_context):
    with cl.Program(KERNELS, context=shared_context) as program:
        assert [program[name].name for name in program]
        yield program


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


def test_what_waits_for_a_user_event_is_never_overtaken(queue):
    with ints([0]) as x, cl.Queue() as other, cl.UserEvent() as first, cl.UserEvent() as second:
        x.fill(4, wait_for=first)
        for thing in (x, queue):
            with pytest.raises(cl.UnsupportedError, match="set the event first"):
                to_pyopencl(thing)
        first.complete()
        theirs = to_pyopencl(x)
        for on in (queue, other):
            with pytest.raises(cl.UnsupportedError, match="set the event first"):
                x.fill(5, queue=on, wait_for=second)
        assert theirs.get() == [4]


@pytest.mark.parametrize("size", [8, 1 << 20])
@pytest.mark.parametrize("apart", [False, True])
def test_turns_keep_their_order_on_any_queue(queue, program, apart, size):
    with cl.Buffer(size, "i4") as x, cl.Queue() as other:
        theirs, on = to_pyopencl(x), other if apart else queue
        their_set = pyopencl.Kernel(to_pyopencl(program), "slow_set")
        for value in range(1, 7, 2):
            program["slow_set"](1, x, 8, value, rounds(0.02), queue=on)
            assert theirs[:1].get() == [value]
            slowly = np.int32(8), np.int32(value + 1), np.int64(rounds(0.02))
            their_set(theirs.queue, (1,), None, theirs.data, *slowly)
            assert x.read(queue=on)[0] == value + 1
        # The host has a part in these, which must not let their commands get ahead.
        strided = x.enqueue_read(np.zeros(2 * size, "i4")[::2], queue=on)
        x.enqueue_write(np.full(size, 9, "i4"), queue=on)
        assert (theirs.get()[-1], strided.result()[0]) == (9, 6)


def test_their_arrays_on_two_queues_and_a_bare_buffer(their_queue):
    second = pyopencl.CommandQueue(their_queue.context)
    arrays = [pyopencl.array.to_device(on, np.zeros(1, "i4")) for on in (their_queue, second)]
    their_set = pyopencl.Program(second.context, KERNELS).build().slow_set
    with cl.with_release() as own:
        ours = [own(cl.wrap(array)) for array in arrays]
        slow_set = own(cl.Program(KERNELS, context=own(ours[0].context)))["slow_set"]
        for x, array in zip(ours, arrays, strict=True):
            slow_set(1, x, 1, 8, rounds(0.02))
            assert array.get() == [8]
        bare = pyopencl.Buffer(second.context, pyopencl.mem_flags.READ_WRITE, 4)
        their_set(second, (1,), None, bare, np.int32(1), np.int32(7), np.int64(rounds(0.02)))
        assert own(cl.wrap(bare)).view("i4").read() == [7]


def test_their_pooled_array_outlives_a_round_trip(their_queue):
    pool = pyopencl.tools.MemoryPool(pyopencl.tools.ImmediateAllocator(their_queue))
    with cl.wrap(pyopencl.array.to_device(their_queue, np.ones(8, "i4"), pool)) as ours:
        back = to_pyopencl(ours)
    their_queue.finish()
    settle()
    pyopencl.array.to_device(their_queue, np.full(8, 9, "i4"), pool)
    assert back.get()[0] == 1


def test_each_side_keeps_its_own_kernel_arguments(queue, program):
    with cl.Kernel(program, "add") as add, ints([0]) as x, ints([0]) as y:
        add(1, x, 1)
        their_add, their_y = to_pyopencl(add), to_pyopencl(y)
        their_add.set_args(their_y.data, np.int32(100))
        for _ in range(2):
            add(1, x, 1)
        pyopencl.enqueue_nd_range_kernel(their_y.queue, their_add, (1,), None)
        assert (x.read()[0], y.read()[0]) == (3, 100)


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


def test_their_image_over_a_buffer(their_queue):
    theirs = pyopencl.array.zeros(their_queue, 8, "f4")
    pixel = pyopencl.ImageFormat(pyopencl.channel_order.RGBA, pyopencl.channel_type.FLOAT)
    flags = pyopencl.mem_flags.READ_WRITE
    their_image = pyopencl.create_image(theirs.context, flags, pixel, (2,), buffer=theirs.data)
    with cl.wrap(their_queue), cl.wrap(their_image) as image:
        image[1].fill(3.0)
        assert theirs.get().tolist() == [0] * 4 + [3] * 4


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


def test_their_objects_and_habits_get_a_hint(their_queue, program):
    array, event = pyopencl.array.zeros(their_queue, 1, "i4"), pyopencl.enqueue_marker(their_queue)
    with ints([1]) as x:
        for action in (
            lambda: cl.Buffer(1, context=their_queue.context),
            lambda: x.read(queue=their_queue),
            lambda: x.read(wait_for=event),
            lambda: x.copy_from(array),
            lambda: program["add"](1, array, 1),
            lambda: cl.algorithms.sum(array),
        ):
            with pytest.raises(TypeError, match=r"not PyOpenCL's \w+ \(cl.wrap converts it"):
                action()
        with pytest.raises(TypeError, match="queue= and local_size= by name"):
            program["add"](their_queue, (1,), None, x, 1)


@pytest.mark.parametrize("way", ["kernel", "program"])
def test_their_kernel_is_checked_without_their_asking(their_queue, way):
    source = "typedef float real; kernel void times(global real *x, real a) { *x *= a; }"
    theirs = pyopencl.Program(their_queue.context, source).build(cache_dir=False)
    with cl.with_release() as own, cl.with_queue(own(cl.wrap(their_queue))):
        kernel = own(cl.wrap(theirs.times)) if way == "kernel" else own(cl.wrap(theirs))["times"]
        kernel(1, x := own(cl.wrap([2], "f4")), 3)
        assert x.read() == [6]
        with pytest.raises(TypeError, match="needs float elements"):
            kernel(1, own(cl.wrap([2.0])), 3)


def test_a_bare_buffer_needs_a_known_queue(their_queue):
    bare = pyopencl.Buffer(their_queue.context, pyopencl.mem_flags.READ_WRITE, 4)
    with pytest.raises(ValueError, match="Wrap the queue first"):
        cl.wrap(bare)
    with cl.wrap(their_queue), cl.wrap(bare) as ours:
        assert ours.nbytes == 4
