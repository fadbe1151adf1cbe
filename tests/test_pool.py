"""The memory pool of each context."""

import gc

import numpy as np
import pytest
from support import KERNELS, ints, is_simulator, require, rounds, settle

import clcommons as cl
from clcommons.execution.queue_state import QueueState
from clcommons.raw import lib


@pytest.fixture
def pool(cl_queue):
    return cl.current_context().pool


def test_blocks_are_reused_within_their_size_class(pool):
    require(not is_simulator(), "size classes, which would hide overruns from it")
    with cl.Buffer(1000) as first:
        pass
    assert pool.statistics()[:2] == (1000, 1)
    with cl.Buffer(990) as second, cl.Buffer(990), cl.Buffer(10):
        assert (pool.statistics().hits, pool.statistics().misses) == (1, 3)
        assert (second != first, first.released, second.info("size")) == (True, True, 990)
    with cl.Buffer(1001), cl.Buffer(990, flags="read_only"):
        assert pool.statistics().hits == 1
    pool.trim()
    assert pool.statistics()[:2] == (0, 0)


def test_a_block_whose_handle_got_out_is_never_reused(pool):
    with cl.Buffer(1000) as x:
        assert x[:10].int_ptr
    assert pool.statistics().idle_blocks == 0


@pytest.mark.parametrize("second", ["another queue", "out of order", "wrap"])
def test_reuse_waits_for_the_last_use(pool, second):
    with cl.Program(KERNELS) as program, cl.Queue(out_of_order=second == "out of order") as busy:
        for _ in range(3):
            with cl.Buffer(64, "i4") as old:
                program["slow_set"].enqueue(1, old, 64, 1, rounds(0.03), queue=busy)
            if second == "wrap":
                new = ints([2] * 64)
            else:
                new = cl.Buffer(64, "i4")
                new.enqueue_fill(2, queue=busy if busy.out_of_order else None).wait()
            with new:
                busy.finish()
                assert new.read().tolist() == [2] * 64
    assert pool.statistics().hits


def test_a_repeated_launch_out_of_order_waits_for_a_block_s_last_owner(pool):
    with cl.Program(KERNELS) as program, cl.Queue(out_of_order=True) as loose:
        for _ in range(3):
            with cl.Buffer(64, "i4") as old:
                program["slow_set"].enqueue(1, old, 64, 1, rounds(0.03), queue=loose)
            with cl.Buffer(64, "i4") as new:
                for half in (0, 32):
                    program["set"].enqueue(32, new, 2, offset=half, queue=loose)
                assert new.read(queue=loose).tolist() == [2] * 64


def test_a_block_that_goes_between_queues_brings_no_wait_for_their_later_work(pool, monkeypatch):
    followed, mark = [], QueueState.mark
    monkeypatch.setattr(QueueState, "mark", lambda queue: followed.append(queue) or mark(queue))
    with cl.Queue() as busy, ints([0]) as other:
        for queue in (None, busy):
            with cl.Buffer(64, "i4") as old:
                old.enqueue_fill(1, queue=queue).wait()
        other.fill(1, queue=busy)
        with cl.Buffer(64, "i4") as new:
            new.fill(2)
        assert (pool.statistics().hits, followed) == (2, [])


def test_a_block_is_kept_for_a_command_behind_a_user_event(pool):
    with cl.UserEvent() as gate, cl.Queue() as other:
        with cl.Buffer(64, "i4") as old:
            old.fill(1, queue=other, wait_for=gate)
        with ints([2] * 64) as new:
            gate.complete()
            other.finish()
            assert new.read().tolist() == [2] * 64


def test_idle_memory_is_bounded(pool):
    cl.current_context()._resource.pool.limit = 10_000
    cl.release([cl.Buffer(size) for size in (*range(1000, 3000, 100), 20_000)])
    assert 5000 < pool.statistics().idle_bytes <= 10_000


def test_a_full_device_is_trimmed_and_tried_again(pool, layer):
    cycle = [cl.Buffer(100)]
    cycle.append(cycle)
    cl.Buffer(5000).release()
    gc.disable()
    try:
        del cycle
        layer.fail_call(1, lib.CL_MEM_OBJECT_ALLOCATION_FAILURE)
        with cl.Buffer(2, np.int32) as x:
            assert (layer.failed_call(), pool.statistics().idle_blocks) == ("clCreateBuffer", 0)
            assert cl.live_objects()["Buffer"] == 1
            layer.fail_call(1, lib.CL_MEM_OBJECT_ALLOCATION_FAILURE)
            x.fill(3)
            assert (layer.failed_call(), x.read().tolist()) == ("clEnqueueFillBuffer", [3, 3])
    finally:
        gc.enable()


def test_all_is_given_back_with_the_context(layer):
    settle()
    before = layer.balance()
    with cl.with_default():
        survivor = cl.Buffer(10)
        cl.release([cl.Buffer(1000) for _ in range(5)])
    settle()
    assert (layer.balance() - before)["clCreateBuffer"] == 1
    survivor.release()
    settle()
    assert not layer.balance() - before
