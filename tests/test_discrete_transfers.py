"""A discrete GPU's transfers through pinned memory. Any device can stand in for one."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import KERNELS, ints, require_concurrency, rounds

import clcommons as cl
from clcommons.devices import quirks
from clcommons.memory.transfer import staging, threads
from clcommons.raw import ffi, lib

COUNT = 8192


@pytest.fixture
def kernels(monkeypatch):
    monkeypatch.setattr(quirks, "is_discrete", lambda device: True)
    with cl.with_default(), cl.Program(KERNELS) as program:
        yield program


@pytest.mark.parametrize("patience", [0, 10])
def test_a_read_follows_a_kernel_however_long_that_takes(kernels, monkeypatch, patience):
    monkeypatch.setattr(cl.current_context()._resource, "spin_seconds", patience)
    with cl.Buffer((4, 4), "i4") as x:
        for value in range(1, 4):
            for view in (x, x[1:, 1:3]):
                kernels["slow_set"](1, x, 16, value, rounds(0.002))
                assert (view.read() == value).all()
                x.write([0] * 16)
                assert not view.read().any()


def test_a_read_that_was_given_up_never_lands_in_another_queue_s(kernels):
    require_concurrency()
    data = np.arange(COUNT, dtype="i4")

    def read_behind_slow_kernels():
        for _ in range(60):
            kernels["slow_set"](1, x, COUNT, -1, rounds(0.002), queue=slow)
            assert (x.read(queue=slow) == -1).all()

    with cl.Queue() as slow, ints(data) as x, ints(data) as y, ThreadPoolExecutor(1) as pool:
        reader = pool.submit(read_behind_slow_kernels)
        while not reader.done():
            y.write(data)
            assert np.array_equal(y.read(), data)
        reader.result()


def test_staging_pins_memory_as_it_is_earned_and_up_to_a_bound(kernels, monkeypatch):
    require_concurrency()
    monkeypatch.setattr(threads, "threads_for", lambda nbytes: 5)
    data = np.random.default_rng(0).integers(0, 256, staging.BYTES_PER_BLOCK // 2 + 99, np.uint8)
    blocks, out = [], np.empty_like(data)
    with cl.Buffer(data.size) as x:
        for start in range(6):  # each with the host's memory aligned in another way
            x[start:].write(data[: data.size - start])
            assert np.array_equal(x[start:].read(out[start:]), data[: data.size - start])
            pinned = cl.current_context().pool.statistics().idle_pinned_bytes
            blocks.append(pinned / (2 * staging.HALF))
    assert blocks == [2, 3, 4, 5, 5, 5]


@pytest.mark.parametrize("count", [1, 2, 7])
@pytest.mark.parametrize("extra", [-1, 0, 1, 4096])
def test_threads_that_share_a_transfer_move_each_piece(kernels, monkeypatch, count, extra):
    require_concurrency()
    monkeypatch.setattr(threads, "threads_for", lambda nbytes: count)
    monkeypatch.setattr(staging, "HALF", 1 << 15)  # so that each thread comes back for more
    monkeypatch.setattr(staging, "BYTES_PER_BLOCK", 1)
    data = np.random.default_rng(0).integers(1, 256, (5 << 20) + extra, np.uint8)
    out = np.zeros(data.size + 2, np.uint8)
    with cl.Buffer(out.size) as x:
        x.fill(0)
        x[1:-1].write(data)
        assert np.array_equal(x.read(), np.pad(data, 1))
        x[1:-1].read(out[1:-1])
        assert np.array_equal(out, np.pad(data, 1))


@pytest.mark.parametrize("is_discrete", [False, True])
@pytest.mark.parametrize("key", [np.s_[:1], np.s_[:, :1], np.s_[:]])
def test_a_failed_dependency_names_the_transfer_on_every_route(monkeypatch, is_discrete, key):
    if is_discrete:
        monkeypatch.setattr(quirks, "is_discrete", lambda device: True)
    with cl.with_default(), cl.Buffer((20_000, 1000), "u1") as x, cl.UserEvent() as gate:
        failing = threading.Timer(0.1, gate.fail)
        failing.start()
        with pytest.raises(cl.Error, match="the (read_buffer(_rect)? )?command failed"):
            x[key].read(wait_for=gate)
        failing.join()


def test_a_failed_wait_leaves_no_command_in_the_pinned_memory(kernels, monkeypatch):
    signature, table = ffi.typeof(lib.clWaitForEvents), lib.clc_table
    wait = ffi.cast(signature, table.clWaitForEvents)
    refused, waited = [], []

    @ffi.callback(signature)
    def failing_once(count, events):
        if refused:
            waited.append(events[0])
            return wait(count, events)
        refused.append(events[0])
        return lib.CL_INVALID_VALUE

    with cl.Buffer(8 << 20) as x, monkeypatch.context() as patch:
        patch.setattr(table, "clWaitForEvents", failing_once)
        with pytest.raises(cl.Error, match="CL_INVALID_VALUE"):
            x.write(np.ones(x.size, np.uint8))
    assert refused[0] in waited
