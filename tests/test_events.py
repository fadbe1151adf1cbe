"""Events, queues, and the order of commands."""

import asyncio
import functools
import threading

import numpy as np
import pytest
from support import eventually, has, ints, require, require_live_status, rounds, settle

import clcommons as cl
from clcommons.raw import ffi, lib

pytestmark = pytest.mark.usefixtures("queue")


@pytest.fixture(params=["in order", "out of order"])
def any_queue(request, queue):
    out_of_order = request.param == "out of order"
    supported = cl.QueueProperties.OUT_OF_ORDER_EXEC_MODE_ENABLE in has("queue_properties")
    require(supported or not out_of_order, "out-of-order queues")
    with cl.Queue(out_of_order=out_of_order) as queue, cl.with_queue(queue, wait=True):
        yield queue


TWINS = {
    "ndrange_kernel": lambda program, x, **how: program["add"].enqueue(2, x, 1, **how),
    "read_buffer": lambda program, x, **how: x.enqueue_read(**how),
    "write_buffer": lambda program, x, **how: x.enqueue_write([5, 6], **how),
    "fill_buffer": lambda program, x, **how: x.enqueue_fill(7, **how),
    "copy_buffer": lambda program, x, **how: x[:1].enqueue_copy_from(x[1:], **how),
    "migrate_mem_objects": lambda program, x, **how: x.enqueue_migrate(**how),
    "marker": lambda program, x, **how: cl.current_queue().marker(**how),
    "barrier": lambda program, x, **how: cl.current_queue().barrier(**how),
}


@pytest.mark.parametrize("verb", TWINS)
def test_a_command_waits_for_a_user_event(any_queue, program, verb):
    with ints([1, 2]) as x, cl.UserEvent() as gate, TWINS[verb](program, x, wait_for=gate) as event:
        assert event.command_type.name.lower() == verb
        assert (gate.status, event.status) == (
            cl.ExecutionStatus.SUBMITTED,
            cl.ExecutionStatus.QUEUED,
        )
        with pytest.raises(TimeoutError):
            event.wait(0.01)
        gate.complete()
        cl.wait(event, [gate, any_queue])
        assert event.status is cl.ExecutionStatus.COMPLETE
        with pytest.raises(cl.Error, match="already been set"):
            gate.fail()


@pytest.mark.parametrize("when", ["before", "after", "released"])
@pytest.mark.parametrize("verb", TWINS)
def test_a_failed_dependency_is_reported_every_way(any_queue, program, verb, when):
    async def awaited():
        await event

    with ints([1, 2]) as x, cl.UserEvent() as gate:
        if when == "before":
            gate.fail(-5)
        event, heard = TWINS[verb](program, x, wait_for=[gate]), []
        follower = x.enqueue_fill(9, wait_for=event)
        event.add_done_callback(lambda done: heard.append(done.status))
        if when != "before":
            gate.fail(-5) if when == "after" else gate.release()
        for way in (event.wait, event.result, follower.wait, lambda: asyncio.run(awaited())):
            with pytest.raises(cl.Error, match="depends on failed") as caught:
                way()
            assert caught.value.code == -14
        assert eventually(lambda: heard == [-14])
        assert x.read().tolist() == [1, 2]
        cl.release([event, follower])
        settle()


def test_the_failure_of_a_plain_verb_is_raised_once(any_queue, program):
    with ints([1]) as x:
        for report in (any_queue.finish, x.read, lambda: program["add"](1, x, 1)):
            with cl.UserEvent() as gate:
                program["add"](1, x, 1, wait_for=gate)
                program["add"](1, x, 1)
                gate.fail()
                with pytest.raises(cl.Error, match="an earlier command"):
                    report()
                with pytest.raises(cl.Error, match="depends on failed"):
                    x.fill(3, wait_for=gate)
            assert x.read() == [1]


def test_commands_behind_a_gate_keep_their_order_and_their_arguments(any_queue, program):
    with ints([0]) as x, cl.UserEvent() as gate:
        x.fill(1, wait_for=gate)
        with ints([10]) as addend, cl.Kernel(program, "copy") as copy:
            copy(1, addend, x)
        for step in (1, 2):
            program["add"](1, x, step)
        threading.Timer(0.05, gate.complete).start()
        assert x.read() == [13]


def test_plain_verbs_keep_program_order(any_queue, program):
    with ints([0] * 8) as x, x.mimic() as y:
        for step in range(10):
            program["slow_set"].enqueue(1, x, 8, step, rounds(0.002))
            y.copy_from(x)
            program["add"](8, y, 100)
            assert y.enqueue_read().result().tolist() == [100 + step] * 8


def test_repeated_launches_follow_their_wait_lists(any_queue, program):
    with ints([0] * 8) as x, x.mimic() as y, cl.Queue() as other:
        for step in range(6):
            on = other if step == 4 else any_queue
            first = program["slow_set"].enqueue(1, x, 8, step, rounds(0.01), queue=on)
            second = program["copy"].enqueue(8, x, y, wait_for=first)
            assert y.enqueue_read(wait_for=second).result().tolist() == [step] * 8
        cl.release([first, second])


def test_the_end_of_the_last_launch_is_not_that_of_the_queue(any_queue, program):
    with ints([0]) as x, ints([0]) as y:
        for step in range(3):
            with program["slow_set"].enqueue(1, x, 1, step, rounds(0.03)) as slow:
                program["set"].enqueue(1, y, step).wait()
                any_queue.finish()
                assert slow.status is cl.ExecutionStatus.COMPLETE


@pytest.mark.parametrize("twins", [0, 1, 100])
def test_long_runs_keep_their_order_without_a_barrier_each(any_queue, program, twins, monkeypatch):
    barriers, signature = [], ffi.typeof(lib.clEnqueueBarrierWithWaitList)
    real = ffi.cast(signature, lib.clc_table.clEnqueueBarrierWithWaitList)
    counted = ffi.callback(signature, lambda *given: barriers.append(1) or real(*given))
    monkeypatch.setattr(lib.clc_table, "clEnqueueBarrierWithWaitList", counted)
    laps = 300 // (twins + 1)
    with ints([0] * 128) as x:
        program["slow_set"](1, x, 128, 1, rounds(0.02))
        for lap in range(laps):
            for index in range(twins):
                program["add"].enqueue(1, x, lap + 1, offset=index)
            program["add"](128, x, 1)
        expected = [1 + laps + laps * (laps + 1) // 2 * (index < twins) for index in range(128)]
        assert x.read().tolist() == expected
    assert len(barriers) <= 2


def test_plain_verbs_keep_program_order_across_queues(program):
    with ints([0] * 8) as x, x.mimic() as y, cl.Queue() as a, cl.Queue() as b:
        for step in range(4):
            program["slow_set"](1, x, 8, step, rounds(0.01), queue=a)
            program["copy"](8, x, y, queue=b)
            program["set"](8, x, -1, queue=a)
            assert y.read().tolist() == [step] * 8


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_failed_command_leaves_its_place_in_the_order_to_the_next(program, when):
    with ints([0]) as x, cl.Queue() as other, cl.UserEvent() as gate:
        program["slow_set"](1, x, 1, 1, rounds(0.05), queue=other)
        with pytest.raises(cl.Error, match="depends on failed"):
            if when == "before":
                gate.fail()
            x.fill(2, wait_for=gate)
            gate.fail()
            cl.current_queue().finish()
        x.fill(3)
        cl.wait(cl.current_queue(), other)
        assert x.read() == [3]


def test_a_harmless_use_of_one_slice_does_not_excuse_the_next(program):
    with ints([0] * 512) as x, ints([0]) as delay, cl.Queue() as other:
        x.fill(1)
        program["slow_set"](1, delay, 1, 1, rounds(0.05), queue=other)
        x[:256].fill(2, queue=other)
        x[256:].fill(3)
        program["add"](512, x, 10)
        cl.wait(cl.current_queue(), other)
        assert x[::256].read().tolist() == [12, 13]


def test_an_out_of_order_queue_runs_past_a_gate(any_queue):
    with ints([0]) as x, ints([0]) as y, cl.UserEvent() as gate:
        gated, free = x.enqueue_fill(1, wait_for=gate), y.enqueue_fill(2)
        if any_queue.out_of_order:
            free.wait(10)
        everything = any_queue.marker()
        assert min(gated.status, everything.status) > 0
        gate.complete()
        everything.wait()
        assert gated.status == free.status == 0


@pytest.mark.parametrize("count", [62, 63, 64, 200])
def test_a_plain_verb_follows_any_number_of_twins(any_queue, program, count):
    with ints([0]) as x, ints([0] * count) as y:
        for index in range(count):
            y[index].enqueue_fill(1).release()
        program["slow_set"].enqueue(1, x, 1, 3, rounds(0.03)).release()
        assert (x.read().item(), y.read().sum()) == (3, count)


def test_events_order_two_queues(program):
    with ints([0] * 4) as x, cl.Queue() as other:
        slow = program["slow_set"].enqueue(1, x, 4, 3, rounds(0.02))
        other.barrier(event for event in [slow])
        assert x.enqueue_read(queue=other).result().tolist() == [3] * 4


def test_a_running_command_times_out(program):
    require_live_status()
    with ints([0]) as x, program["slow_set"].enqueue(1, x, 1, 3, rounds(0.3)) as event:
        with pytest.raises(TimeoutError):
            event.wait(0.001)
        with pytest.raises(ValueError, match="timeout"):
            event.wait(-1)
        event.wait()


def test_callbacks_share_one_thread_and_may_wait(program, capfd):
    threads, values = set(), []

    def callback(event):
        threads.add(threading.get_ident())
        values.append(int(x.read()[0]))

    with ints([0]) as x, cl.UserEvent() as gate:
        gate.add_done_callback(lambda event: 1 / 0)
        for _ in range(50):
            with program["add"].enqueue(1, x, 1, wait_for=gate) as event:
                event.add_done_callback(callback)
        gate.complete()
        assert eventually(lambda: len(values) == 50)
        settle()
    assert (values, len(threads)) == ([50] * 50, 1)
    assert "ZeroDivisionError" in capfd.readouterr().err


def test_awaiting_gives_results_and_survives_cancellation():
    async def main(x, gate):
        pending = x.enqueue_read(wait_for=gate)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(pending, 0.01)
        asyncio.get_running_loop().call_later(0.01, gate.complete)
        return await asyncio.gather(pending, x[1:].enqueue_read(), gate)

    with ints([1, 2]) as x, cl.UserEvent() as gate:
        whole, tail, nothing = asyncio.run(main(x, gate))
    assert (whole.tolist(), tail.tolist(), nothing) == ([1, 2], [2], None)
    settle()


def test_a_user_event_set_through_its_handle_is_noticed():
    with ints([0]) as x, cl.UserEvent() as gate, x.enqueue_fill(4, wait_for=gate) as filled:
        handle = filled.extract()
        cl.raw.check(cl.raw.lib.clSetUserEventStatus(gate.extract(), 0))
        assert x.read() == [4]
        settle()
        cl.raw.check(cl.raw.lib.clWaitForEvents(1, [handle]))


def test_profiling(queue, program):
    with queue.with_properties(profiling=True) as timed, ints([0]) as x:
        profile = program["slow_set"].enqueue(1, x, 1, 1, rounds(0.01), queue=timed).profile
        assert 0 < profile.queued <= profile.start < profile.end == profile.start + profile.duration
        assert (timed.profiling, timed.device, queue.profiling) == (True, queue.device, False)
        with cl.UserEvent() as gate, x.enqueue_read(queue=timed, wait_for=gate) as late:
            gate.complete()
            assert late.profile.start >= profile.end
    with pytest.raises(TypeError, match="colour"):
        queue.with_properties(colour="red")


def test_an_untimed_event_says_so(queue, capfd):
    with ints([0]) as x, pytest.raises(cl.UnsupportedError, match="profiling=True"):
        _ = x.enqueue_fill(0).profile


def test_kernels_enqueue_to_on_device_queues():
    with pytest.raises(ValueError, match="on_device=True"):
        cl.Queue(size=1024)
    if not has("max_on_device_queues"):
        with pytest.raises(cl.UnsupportedError):
            cl.Queue(on_device=True)
        require(False, "on-device queues")
    source = """kernel void parent(global int *x, queue_t given, int use_default) {
        enqueue_kernel(use_default ? get_default_queue() : given, CLK_ENQUEUE_FLAGS_WAIT_KERNEL,
                       ndrange_1D(4), ^{ x[get_global_id(0)] += 1; });
    }"""
    with cl.with_default(), cl.with_release() as own:
        size = has("queue_on_device_preferred_size")
        inner = own(cl.Queue(on_device_default=True, size=size))
        assert (inner.size, cl.current_queue().device_default) == (size, inner)
        program, x = own(cl.Program(source, options="-cl-std=CL2.0")), own(ints([0] * 4))
        for use_default in (0, 1):
            program["parent"](1, x, inner, use_default)
        assert x.read().tolist() == [2] * 4
        second = own(cl.Queue(on_device=True))
        second.make_device_default()
        assert cl.current_queue().device_default == second
        with pytest.raises(ValueError, match="only an on-device queue"):
            cl.current_queue().make_device_default()
        with pytest.raises(ValueError, match="on-device queue takes commands from kernels"):
            x.read(queue=inner)
        with pytest.raises(ValueError, match="on_device=True"):
            program["parent"](1, x, cl.current_queue(), 0)


@pytest.mark.parametrize("wrong", [0, False, 1, np.arange(2), [None]])
def test_wait_for_takes_only_events(program, wrong):
    with ints([1]) as x, x.enqueue_fill(2) as event:
        for verb in (
            x.read,
            x.mmap,
            functools.partial(x.fill, 2),
            functools.partial(x.write, [2]),
            functools.partial(x.copy_from, x),
            functools.partial(program["add"], 1, x, 0),
        ):
            with pytest.raises(TypeError, match="wait_for takes events"):
                verb(wait_for=wrong)
            cl.release(verb(wait_for=np.array([event, event])))
        assert x.read() == [2]


def test_wait_checks_its_arguments():
    cl.wait()
    with pytest.raises(TypeError, match="events and queues"):
        cl.wait([np.ones(1)])


def test_an_unrelated_user_event_leaves_order_across_queues_alone():
    with cl.with_release() as own:
        x, y, gate, other = (
            own(ints([0])),
            own(ints([0] * 99)),
            own(cl.UserEvent()),
            own(cl.Queue()),
        )
        own(cl.Buffer(4)).fill(0, queue=own(cl.Queue()), wait_for=gate)
        for value in range(1, 10):
            y.enqueue_read(np.zeros(198, "i4")[::2])  # the host has a part in this one
            x.fill(value)
            assert x.read(queue=other) == [value]
        gate.complete()


@pytest.mark.parametrize("gated", ["the same queue", "the queue that it waits for"])
def test_a_later_user_event_does_not_hide_earlier_work(any_queue, program, gated):
    with cl.with_release() as own:
        x, y, gate = own(ints([0])), own(ints([0, 0])), own(cl.UserEvent())
        first, reader = own(cl.Queue()), own(cl.Queue())
        program["slow_set"](1, y, 2, 1, rounds(0.05), queue=first)
        x.enqueue_fill(1, wait_for=y.enqueue_read(np.zeros(4, "i4")[::2], queue=first))
        y.enqueue_fill(2, queue=any_queue if gated == "the same queue" else first, wait_for=gate)
        assert x.read(queue=reader) == [1]
        gate.complete()


def test_a_callback_does_not_keep_an_unset_user_event():
    heard = []
    cl.UserEvent().add_done_callback(lambda event: heard.append(event.status))
    assert eventually(lambda: heard == [-14])
    settle()


def test_a_user_event_whose_handle_got_out_fails_once_nobody_can_set_it():
    with ints([0]) as x, cl.UserEvent() as gate:
        assert gate.int_ptr
        with x.enqueue_fill(1, wait_for=gate) as filled:
            gate.release()
            with pytest.raises(cl.Error, match="EVENTS_IN_WAIT_LIST"):
                filled.wait(timeout=10)
    settle()


def test_a_user_event_is_left_to_another_holder_of_its_handle():
    with ints([0]) as x, cl.UserEvent() as gate, gate.retain() as twin:
        handle = gate.extract()
        assert not cl.raw.lib.clRetainEvent(handle)
        x.fill(1, wait_for=gate)
        cl.release([gate, twin])
        assert not cl.raw.lib.clSetUserEventStatus(handle, cl.raw.lib.CL_COMPLETE)
        assert not cl.raw.lib.clReleaseEvent(handle)
        assert x.read() == [1]
    settle()


def test_a_callback_runs_even_if_the_driver_refuses_it_a_reference(monkeypatch):
    heard, refuse = [], ffi.callback("cl_int(cl_event)", lambda event: lib.CL_OUT_OF_HOST_MEMORY)
    with cl.UserEvent() as gate:
        with gate.retain() as twin:
            twin.add_done_callback(lambda event: heard.append((event == gate, event.status)))
        monkeypatch.setattr(lib.clc_table, "clRetainEvent", refuse)
        gate.complete()
        settle()
    assert heard == [(True, cl.ExecutionStatus.COMPLETE)]
