"""The current platform, context and queue."""

import asyncio
import contextvars
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import ints, require

import clcommons as cl

CURRENT = [cl.current_platform, cl.current_device, cl.current_context, cl.current_queue]


@pytest.mark.parametrize("call", [*CURRENT, cl.Queue, cl.UserEvent, lambda: cl.Buffer(1)])
def test_outside_any_scope(call):
    with pytest.raises(cl.NoContextError, match="with_default"):
        call()


def test_with_default_owns_what_it_makes(device):
    before = cl.live_objects()
    with cl.with_default(profiling=True) as queue:
        context = cl.current_context()
        assert [call() for call in CURRENT] == [device.platform, device, context, queue]
        assert queue.profiling
        assert context.queue == queue
    assert (queue.released, context.released, cl.live_objects()) == (True, True, before)


def test_a_bad_queue_option_leaks_no_context():
    with pytest.raises(TypeError, match="profilling"), cl.with_default(profilling=True):
        pass


def test_with_cpu():
    require(cl.devices("cpu"), "a CPU beside it")
    with cl.with_cpu() as queue:
        assert cl.DeviceType.CPU in queue.device.type


def test_borrowing_scopes_nest_and_release_nothing(device, shared_context):
    with cl.Queue(shared_context) as queue, cl.with_platform(device.platform):
        assert cl.current_platform() == device.platform
        assert {found.platform for found in cl.devices()} == {device.platform}
        with cl.with_context(shared_context):
            with cl.with_queue(queue):
                assert (cl.current_queue(), cl.current_context()) == (queue, shared_context)
            assert cl.current_queue() == shared_context.queue != queue
        assert not queue.released
    assert not shared_context.released


def test_which_queue_a_verb_takes(queue, shared_context):
    with ints([1]) as x, cl.Queue() as other:
        assert x.enqueue_read(queue=other).command_queue == other
        assert x.enqueue_read().command_queue == queue
        with cl.with_default() as foreign:
            assert x.enqueue_read().command_queue == shared_context.queue
            with pytest.raises(ValueError, match="queue: this Queue is of another context"):
                x.read(queue=foreign)
        for wrong in (shared_context, 0):
            with pytest.raises(TypeError, match="queue must be a Queue"):
                x.read(queue=wrong)


def test_objects_outlive_their_scope():
    with cl.with_default():
        x = ints([1, 2])
        pending = x.enqueue_read()
    with x, pending:
        assert pending.result().tolist() == x.read().tolist() == [1, 2]


def test_threads_have_their_own_scopes_and_share_the_default(queue):
    with ThreadPoolExecutor(1) as pool:
        with pytest.raises(cl.NoContextError):
            pool.submit(contextvars_free, cl.current_queue).result()
        first = cl.set_default()
        try:
            second = cl.set_default()
            assert first.released
            assert pool.submit(contextvars_free, cl.current_queue).result() is second
            assert cl.current_queue() is queue
        finally:
            cl.clear_default()
    assert second.released


def contextvars_free(call):
    """Free-threaded builds start threads with a copy of the caller's context."""
    return contextvars.Context().run(call)


def test_tasks_have_their_own_scopes(shared_context):
    async def task():
        with cl.Queue(shared_context) as mine, cl.with_queue(mine):
            await asyncio.sleep(0.01)
            return cl.current_queue() is mine

    async def both():
        return await asyncio.gather(task(), task())

    assert asyncio.run(both()) == [True, True]


def test_generators_may_end_their_scopes_in_any_order(queue):
    def suspended():
        with cl.Queue() as mine, cl.with_queue(mine):
            yield mine

    first, second = suspended(), suspended()
    next(first)
    inner = next(second)
    first.close()
    assert cl.current_queue() is inner
    second.close()
    assert cl.current_queue() is queue


def test_an_error_does_not_leave_the_scope_waiting_for_a_user_event():
    with pytest.raises(KeyError), cl.with_release() as own, cl.with_default():
        own(ints([1])).fill(2, wait_for=own(cl.UserEvent()))
        raise KeyError


def test_the_scope_of_an_abandoned_async_generator_does_not_stay_current(queue):
    async def batches():
        with cl.with_default():
            yield

    async def main():
        async for _ in batches():
            break
        await asyncio.sleep(0.05)
        return cl.current_queue()

    assert asyncio.run(main()) is queue


def test_the_default_may_be_a_borrowed_queue(shared_context):
    with cl.Queue(shared_context) as mine:
        try:
            made = cl.set_default()
            assert not cl.set_default(made).released
            assert cl.set_default(mine) is cl.current_queue() is mine
            assert (cl.current_context(), made.released) == (shared_context, True)
        finally:
            cl.clear_default()
        assert not mine.released
