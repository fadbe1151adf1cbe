"""Mapped regions, and arrays that outlive them."""

import gc

import numpy as np
import pytest
from support import eventually, has, ints, require, rounds, settle

import clcommons as cl

pytestmark = pytest.mark.usefixtures("queue")


@pytest.fixture(params=["buffer", "svm", "image"])
def make(request):
    require(request.param != "svm" or has("svm_capabilities"), "SVM")

    def make(value):
        if request.param == "image":
            memory = cl.Image((8, 8), cl.ImageFormat("r", "signed_int32"))
        else:
            memory = (cl.SVM if request.param == "svm" else cl.Buffer)((8, 8), np.int32)
        memory.fill(value)
        return memory

    return make


@pytest.mark.parametrize("flags", ["w", "rw"])
def test_writes_arrive_and_the_rest_is_kept(make, flags):
    with make(1) as x, cl.Queue() as other:
        with x[2:4, 1:3].mmap(flags) as array:
            assert type(array) is np.ndarray
            array[0] = 5
        expected = np.ones((8, 8))
        expected[2, 1:3] = 5
        assert np.array_equal(x.enqueue_read(queue=other).result(), expected)


def test_a_read_map_is_read_only(make):
    with make(3) as x:
        mapped = cl.mmap(x, "r")
        with pytest.raises(ValueError, match="WRITEABLE"):
            mapped.array.flags.writeable = True
        assert (x.read() == mapped.array).all()
        assert x.map_count == 1
        with pytest.raises(cl.Error, match="mapped for reading"):
            x.fill(4)
        cl.unmap(x, mapped)
        assert (mapped.released, x.map_count) == (True, 0)
        with pytest.raises(cl.ReleasedError):
            _ = mapped.array


@pytest.mark.parametrize("end", ["unmap", "release"])
def test_a_kept_array_touches_no_other_memory(make, end):
    x = make(1)
    mapped = x.mmap()
    array, view = mapped.array, mapped.array[1:]
    if end == "unmap":
        mapped.release()
    x.release()
    assert (mapped.released, array.flags.writeable) == (True, False)
    del mapped
    settle()
    with cl.with_release([make(2) for _ in range(4)]) as others:
        cl.current_queue().finish()
        assert (array == 1).all()
        view[...] = 9
        assert all((other.read() == 2).all() for other in others)


def test_commands_are_refused_while_it_is_mapped_for_writing(program):
    with ints([1] * 4) as x, x.mimic() as y:
        program["copy"](4, x, y)
        with x.mmap():
            for verb in (
                lambda: program["copy"](4, x, y),
                lambda: program["add"].enqueue(4, x, 1),
                lambda: y.copy_from(x),
                lambda: x[1:].enqueue_fill(0),
                lambda: x.mmap("r"),
                x.read,
            ):
                with pytest.raises(cl.Error, match="still mapped for writing"):
                    verb()
        assert x.read().tolist() == [1] * 4


def test_separate_slices_map_together():
    with ints([0] * 4) as x:
        with x[:2].mmap() as left, x[2:].mmap() as right:
            left[:], right[:] = 1, 2
        assert x.read().tolist() == [1, 1, 2, 2]


def test_the_array_alone_keeps_the_mapping(make):
    with make(1) as x:
        row = x.mmap().array[3]
        gc.collect()
        row[:] = 7
        del row
        assert eventually(lambda: x.map_count == 0)
        assert x.read()[:, 0].tolist() == [1, 1, 1, 7, 1, 1, 1, 1]


def test_a_mapping_outlives_a_wrapper_that_is_only_collected(make):
    with make(1) as x:
        array = x.retain().mmap().array
        cl.release([x.retain() for _ in range(3)])  # one of them has the collected one's id
        array[0, 0] = 2
        del array
        assert eventually(lambda: x.map_count == 0)
        assert x.read()[0, :2].tolist() == [2, 1]
    assert (make(3).mmap("r").array == 3).all()


def test_a_subclass_may_keep_its_own_mapped_array():
    class Mapped(cl.Buffer):
        def __init__(self, count):
            super().__init__(count)
            self.array = self.mmap().array

    before = cl.live_objects()
    Mapped(4).array[0] = 1
    assert eventually(lambda: cl.live_objects() == before, 5)


def test_writes_survive_the_release_of_one_owner(make):
    x = make(1)
    with x.retain() as second:
        array = x.mmap().array
        array[0, 0] = 2
        x.release()
        assert second.read()[0, 0] == 2


def test_enqueued_maps_wait_their_turn(make):
    with make(1) as x, cl.UserEvent() as gate:
        filled = x.enqueue_fill(6, wait_for=gate)
        pending = x.enqueue_mmap(wait_for=filled)
        gate.complete()
        mapped = pending.result()
        mapped.array[0] += 1
        x.enqueue_unmap(mapped).wait()
        assert x.read()[:2, 0].tolist() == [7, 6]


def test_writes_wait_for_what_other_queues_still_read(make, program):
    with make(1) as x, x.mimic() as y, ints([0]) as delay, cl.Queue() as other:
        program["slow_set"](1, delay, 1, 1, rounds(0.05), queue=other)
        y.copy_from(x, queue=other)
        with x.mmap() as array:
            array[...] = 2
        cl.current_queue().finish()
        assert (y.read() == 1).all()


def test_a_failed_map_writes_nothing_back(make):
    with make(1) as x, cl.UserEvent() as gate:
        gate.fail()
        with pytest.raises(cl.Error, match="depends on"):
            x.mmap(wait_for=gate)
        assert (x.read() == 1).all()


def test_a_mapping_of_other_memory_is_refused():
    with ints([1]) as x, ints([2]) as y, cl.with_release(x.mmap()) as mapped:
        with pytest.raises(ValueError, match="other memory"):
            y.unmap(mapped)
        assert not mapped.released


def test_no_copy_is_made_where_the_device_shares_memory(device, request):
    require(
        device.host_unified_memory and not request.config.getoption("--as-discrete"),
        "the host's memory",
    )
    with ints([1, 2]) as x, x.mmap("r") as first, x.mmap("r") as second:
        assert np.shares_memory(first, second)


def test_a_map_that_fails_later_is_not_in_the_way(make):
    with make(1) as x, cl.UserEvent() as gate, x.enqueue_mmap(wait_for=gate):
        gate.fail()
        assert (x.read() == 1).all()
