"""NVIDIA's releases and builds wait for the device, and can deadlock with a transfer."""

import threading
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
from support import (
    KERNELS,
    eventually,
    ints,
    on_posix,
    output_of,
    require,
    require_concurrency,
    require_live_status,
    rounds,
    settle,
)

import clcommons as cl
from clcommons.array import vkfft
from clcommons.devices import quirks
from clcommons.objects.query import HANDLE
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
        if HANDLE.ask(lib.clGetMemObjectInfo, memory, lib.CL_MEM_CONTEXT) == context.handle:
            seen.append(any(queue.is_busy for queue in context.queues))
        return release(memory)

    with monkeypatch.context() as patch:
        patch.setattr(table, "clReleaseMemObject", noting)
        yield seen
        settle()


def test_a_release_follows_the_work_and_holds_nothing_up(kernels, releases):
    require_live_status()
    with cl.Buffer(1, "i4") as x:
        with kernels["slow_set"].enqueue(1, x, 1, 7, rounds(0.5)) as slow:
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


@pytest.fixture
def before_build(kernels, monkeypatch):
    """A list of functions to call from inside the driver's next builds."""
    signature, table = ffi.typeof(lib.clBuildProgram), lib.clc_table
    build, actions = ffi.cast(signature, table.clBuildProgram), []

    @ffi.callback(signature)
    def noting(*arguments):
        while actions:
            actions.pop()()
        return build(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(table, "clBuildProgram", noting)
        yield actions


def build():
    with cl.Program("kernel void k(global int *x) { *x = 1; }") as program:
        assert program["k"].name == "k"


TRANSFERS = {
    "read": lambda x, shared, pinned: x[:4].enqueue_read(),
    "strided read": lambda x, shared, pinned: x[:8:2].enqueue_read(),
    "large write": lambda x, shared, pinned: x.enqueue_write(np.ones(x.size, "i4")),
    "upload of a shared array": lambda x, shared, pinned: x[:4].enqueue_copy_from(shared),
    "small write": lambda x, shared, pinned: x[:4].enqueue_write([1] * 4),
    "pinned read": lambda x, shared, pinned: x[:4].enqueue_read(pinned),
}


@pytest.mark.parametrize("transfer", TRANSFERS)
def test_a_build_waits_only_for_what_could_deadlock_it(kernels, before_build, transfer):
    require_live_status()
    statuses = []
    pinned = cl.pinned(4, "i4")  # made first, since on Intel's runtime that may wait for a kernel
    with cl.Buffer(1 << 16, "i4") as x, cl.wrap(np.zeros(4, "i4"), copy=False) as shared:
        with kernels["slow_set"].enqueue(1, x, 1, 7, rounds(0.4)) as slow:
            TRANSFERS[transfer](x, shared, pinned).release()
            before_build.append(lambda: statuses.append(slow.status))
            build()
        cl.current_queue().finish()
    assert [status > 0 for status in statuses] == [transfer in ("small write", "pinned read")]


def test_a_read_into_pageable_memory_waits_for_a_build(kernels, before_build):
    with ints([5]) as x, ThreadPoolExecutor(1) as pool:
        reads, queue = [], cl.current_queue()

        def begin_a_read():
            reads.append(pool.submit(x.enqueue_read, queue=queue))
            reads.append(wait(reads, 0.2).done)

        before_build.append(begin_a_read)
        build()
        with reads[0].result() as event:
            assert (reads[1], event.result().tolist()) == (set(), [5])


@on_posix
@pytest.mark.parametrize("builder", ["Program", "VkFFT"])
def test_a_signal_handler_may_use_the_context_while_a_read_waits_for_a_build(builder):
    require_concurrency()
    require(builder == "Program" or vkfft.library(), "the fft extra")
    script = f"""
        from clcommons import array as xp
        from clcommons.array import host
        pretend_discrete()
        host.is_host = lambda device: False
        cl.set_default()
        x, stop, handled = ints([5]), threading.Event(), []

        def keep_reading():
            while not stop.is_set():
                x.enqueue_read().wait()

        def handle(*_):
            cl.current_context().pool.trim()
            handled.append(True)
            signal.setitimer(signal.ITIMER_REAL, 0 if stop.is_set() else 0.01)

        reader = threading.Thread(target=keep_reading)
        reader.start()
        signal.signal(signal.SIGALRM, handle)
        signal.siginterrupt(signal.SIGALRM, False)  # the compiler's system calls must not fail
        signal.setitimer(signal.ITIMER_REAL, 0.01)
        if {builder == "Program"}:
            cl.Program("kernel void k(global long *x) {{ *x = %d; }}" % time.time_ns())["k"]
        else:
            assert xp.fft.fft(xp.asarray(np.ones(8, "c8")))[0] == 8
        stop.set()
        signal.setitimer(signal.ITIMER_REAL, 0)
        reader.join()
        print(any(handled))
    """
    assert output_of(script, timeout=40) == "True"


def test_a_first_launch_with_much_private_memory_follows_reads(kernels):
    source = """kernel void k(global int *x, int count) {
        volatile int items[2000];
        for (int i = 0; i < count; i++) items[i] = i;
        *x = items[count - 1];
    }"""
    with cl.Program(source) as program, cl.Queue() as other, ints([0]) as x, ints([0]) as y:
        reported = program["k"].work_group_info().private_mem_size
        require(reported > 1024, "a true report of private memory")
        ended = []
        for _ in range(2):
            kernels["slow_set"](1, x, 1, 7, rounds(0.5))
            with x.enqueue_read() as read:
                program["k"](1, y, 9, queue=other)
                ended.append(read.status == 0)
                assert (read.result()[0], y.read()[0]) == (7, 8)
        assert ended == [True, False]


@pytest.mark.parametrize("builds", [False, True])
def test_a_loop_of_shared_arrays_does_not_hang(device, builds):
    require(quirks.is_discrete(device), "a driver that reads into ordinary memory on a thread")
    script = f"""
        import collections
        cl.set_default()
        kernel, recent = cl.Program(KERNELS)["slow_set"], collections.deque()
        for i in range(1000):
            out = np.zeros(1024, "i4")
            with cl.wrap(out, copy=False) as x:
                recent.append((i, out, kernel.enqueue(1, x, 1, i, i % 7 * 3000)))
            if {builds} and i % 50 == 49:
                cl.Program("kernel void k(global int *x) {{ *x = %d; }}" % (i % 3))["k"]
            if len(recent) > 6:
                value, out, event = recent.popleft()
                event.wait()
                assert out[0] == value
        print("done")
    """
    assert output_of(script, timeout=60) == "done"


def test_builds_among_large_writes_do_not_hang(device):
    require(quirks.is_discrete(device), "a driver that writes ordinary memory on a thread")
    script = """
        cl.set_default()
        kernel, x = cl.Program(KERNELS)["slow_set"], cl.Buffer(1 << 20, "i4")
        for i in range(90):
            x.enqueue_write(np.full(x.size, i, "i4"))
            kernel(1, x, 1, -i, i % 7 * 3000)
            cl.current_queue().flush()
            if i % 3 == 2:
                cl.Program("kernel void k(global int *x) { *x = 1; }")["k"]
        print(x[:2].read())
    """
    assert output_of(script, timeout=60) == "[-89  89]"
