"""Program order across queues: behind user events, after failures, and between sub-devices."""

import threading

import numpy as np
import pytest
from support import KERNELS, has, ints, require, rounds

import clcommons as cl

pytestmark = pytest.mark.usefixtures("queue")


@pytest.fixture(params=[False, True], ids=["in order", "out of order"])
def other(request, queue):
    with cl.Queue(out_of_order=request.param) as other:
        yield other


def write_through_a_map(program, x, **how):
    with x.mmap("w", **how) as array:
        array[:] = 3


def copy_into(program, x, **how):
    with ints([3, 3]) as source:
        x.copy_from(source, **how)


SETTERS = {
    "fill": lambda program, x, **how: x.fill(3, **how),
    "launch": lambda program, x, **how: program["set"](2, x, 3, **how),
    "write": lambda program, x, **how: x.write([3, 3], **how),
    "copy": copy_into,
    "map": write_through_a_map,
}


@pytest.mark.parametrize("verb", SETTERS)
@pytest.mark.parametrize("earlier", ["plain write", "twin write", "read"])
def test_a_plain_verb_follows_a_deferred_command_of_another_queue(program, other, verb, earlier):
    with ints([1, 1]) as x, ints([0, 0]) as seen, cl.UserEvent() as gate:
        if earlier == "read":
            seen.copy_from(x, queue=other, wait_for=gate)
        else:
            fill = x.fill if earlier == "plain write" else x.enqueue_fill
            cl.release(fill(2, queue=other, wait_for=gate))
        timer = threading.Timer(0.02, gate.complete)
        timer.start()
        SETTERS[verb](program, x)
        timer.join()
        other.finish()
        assert x.read().tolist() == [3, 3]
        assert seen.read().tolist() == [int(earlier == "read")] * 2


def test_what_does_not_conflict_does_not_wait(other):
    with ints([1] * 4) as x, ints([0, 0]) as y, cl.UserEvent() as gate:
        x[:2].fill(2, queue=other, wait_for=gate)
        y.copy_from(x[2:], queue=other)
        assert x[2:].read().tolist() == [1, 1]
        assert x.enqueue_read().result(timeout=10).tolist() == [1] * 4  # a twin follows no queue
        gate.complete()
        assert (x.read().tolist(), y.read().tolist()) == ([2, 2, 1, 1], [1, 1])


@pytest.mark.parametrize("when", ["before the read", "during the read"])
@pytest.mark.parametrize("first", ["the memory", "the queue"])
def test_a_failure_crosses_queues_and_is_raised_once(other, when, first):
    with ints([1]) as x, ints([0]) as y, cl.UserEvent() as gate, cl.Queue() as third:
        x.fill(9, queue=other, wait_for=gate)
        y.copy_from(x, queue=third)
        timer = threading.Timer(0.02 * (when == "during the read"), gate.fail)
        timer.start()
        if when == "before the read":
            timer.join()
        with pytest.raises(cl.Error, match="depends on failed"):
            y.read() if first == "the memory" else other.finish()
        timer.join()
        cl.wait(other, third)
        assert (x.read(), y.read()) == ([1], [0])


def test_unrelated_failures_are_each_raised(other):
    with ints([1]) as x, ints([1]) as y, cl.UserEvent() as gate, cl.Queue() as third:
        x.fill(2, queue=other, wait_for=gate)
        y.fill(2, queue=third, wait_for=gate)
        gate.fail()
        for buffer in (x, y):
            with pytest.raises(cl.Error, match="an earlier command on this memory"):
                buffer.read()
        cl.wait(other, third)


def test_a_block_s_next_owner_does_not_get_its_failure(other):
    with cl.UserEvent() as gate:
        with cl.Buffer(77, "i4") as old:
            old.fill(1, queue=other, wait_for=gate)
        gate.fail()
    with cl.Buffer(77, "i4") as new:
        new.fill(2)
        assert new.read()[0] == 2
    with pytest.raises(cl.Error, match="an earlier command of this queue"):
        other.finish()


def test_a_command_after_a_failed_one_still_follows_what_came_before(program):
    with ints([0]) as x, cl.UserEvent() as first, cl.UserEvent() as second:
        x.fill(1, wait_for=first)
        with x.enqueue_fill(5, wait_for=second):
            second.fail()
        program["add"](1, x, 10)
        first.complete()
        assert x.read() == [11]


def test_a_long_chain_behind_one_user_event_runs_without_recursion(program, other):
    with ints([0]) as x, cl.UserEvent() as gate:
        x.fill(0, wait_for=gate)
        for step in range(1500):
            program["add"](1, x, 1, queue=other if step % 2 else None)
        gate.complete()
        assert x.read() == [1500]


def test_a_read_on_another_thread_sees_whole_launches(program):
    with ints([0] * 4096) as x:
        stop, torn = threading.Event(), []

        def watch():
            while not stop.is_set():
                torn.extend(np.unique(x.read(queue=queue))[1:])

        queue, watcher = cl.current_queue(), threading.Thread(target=watch)
        watcher.start()
        for value in range(min(rounds(1), 300)):
            program["set"](4096, x, value)
        stop.set()
        watcher.join()
    assert torn == []


@pytest.mark.parametrize("kind", [cl.Buffer, cl.SVM])
@pytest.mark.parametrize("look", ["map", "twin map", "read", "copy"])
def test_sub_devices_keep_program_order(device, kind, look):
    require(has("partition_max_sub_devices") > 1 and has("partition_properties"), "partitioning")
    require(kind is cl.Buffer or has("svm_capabilities"), "SVM")
    with (
        cl.with_release(device.partition(equally=1)) as parts,
        cl.with_default(parts[:2]),
        cl.with_release() as own,
    ):
        queues = [own(cl.Queue(device=part)) for part in parts[:2]]
        add, x, y = own(cl.Program(KERNELS))["add"], own(kind(4096, "i4")), own(kind(4096, "i4"))
        for value in range(200):
            writer, reader = queues[value % 2], queues[1 - value % 2]
            x.fill(value, queue=writer)
            add(4096, x, 1, queue=queues[value // 2 % 2])
            if look == "copy":
                y.copy_from(x, queue=reader)
                seen = y.read(queue=writer)
            elif look == "read":
                seen = x.read(queue=reader)
            else:
                so_far = [queue.marker() for queue in queues * (look == "twin map")]
                mapped = (
                    x.enqueue_mmap(queue=reader, wait_for=so_far).result()
                    if so_far
                    else x.mmap(queue=reader)
                )
                with cl.with_release(so_far), mapped as array:
                    seen = array.copy()
            assert (seen == value + 1).all(), value
