"""The ownership rules, for every type that can be released."""

import copy
import gc
import pickle
import threading
import time
import weakref

import numpy as np
import pytest
from support import KERNELS, eventually, has, ints, require, require_live_status, rounds, settle

import clcommons as cl

PIXEL = cl.ImageFormat("rgba", "float")


def sub_device():
    require(has("partition_max_sub_devices") > 1 and has("partition_properties"), "partitioning")
    first, *others = cl.current_device().partition(equally=1)
    cl.release(others)
    return first


def needing(key, make):
    def checked():
        require(has(key), key)
        return make()

    return checked


def an_event():
    with ints([1]) as x:
        return x.enqueue_fill(2)


def a_kernel():
    with cl.Program(KERNELS) as program:
        return cl.Kernel(program, "add")


MAKERS = {
    cl.Device: sub_device,
    cl.Context: lambda: cl.Context(cl.current_device()),
    cl.Queue: cl.Queue,
    cl.Buffer: lambda: cl.Buffer(4, "i4"),
    cl.SVM: needing("svm_capabilities", lambda: cl.SVM(4, "i4")),
    cl.Image: lambda: cl.Image((2, 2), PIXEL),
    cl.Pipe: needing("max_pipe_args", lambda: cl.Pipe(4, "i4")),
    cl.Sampler: cl.Sampler,
    cl.Program: lambda: cl.Program(KERNELS),
    cl.Kernel: a_kernel,
    cl.Event: an_event,
    cl.UserEvent: cl.UserEvent,
}
TESTED_ELSEWHERE = {
    cl.Platform: "test_root_devices_and_platforms_cannot_be_released",
    cl.Mapped: "test_a_kept_array_touches_no_other_memory",
}


def test_every_releasable_type_has_a_lifetime_test():
    types = {v for v in vars(cl).values() if isinstance(v, type) and issubclass(v, cl.Releasable)}
    assert types - {cl.Releasable} == {*MAKERS, *TESTED_ELSEWHERE}


@pytest.fixture(params=MAKERS, ids=lambda kind: kind.__name__)
def kind(request, layer):
    """Each type in a context of its own, which must leave the driver holding nothing."""
    settle()
    before = layer.balance()
    with cl.with_default():
        yield request.param
    settle()
    assert not layer.balance() - before


def count(kind):
    return cl.live_objects().get(kind.__name__, 0)


def test_each_wrapper_owns_one_reference(kind):
    before = count(kind)
    first = MAKERS[kind]()
    others = [first.retain(), cl.wrap(first), kind.from_int_ptr(first.int_ptr)]
    if kind is not cl.SVM:
        others.append(cl.wrap(cl.extract(first)))
    assert count(kind) == before + 1 + len(others)
    assert all(type(other) is kind and other == first for other in others)
    identity = hash(first)
    first.release()
    first.release()
    assert (first.released, hash(first), first == others[0]) == (True, identity, True)
    assert "released" in repr(first)
    for other in others:
        assert other.info()
        assert "released" not in repr(other)
        other.release()
    assert count(kind) == before


def test_a_released_object_refuses_everything(kind):
    thing = MAKERS[kind]()
    thing.release()
    uses = [thing.retain, thing.extract, thing.info, thing.__enter__, lambda: thing.int_ptr]
    names = "read enqueue_read mmap view mimic migrate finish flush marker barrier wait result"
    names += " complete fail build compile build_info work_group_info image_formats with_properties"
    uses += [getattr(thing, name) for name in names.split() if hasattr(thing, name)]
    for use in uses:
        with pytest.raises(cl.ReleasedError, match=kind.__name__):
            use()


def test_the_collector_is_the_safety_net(kind):
    before = count(kind)
    MAKERS[kind]()
    assert count(kind) == before
    cycle = [MAKERS[kind]()]
    cycle.append(cycle)
    del cycle
    gc.collect()
    assert eventually(lambda: count(kind) == before)


def test_no_copy_can_release_twice(kind):
    with MAKERS[kind]() as thing:
        copies = [copy.copy] if hasattr(thing, "read") else [copy.copy, copy.deepcopy]
        for duplicate in (pickle.dumps, *(() if kind is cl.Device else copies)):
            with pytest.raises(TypeError, match="retain"):
                duplicate(thing)


def test_a_null_or_wrong_handle_is_refused(queue):
    with pytest.raises(ValueError, match="address of a cl_mem"):
        cl.Buffer.from_int_ptr(0)
    with pytest.raises(TypeError, match="not a cl_mem"):
        cl.Buffer.from_int_ptr(queue.int_ptr)
    with cl.Buffer(4) as x, pytest.raises(TypeError, match="not an Image"):
        cl.Image.from_int_ptr(x.int_ptr)
    with pytest.raises(TypeError, match=r"not void \*"):
        cl.wrap(cl.raw.ffi.NULL)


def test_release_is_seen_through_every_indirection(queue, program):
    x, out, event, other = ints([1] * 4), ints([0] * 4), an_event(), cl.Queue()
    view, bound, kernel = x[:][:], program["add"].bind(x, 1), cl.Kernel(program, "add")
    uses = [
        lambda: program["add"](4, x, 1),
        lambda: program["add"](4, view, 1),
        lambda: bound(4),
        view.read,
        view.retain,
        lambda: out.copy_from(view),
        lambda: out.fill(0, wait_for=event),
        lambda: program["add"](4, out, 0, wait_for=[event]),
        lambda: program["add"](4, out, 0, queue=other),
        lambda: kernel(4, out, 0),
    ]
    for use in uses * 2:
        use()
    out.fill(0)
    cl.release([x, event, other, kernel])
    with out, cl.Buffer(4, "i4") as successor:
        successor.fill(7)
        for use in uses:
            with pytest.raises(cl.ReleasedError):
                use()
        assert (successor.read().tolist(), out.read().any()) == ([7] * 4, False)


def test_a_released_view_and_a_retained_view(queue, program):
    x = ints([1, 2, 3])
    view, owner = x.view(), x[1:].retain()
    program["add"](3, view, 0)
    view.release()
    with pytest.raises(cl.ReleasedError):
        program["add"](3, view, 0)
    x.release()
    with owner:
        assert owner.read().tolist() == [2, 3]


def test_a_view_keeps_a_temporary_alive(queue):
    view = ints([1, 2, 3])[1:]
    gc.collect()
    assert view.read().tolist() == [2, 3]


def test_constructors_refuse_a_released_context(device):
    context = cl.Context(device)
    with cl.with_context(context):
        context.release()
        for make in (cl.Queue, cl.UserEvent, cl.Sampler, MAKERS[cl.Buffer], MAKERS[cl.Program]):
            with pytest.raises(cl.ReleasedError):
                make()


@pytest.mark.parametrize("size", [16, 1 << 20])
@pytest.mark.parametrize("how", ["source", "shared", "svm"])
def test_host_memory_is_held_until_the_device_is_done(queue, program, how, size):
    require(how != "svm" or has("svm_capabilities"), "SVM")
    host = np.arange(size, dtype="i4")
    alive = weakref.ref(host)
    with cl.Buffer(size, "i4") as out, ints([0]) as other:
        program["slow_set"](1, other, 1, 1, rounds(0.05))
        if how == "source":
            out.enqueue_write(host)
        else:
            with cl.wrap(host, copy=False) if how == "shared" else cl.SVM(size, "i4") as source:
                if how == "svm":
                    source.enqueue_write(host)
                program["copy"](16, source, out)
        del host
        litter = [np.full(size, -1, "i4") for _ in range(4)]
        assert out[:16].read().tolist() == list(range(16))
        assert litter
    assert eventually(lambda: alive() is None)


@pytest.mark.parametrize("size", [16, 1 << 21])
def test_dropping_things_never_waits(queue, program, size):
    require_live_status()
    out = np.zeros(size, "i4")
    with cl.UserEvent() as gate, ints([0]) as other, ints(np.ones(size, int)) as x:
        out[:] = x.enqueue_read().result() * 0
        mine, spare = cl.Queue(), cl.Buffer(8, "i4")
        assert spare.int_ptr  # so that it goes to the driver, not to the pool
        running = program["slow_set"].enqueue(1, other, 1, 1, rounds(1), queue=mine)
        spare.fill(0, queue=mine)
        x.enqueue_read(out, queue=mine)
        x.enqueue_read(queue=mine, wait_for=gate)
        del mine, spare
        assert running.status > 0
        gate.complete()
        assert eventually(out.all)
    settle()


def test_a_finaliser_does_not_wait_for_a_lock(queue):
    x, is_held, may_go = cl.Buffer(4), threading.Event(), threading.Event()

    def hold_the_lock():
        with queue._resource.lock:
            is_held.set()
            may_go.wait(20)

    thread = threading.Thread(target=hold_the_lock)
    thread.start()
    is_held.wait()
    del x
    assert cl.live_objects()["Buffer"] == 1
    may_go.set()
    thread.join()
    assert eventually(lambda: "Buffer" not in cl.live_objects())


def test_a_release_racing_a_use_gives_success_or_released_error(queue, program):
    shared, wrong, deadline = [ints([1] * 64)], [], time.monotonic() + 1

    def mapped(x):
        with x.mmap("r") as array:
            return array.copy()

    def use(verb):
        while time.monotonic() < deadline:
            try:
                result = verb(shared[0])
                wrong.extend([result] if result is not None and (result != 1).any() else [])
            except cl.ReleasedError:
                pass
            except Exception as error:
                wrong.append(error)

    with ints([0] * 64) as out:
        verbs = [
            cl.Buffer.read,
            mapped,
            lambda x: x[8:].enqueue_read().result(),
            lambda x: program["copy"](64, x, out),
        ]
        threads = [threading.Thread(target=use, args=[verb]) for verb in verbs]
        for thread in threads:
            thread.start()
        while time.monotonic() < deadline:
            shared[0].release()
            with cl.Buffer(64, "i4") as intruder:
                intruder.fill(2)
            shared[0] = ints([1] * 64)
        for thread in threads:
            thread.join()
        shared[0].release()
    assert wrong == []


def test_track_leaks_names_the_line(queue):
    with pytest.raises(cl.LeakError) as caught, cl.track_leaks():
        leaked = [cl.Buffer(1), cl.Buffer(1)]
        leaked += [cl.Buffer(1).mmap()]
        cl.Buffer(1).release()
    assert "3 objects were not released" in str(caught.value)
    assert f"Buffer made at {__file__}:" in str(caught.value)
    assert "(2 times)" in str(caught.value)
    assert "Mapped made at" in str(caught.value)
    cl.release(leaked)


def test_the_fixture_that_users_can_take(pytester):
    pytester.makeconftest('pytest_plugins = ["clcommons.testing"]')
    pytester.makepyfile("""
        import clcommons as cl
        kept = []
        def test_tidy(cl_queue):
            cl.Buffer(4).release()
        def test_leaky(cl_queue):
            kept.append(cl.Buffer(4))
        def test_failing(cl_queue):
            x = cl.Buffer(4)
            assert not x
    """)
    result = pytester.runpytest_subprocess("-p", "no:cacheprovider")
    result.assert_outcomes(passed=2, failed=1, errors=1)
    result.stdout.fnmatch_lines(["*Buffer made at *:6 in test_leaky*"])


def test_an_object_has_one_life(kind):
    arguments = {
        cl.Context: 1,
        cl.Buffer: 1,
        cl.SVM: 1,
        cl.Image: 2,
        cl.Pipe: 2,
        cl.Program: 1,
        cl.Kernel: 2,
    }
    with MAKERS[kind]() as thing, pytest.raises(TypeError, match="already been init|comes from"):
        thing.__init__(*[1] * arguments.get(kind, 0))


def test_a_subclass_s_finaliser_need_not_call_ours(queue):
    class Mine(cl.Buffer):
        def __del__(self):
            ended.append(self.shape)

    ended = []
    Mine(3)
    assert (ended, cl.live_objects().get("Mine")) == ([(3,)], None)


def test_a_wait_that_would_deadlock_is_an_error(queue):
    with cl.UserEvent() as gate, queue._resource.lock, pytest.raises(cl.Error, match="finaliser"):
        gate.wait()


@pytest.mark.parametrize("kind", [cl.Buffer, cl.SVM, cl.Image], indirect=True)
def test_a_deep_copy_of_memory_is_a_copy(kind):
    with MAKERS[kind]() as original:
        original.fill(1)
        layer = copy.deepcopy({"data": original, "again": original})
        with layer["data"] as duplicate:
            assert (type(duplicate), layer["again"] is duplicate) == (kind, True)
            assert (duplicate.read() == 1).all()
            duplicate.fill(2)
            assert (original.read() == 1).all()
