"""Fail each call of a job in turn. The job must end right or with a clear error, and hold nothing.

The collector is off and the traceback is kept, so only the library's own clean-up counts.
"""

import _thread
import gc
import itertools
import time
import traceback
import warnings

import numpy as np
import pytest
from support import KERNELS, eventually, has, ints, settle

import clcommons as cl
from clcommons.memory.transfer import routes
from clcommons.objects import workers
from clcommons.raw import lib


def kernels(own):
    program, x = own(cl.Program(KERNELS)), own(ints(range(512)))
    for _ in range(2):
        program["reverse"](2, x[256:], cl.Local(2, "i4"), local_size=2)
    own(program["add"].enqueue(2, x, 1)).wait()
    return x.read()[[0, 256]].tolist() == [1, 256]


def transfers(own):
    x, other = own(ints(np.arange(16).reshape(4, 4))), own(cl.Queue())
    x[:, :2].fill(1)
    x[1:].copy_from(x[:-1], queue=other)
    with x.mmap() as array:
        array[0, 0] = 9
    out = np.zeros((4, 4), "i4", order="F")
    own(x.enqueue_read(out)).wait()
    return out[:2].tolist() == [[9, 1, 2, 3], [1, 1, 2, 3]]


def large_transfers(own):
    data = np.arange(1 << 20, dtype="i4")
    x = own(cl.wrap(data))
    return np.array_equal(own(x.enqueue_read()).result(), data)


def events(own):
    x, gate = own(ints([0])), own(cl.UserEvent())
    filled = own(x.enqueue_fill(3, wait_for=gate))
    filled.add_done_callback(id)
    gate.complete()
    return x.read(wait_for=filled).tolist() == [3]


def out_of_order(own):
    x, loose = own(ints([0, 0])), own(cl.Queue(out_of_order=True))
    x.fill(1, queue=loose)
    own(x[1:].enqueue_fill(2, queue=loose))
    x[:1].copy_from(x[1:], queue=loose)
    return x.read(queue=loose).tolist() == [2, 2]


def images(own):
    own(cl.Sampler())
    image = own(cl.Image.from_array(np.ones((2, 2, 4), "f4")))
    twin = own(image.mimic())
    twin.copy_from(image)
    with twin.mmap("r") as array:
        return array.sum() == 16


def shared_memory(own):
    host = np.zeros(9, "i4")[1:]
    own(own(cl.wrap(host, copy=False)).enqueue_fill(2)).wait()
    if has("svm_capabilities"):
        own(cl.SVM(4)).fill(1)
    return host.sum() == 16


def interrupted(own):
    x, gate = own(ints([0])), own(cl.UserEvent())
    x.fill(3, wait_for=gate)
    assert gate.reference_count  # which makes the driver's event
    interrupt = lambda deadline: (_ for _ in ()).throw(KeyboardInterrupt)  # noqa: E731
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("clcommons.execution.event_state._next_slice", interrupt)
        for wait in (x.read, x.mmap, gate.wait, cl.current_queue().finish):
            with pytest.raises(KeyboardInterrupt):
                wait()
    gate.complete()
    return x.read().tolist() == [3]


MAPPING_JOBS = (transfers, images, interrupted)
JOBS = (*MAPPING_JOBS, kernels, large_transfers, events, out_of_order, shared_memory)


def forget_variables(error):
    """A mapped array is pinned memory on a discrete GPU, and lasts while any frame refers to it."""
    traceback.clear_frames(error.__traceback__)
    for other in filter(None, [error.__context__, *getattr(error, "exceptions", ())]):
        forget_variables(other)


def attempt(job, context):
    """Run `job` in a context of its own, or on a new queue in one that is slow to make."""
    with (
        cl.with_release() as own,
        cl.with_queue(own(cl.Queue(context)), wait=True) if context else cl.with_default(),
    ):
        assert job(own)


@pytest.mark.parametrize("status", [lib.CL_OUT_OF_RESOURCES, lib.CL_OUT_OF_HOST_MEMORY])
@pytest.mark.parametrize("job", JOBS)
def test_every_call_may_fail(layer, shared_context, monkeypatch, job, status):
    monkeypatch.setattr(
        "clcommons.memory.transfer.staging.BYTES_PER_BLOCK", 1
    )  # all threads from the start
    context = shared_context if shared_context._resource.quirks.is_discrete else None
    attempt(job, context)
    if context:  # a failed read's traceback keeps its bounce buffer, so all are made beforehand
        state = context._resource
        spare = list(iter(lambda: routes._take_bounce_buffer(state), None))
        state.bounce_buffers.extend(spare)
    errors = []

    def balance():
        settle()
        shared_context.pool.trim()
        settle()
        return layer.balance()

    gc.collect()
    before, live = balance(), cl.live_objects()
    gc.disable()
    gc.freeze()  # or each collection in a retry would look through all of pytest
    try:
        for number in itertools.count(1):
            layer.fail_call(number, status)
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "clcommons could not clean up")
                try:
                    attempt(job, context)
                except* cl.Error as group:
                    errors += group.exceptions
                    if job in MAPPING_JOBS and shared_context._resource.quirks.is_discrete:
                        forget_variables(group)
                failed = settle() or layer.failed_call()
                layer.fail_call(0)
                assert eventually(lambda: not balance() - before, 2), (failed, balance() - before)
            assert cl.live_objects() == live, failed
            if failed is None:
                break
    finally:
        layer.fail_call(0)
        gc.unfreeze()
        gc.enable()
    assert errors  # on a discrete GPU, a retry may absorb all but the queue's creation
    assert all("CL_" in str(error) or "SVM" in str(error) for error in errors)
    if context:  # no more can be made, so the balance would not show one that was lost
        errors.clear()
        gc.collect()
        assert eventually(lambda: len(state.bounce_buffers) >= len(spare), 2)


@pytest.mark.parametrize("has_started", [False, True])
def test_a_worker_has_one_thread_after_ctrl_c_at_its_start(monkeypatch, has_started):
    start, threads = _thread.start_new_thread, []

    def interrupted(function, arguments):
        if has_started:
            start(function, arguments)
        raise KeyboardInterrupt

    def task():
        time.sleep(0.01)
        threads.append(_thread.get_ident())

    worker, before = workers.Worker(), workers.starting.copy()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(_thread, "start_new_thread", interrupted)
        worker.post(task)
    for _ in range(3):
        worker.post(task)
    assert eventually(lambda: len(threads) == 4, 5)
    assert len(set(threads)) == 1
    workers.starting.intersection_update(before)  # or exit would wait for a thread that never began
