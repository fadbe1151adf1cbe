"""Costs that must not grow with what is alive. They are counted in calls, never timed."""

import asyncio
import gc
import sys
import weakref

import numpy as np
import pytest
from support import KERNELS, ints, require_concurrency, rounds, settle

import clcommons as cl


def one_user_event_each(own, add, x, count):
    gates = [own(cl.UserEvent()) for _ in range(count)]
    for gate in gates:
        add(1, x, 1, wait_for=gate)
    for gate in gates[::-1]:
        gate.complete()


def one_slice_each(own, add, x, count):
    rows, gate = own(cl.Buffer((count, 1), "i4")), own(cl.UserEvent())
    for index in range(count):
        rows[index].fill(1, wait_for=gate)
    gate.complete()


def one_queue_each_behind_a_user_event(own, add, x, count):
    x.fill(0, wait_for=(gate := own(cl.UserEvent())))
    for _ in range(count):
        add(1, x, 1, queue=own(cl.Queue()))
    gate.complete()


def out_of_order_behind_a_user_event(own, add, x, count):
    queue, gate = own(cl.Queue(out_of_order=True)), own(cl.UserEvent())
    for _ in range(count):
        own(x.enqueue_migrate(queue=queue, wait_for=gate))
    gate.complete()


def one_queue_each(own, add, x, count):
    for _ in range(count):
        add(1, x, 1, queue=own(cl.Queue()))


def shared_arrays(own, add, x, count):
    for _ in range(count):
        own(cl.wrap(np.zeros(16), copy=False))


def mappings(own, add, x, count):
    rows = own(cl.Buffer((count, 4)))
    cl.release([rows[index].mmap() for index in range(count)])


@pytest.mark.parametrize(
    "work",
    [
        one_user_event_each,
        one_slice_each,
        one_queue_each_behind_a_user_event,
        out_of_order_behind_a_user_event,
        one_queue_each,
        shared_arrays,
        mappings,
    ],
)
def test_the_work_of_an_operation_does_not_grow(queue, program, work):
    def lines_for_each(count):
        lines = 0

        def trace(frame, event, argument):
            nonlocal lines
            lines += 1
            return trace

        with cl.with_release() as own:
            x = own(ints([0]))
            sys.settrace(trace)
            try:
                work(own, program["add"], x, count)
            finally:
                sys.settrace(None)
            x.read()
        settle()
        return lines / count

    assert lines_for_each(150) < 1.3 * lines_for_each(15)


def test_a_cancelled_await_keeps_nothing(queue):
    async def main(event):
        async def wait():
            await event

        for _ in range(50):
            task = asyncio.ensure_future(wait())
            await asyncio.sleep(0)
            task.cancel()
        await asyncio.sleep(0)
        return weakref.ref(asyncio.get_running_loop())

    with ints([1]) as x, cl.UserEvent() as gate, x.enqueue_read(wait_for=gate) as event:
        loop = asyncio.run(main(event))
        settle()
        gc.collect()
        assert loop() is None
        gate.complete()
        assert event.result() == [1]


MAKERS = {
    "wrap": lambda data: cl.wrap(data),
    "share": lambda data: cl.wrap(data.copy(), copy=False),
    "too large for the pool": lambda data: cl.Buffer(2 * data.size, "i4"),
}


@pytest.mark.parametrize("maker", MAKERS)
def test_allocation_waits_for_released_memory_past_a_limit(cl_queue, maker):
    require_concurrency()
    data, state = np.zeros(1 << 14, "i4"), cl.current_context()._resource
    state.released_limit, state.pool.limit = 8 * data.nbytes, data.nbytes
    with cl.Program(KERNELS) as program, cl.with_release([]) as events:
        for _ in range(40):
            with MAKERS[maker](data) as x:
                events.append(program["slow_set"].enqueue(1, x, 1, 1, rounds(0.005)))
            assert sum(event.status > 0 for event in events) <= 11
    cl_queue.finish()
    settle()


def test_allocation_never_waits_for_a_user_event(cl_queue):
    cl.current_context()._resource.released_limit = 1
    with cl.UserEvent() as gate:
        for _ in range(20):
            with ints([1] * 4096) as x:
                x.fill(2, wait_for=gate)
        last = cl_queue.marker()
        assert last.status > 0
        gate.complete()
        last.release()


def test_commands_behind_user_events_need_none_of_the_driver_s(cl_queue, layer):
    with cl.Buffer(1, "i4") as x, cl.UserEvent() as gate:
        before = layer.balance()
        with x.enqueue_fill(7, wait_for=gate) as filled:
            assert layer.balance() == before
            gate.complete()
            assert (filled.reference_count, x.read()[0]) == (1, 7)
