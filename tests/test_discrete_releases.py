"""A discrete GPU's driver is given a release only while the context has no work on the device."""

import threading

import pytest
from support import KERNELS, eventually, output_of, require, require_concurrency, rounds, settle

import clcommons as cl
from clcommons.devices import quirks
from clcommons.raw import ffi, lib


@pytest.fixture
def kernels(monkeypatch):
    require_concurrency()
    monkeypatch.setattr(quirks, "is_discrete", lambda device: True)
    with cl.with_default(), cl.Program(KERNELS) as program:
        cl.current_context()._resource.pool.limit = 0
        yield program


@pytest.fixture
def releases(kernels, monkeypatch):
    """For each buffer that the driver is told to release, whether any command was unfinished."""
    signature, table = ffi.typeof(lib.clReleaseMemObject), lib.clc_table
    release = ffi.cast(signature, table.clReleaseMemObject)
    context, seen = cl.current_context()._resource, []

    @ffi.callback(signature)
    def noting(memory):
        seen.append(any(queue.is_busy for queue in context.queues))
        return release(memory)

    with monkeypatch.context() as patch:
        patch.setattr(table, "clReleaseMemObject", noting)
        yield seen
        settle()


def test_a_release_follows_the_work_and_holds_nothing_up(kernels, releases):
    with cl.Buffer(1, "i4") as x:
        with kernels["slow_set"].enqueue(1, x, 1, 7, rounds(1)) as slow:
            cl.Buffer(100).release()
            with pytest.raises(TimeoutError):
                slow.wait(0.05)
            cl.current_queue().marker().release()
            assert (slow.status > 0, releases) == (True, [])
        assert eventually(lambda: releases == [False])  # with nobody waiting for the kernel


def test_a_context_that_is_never_idle_still_releases(kernels, releases):
    stop = threading.Event()

    def keep_busy():
        previous = queue.marker()
        while not stop.is_set():
            with previous:
                event = kernels["slow_set"].enqueue(1, x, 1, 7, rounds(0.001), queue=queue)
                previous.wait()
            previous = event
        previous.release()

    with cl.Buffer(1, "i4") as x, cl.Queue() as queue:
        kernels["slow_set"](1, x, 1, 7, rounds(0.05), queue=queue)
        thread = threading.Thread(target=keep_busy)
        thread.start()
        try:
            cl.Buffer(100).release()
            assert eventually(lambda: releases == [False])
        finally:
            stop.set()
            thread.join()


@pytest.mark.parametrize("make", [cl.Buffer, cl.pinned])
def test_memory_that_waits_for_its_release_is_bounded(kernels, releases, make):
    context = cl.current_context()._resource
    context.released_limit, context.pinned_pool.limit = 8 << 16, 0
    with cl.Buffer(1, "i4") as x, kernels["slow_set"].enqueue(1, x, 1, 7, rounds(0.5)):
        for made in range(1, 30):
            cl.release(make(1 << 16))
            assert made - len(releases) <= 11
        assert not any(releases)


def test_running_out_of_memory_makes_the_releases_that_wait(kernels, releases):
    with cl.Buffer(1, "i4") as x:
        kernels["slow_set"](1, x, 1, 7, rounds(0.3))
        cl.Buffer(100).release()
        cl.current_context()._resource.make_room()
        assert releases == [False]


@pytest.mark.parametrize("shares", [False, True])
def test_releases_among_pending_reads_do_not_hang(device, shares):
    require(quirks.is_discrete(device), "a driver that reads into ordinary memory on a thread")
    script = f"""
        import collections
        cl.set_default()
        cl.current_context()._resource.pool.limit = 0
        kernel, recent = cl.Program(KERNELS)["slow_set"], collections.deque()
        for i in range(3000):
            out = np.zeros(1024, "i4")
            x = cl.wrap(out, copy=False) if {shares} else cl.Buffer(1024, "i4")
            kernel(1, x, 1, i, i % 7 * 3000)
            event = cl.current_queue().marker() if {shares} else x.enqueue_read(out)
            recent.append((i, x, out, event))
            if len(recent) > 6:
                value, x, out, event = recent.popleft()
                event.wait()
                assert out[0] == value
                cl.release([x, event])
        print("done")
    """
    assert output_of(script, timeout=60) == "done"
