"""Buffers and SVM: transfers, views, fills and copies."""

import array

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from support import has, ints, require, rounds

import clcommons as cl

pytestmark = pytest.mark.usefixtures("queue")

RECORD = cl.dtypes.struct("record", [("a", "short"), ("b", "float"), ("c", "uchar", 3)])
DTYPES = st.sampled_from(["?", "u1", "i2", "f2", "i4", "f4", "u8", "f8", "c8", "S3", RECORD])
SHAPES = arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=5)


@pytest.fixture(params=[cl.Buffer, cl.SVM])
def kind(request):
    require(request.param is cl.Buffer or has("svm_capabilities"), "SVM")
    return request.param


def numbered(shape, dtype, start=1):
    data = np.zeros(shape, dtype)
    numbers = np.arange(start, start + data.size).reshape(shape)
    if data.dtype.names:
        data["a"], data["b"], data["c"][..., 1] = numbers, -numbers, numbers
    else:
        data[...] = numbers % 3 if data.dtype == bool else numbers.astype(dtype)
    return data


def awkward(data, how):
    """The same values, in another layout."""
    if how == "fortran":
        return np.array(data, order="F")
    if how == "swapped":
        return data.astype(data.dtype.newbyteorder())
    if how == "strided" and data.ndim:
        return np.repeat(data, 2, axis=-1)[..., ::2]
    if how == "reversed" and data.ndim:
        return data[::-1].copy()[::-1]
    return data.copy()


LAYOUTS = st.sampled_from(["c", "fortran", "swapped", "strided", "reversed"])


@given(SHAPES, DTYPES, LAYOUTS, LAYOUTS, st.booleans())
def test_host_layouts_do_not_matter(shape, dtype, source, target, enqueue):
    data, other = numbered(shape, dtype), numbered(shape, dtype, 50)
    out = awkward(np.zeros_like(data), target)
    with cl.wrap(awkward(data, source)) as buffer:
        assert (buffer.shape, buffer.dtype, buffer.nbytes) == (shape, data.dtype, data.nbytes)
        assert np.array_equal(buffer.read(), data)
        if enqueue:
            buffer.enqueue_write(awkward(other, source))
            buffer.enqueue_read(out)
            cl.current_queue().finish()
        else:
            buffer.write(awkward(other, source))
            assert buffer.read(out) is out
        assert np.array_equal(out, other)


def keys_for(shape):
    def part(length):
        bound = st.none() | st.integers(-length - 1, length + 1)
        slices = st.builds(slice, bound, bound, st.none() | st.integers(1, 3))
        return slices | st.integers(-length, length - 1) if length else slices

    return st.tuples(*map(part, shape)).flatmap(
        lambda key: st.integers(0, len(key)).map(lambda n: (*key[:n], ...))
    )


@given(data=st.data(), shape=arrays.array_shapes(max_dims=4, max_side=6), dtype=DTYPES)
def test_views_behave_as_numpy_s(kind, data, shape, dtype):
    model = numbered(shape, dtype)
    with kind(shape, dtype) as whole:
        whole.write(model)
        view, part = whole, model
        for _ in range(2):
            key = data.draw(keys_for(part.shape))
            view, part = view[key], part[key]
        assert np.array_equal(view.read(), part)
        assert np.array_equal(view.enqueue_read().result(), part)
        news = numbered(part.shape, dtype, 70)
        verb = data.draw(st.sampled_from(["write", "enqueue_write", "fill", "copy", "map"]))
        if verb == "write":
            view.write(news)
        elif verb == "enqueue_write":  # on a CPU, only the twins leave a slice to the driver
            view.enqueue_write(news).wait()
        elif verb == "fill":
            news = numbered((), dtype, 99)
            view.fill(news)
        elif verb == "copy":
            with cl.wrap(news) as source:
                view.copy_from(source)
        else:
            with view.mmap() as mapped:
                assert np.array_equal(mapped, part)
                mapped[...] = news
        part[...] = news
        assert np.array_equal(whole.read(), model)
        with view.mimic() as packed:
            packed.copy_from(view)
            assert np.array_equal(packed.read(), part)


@pytest.mark.parametrize(
    ("target", "source"),
    [
        np.s_[1:, :-1],
        np.s_[:-1, 1:],
        np.s_[:3, 3:],
        np.s_[:, :],
        np.s_[::2, 1::2],
        (np.s_[1:, 1:], np.s_[:-1, :-1]),
        (np.s_[:, 0], np.s_[0, :]),
    ],
)
def test_copies_within_a_buffer_may_overlap(kind, target, source):
    model = numbered((6, 6), "i4")
    with kind((6, 6), "i4") as x:
        x.write(model)
        x[target].enqueue_copy_from(x[source]).wait()
        model[target] = model[source].copy()
        assert np.array_equal(x.read(), model)


def test_a_strided_transfer_keeps_the_padding_of_records(kind):
    padded = np.dtype([("a", "u1"), ("b", "u4")], align=True)
    model, news = numbered((4, 24), "u1"), numbered((4, 8), "u1", 100)
    with kind((4, 3), padded) as x:
        x.write(model.view(padded))
        x[:, 1].write(news.view(padded))
        model[:, 8:16] = news
        assert x.read().tobytes() == model.tobytes()
        assert x[:, 1:].read().view("u1").tolist() == model[:, 8:].tolist()


def test_fills_of_any_item_at_any_offset():
    with cl.Buffer(20_000, RECORD) as records, cl.Buffer(64) as raw:
        records.fill((1, 2.5, (3, 4, 5)))
        assert (records.read() == np.array((1, 2.5, (3, 4, 5)), RECORD)).all()
        raw.fill(0)
        raw[1:9].view(np.int32).fill(0x01020304)
        assert raw[:10].read().tolist() == [0, 4, 3, 2, 1, 4, 3, 2, 1, 0]
        raw.view(cl.dtypes.float4).fill(2)
        assert raw.view(np.float32).read().tolist() == [2] * 16


def test_views_reinterpret_and_reshape():
    model = numbered((4, 6), "i4")
    with cl.wrap(model) as x:
        assert np.array_equal(x.view("u1").read(), model.view("u1"))
        assert np.array_equal(x[:, 2:].view("i8").read(), model[:, 2:].view("i8"))
        assert np.array_equal(x.reshape(-1, 8)[1].read(), model.reshape(-1, 8)[1])
        assert np.array_equal(np.asarray(x), model)
        assert [row.read()[0] for row in x] == [1, 7, 13, 19]
        assert (len(x), x.ndim, x.contiguous, x[:, 1].contiguous) == (4, 2, True, False)
        cl.view(x).release()
        assert not x.released


def test_a_view_that_is_taken_again_is_alike_and_its_own():
    model = numbered((4, 6), "i4")
    takes = [
        lambda a: a[1], lambda a: a[1:2], lambda a: a[1, 2:], lambda a: a[1][1], lambda a: a.view(),
        lambda a: a.view("u4"), lambda a: a.view("u2"), lambda a: a.reshape(2, 4, 3),
        lambda a: a[2:4:3], lambda a: a[1].view("u2"),
    ]  # fmt: skip
    with cl.wrap(model) as x:
        for take in takes * 2:
            with take(x) as view:
                np.testing.assert_array_equal(view.read(), take(model), strict=True)


@pytest.mark.parametrize(
    ("action", "error", "words"),
    [
        (lambda x: x.write([1, 2]), ValueError, r"data has shape \(2,\)"),
        (lambda x: x.write(np.ones((3, 2), "i4")), ValueError, r"must have shape \(2, 3\)"),
        (lambda x: x.write(np.full((2, 3), 0.5)), TypeError, "without loss"),
        (lambda x: x.write(np.full((2, 3), 2**31)), OverflowError, "2147483648"),
        (lambda x: x.write([2**70] * 6), OverflowError, "outside"),
        (lambda x: x.write(np.ones((2, 3), object)), TypeError, "Python objects"),
        (lambda x: x.write(np.ma.masked_less(np.arange(6), 2)), TypeError, "masked"),
        (lambda x: x.write("abcdef"), TypeError, "str"),
        (lambda x: x.write(b"abcdef"), ValueError, "whole number"),
        (lambda x: x.read(np.empty((2, 3))), TypeError, "out has dtype float64"),
        (lambda x: x.read(np.empty(5, "i4")), ValueError, "out has shape"),
        (lambda x: x.read(np.broadcast_to(np.int32(0), (2, 3))), ValueError, "read-only"),
        (lambda x: x.read([0] * 6), TypeError, "out must be"),
        (lambda x: x.read(wait_for=[3]), TypeError, "wait_for takes events"),
        (lambda x: x.fill(2.5), TypeError, "value takes int32"),
        (lambda x: x.fill([1, 2]), TypeError, "one value"),
        (lambda x: x.copy_from(np.ones((2, 3), "i4")), TypeError, "write"),
        (lambda x: x.copy_from(x.view("f4")), TypeError, r"view\(dtype\)"),
        (lambda x: x.copy_from(x[0]), ValueError, "source has shape"),
        (lambda x: x[0, 0] == 1, TypeError, r"read\(\) gives values"),
        (lambda x: 1 in x[0], TypeError, r"read\(\) gives values"),
        (bool, ValueError, "neither true nor false"),
        (lambda x: cl.wrap(x, copy=True), TypeError, "would be shared"),
        (lambda x: x[2], IndexError, "out of bounds"),
        (lambda x: x[0, 0, 0], IndexError, "3 indices"),
        (lambda x: x[::-1], ValueError, "negative step"),
        (lambda x: x[[0, 1]], TypeError, "integers or slices"),
        (lambda x: x.view("i8"), ValueError, "does not divide"),
        (lambda x: x[:, ::2].view("u1"), ValueError, "contiguous"),
        (lambda x: x.reshape(4), ValueError, "reshape"),
        (lambda x: x.mmap("x"), ValueError, '"r", "w" or "rw"'),
        (lambda x: x[0].migrate("content_undefined"), ValueError, "slice"),
        (lambda x: x.mimic(-1), ValueError, "shape must be 0 or more"),
        (lambda x: x.mimic((2.0, 3)), TypeError, "shape takes integers"),
        (lambda x: x.mimic((1,) * 99), ValueError, "limit is 32"),
        (lambda x: x.mimic((2**40, 2**40)), cl.OutOfMemoryError, "max_mem_alloc_size"),
        (lambda x: x.mimic(dtype=object), TypeError, "dtype must be"),
        (lambda x: x.mimic(flags="readonly"), ValueError, "read_only"),
        (lambda x: x.mimic(flags="use_host_ptr"), ValueError, "copy=False"),
        (lambda x: x.mimic(flags="read_only|write_only"), ValueError, "contradict"),
    ],
)
def test_bad_input_is_explained_and_changes_nothing(action, error, words):
    with ints([[1, 2, 3], [4, 5, 6]]) as x:
        with pytest.raises(error, match=words):
            action(x)
        assert x.read().tolist() == [[1, 2, 3], [4, 5, 6]]


def test_one_element_is_true_or_false():
    with ints([0, 3]) as x:
        assert (bool(x[0]), bool(x[1:]), any(x), all(x)) == (False, True, True, False)


def test_another_context_s_memory_is_refused():
    with ints([1]) as x, cl.with_default(), ints([2]) as y:
        with pytest.raises(ValueError, match="source: this Buffer is of another context"):
            x.copy_from(y)
        with pytest.raises(ValueError, match="wait_for: this Event is of another context"):
            x.read(wait_for=y.enqueue_fill(3))


def test_host_access_flags_hold():
    with cl.wrap([1, 2], flags="host_no_access") as hidden, hidden.mimic(flags="read_write") as x:
        for verb in (hidden.read, lambda: hidden.write([3, 4]), hidden.mmap):
            with pytest.raises(ValueError, match="the host may not"):
                verb()
        x.copy_from(hidden)
        assert x.read().tolist() == [1, 2]


class HasArray:
    def __array__(self, dtype=None, copy=None):
        return np.arange(3, dtype="i2")


class HasDLPack:
    data = np.arange(3, dtype="i2")

    def __dlpack__(self, **options):
        return self.data.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.data.__dlpack_device__()


@pytest.mark.parametrize(
    "data",
    [array.array("h", [0, 1, 2]), HasArray(), HasDLPack(), bytes([0, 1, 2]), range(3), (0, 1, 2)],
)
def test_host_data_of_any_protocol(data):
    with cl.wrap(data) as x:
        assert x.read().tolist() == [0, 1, 2]
        x.fill(9)
        x.write(data)
        assert x.read().tolist() == [0, 1, 2]


def test_wrap_converts_exactly():
    with cl.wrap([1, 2**64 - 1], np.uint64) as x, cl.wrap([], np.int32) as empty:
        assert (x.read().tolist(), empty.shape) == ([1, 2**64 - 1], (0,))
    with pytest.raises(OverflowError):
        cl.wrap([1e300], np.float32)


def test_mimic_copies_all_but_the_contents(kind):
    with kind((2, 3), "i2", "read_only") as x, x.mimic() as y, x.mimic(5, flags="write_only") as z:
        assert (type(y), y.shape, y.dtype, y.flags) == (kind, (2, 3), "i2", cl.MemFlags.READ_ONLY)
        assert (z.shape, z.dtype, z.flags) == ((5,), "i2", cl.MemFlags.WRITE_ONLY)
        assert x != y


def test_empty_buffers_take_every_verb(kind, program):
    with kind((0, 3), "i4") as x, x.mimic() as y:
        x.write(np.empty((0, 3)))
        x.fill(1)
        y.enqueue_copy_from(x).wait()
        program["add"](x.size, x, 1)
        program["add"].enqueue((0, 4), x, 1).wait()
        with x.mmap() as mapped:
            assert mapped.shape == y.read().shape == y.enqueue_read().result().shape == (0, 3)


@pytest.mark.parametrize("start", [0, 1])
def test_a_shared_array_and_its_buffer_see_each_other(queue, program, start):
    host = np.arange(65, dtype="i4")[start:]
    expected = host.copy()
    with cl.wrap(host, copy=False) as x:
        for step in range(3):
            host[0] = expected[0] = 100 * step
            program["add"](x.size, x, 1)
            program["add"](x.size, x, 2)
            queue.finish()
            expected += 3
            assert np.array_equal(host, expected)
        host[1] = -1
        assert x[1].read() == -1
        x[2:].fill(7)
        with x.mmap() as mapped:
            assert np.shares_memory(mapped, host)
            assert mapped[2] == 7


def test_sharing_refuses_what_would_need_a_copy(program):
    for data in (np.ones((3, 3)).T, np.ones(4, ">i4"), [1, 2]):
        with pytest.raises(ValueError, match="copy=False needs"):
            cl.wrap(data, copy=False)
    frozen = np.frombuffer(bytes(16), "i4")
    with pytest.raises(ValueError, match='flags="read_only"'):
        cl.wrap(frozen, copy=False)
    with cl.wrap(frozen, copy=False, flags="read_only") as x, ints([1] * 4) as y:
        for verb in (lambda: x.fill(1), x.mmap, lambda: program["add"](4, x, 1)):
            with pytest.raises(ValueError, match="read-only array"):
                verb()
        program["copy"](4, x, y)
        assert not y.read().any()


def test_pinned_arrays_outlive_their_context():
    with cl.with_default():
        source, target = cl.pinned((3, 1 << 16), "f4"), cl.pinned((3, 1 << 16), "f4")
        source[:] = np.arange(1 << 16)
        with cl.Buffer(source.shape, "f4") as x:
            x.enqueue_write(source)
            x.read(target)
    row = target[2]
    del source, target
    assert np.array_equal(row, np.arange(1 << 16))


def test_migration_keeps_the_contents(kind):
    with kind(3, "i4") as x:
        x.write([1, 2, 3])
        x.migrate("host")
        assert x.enqueue_migrate().command_type is cl.CommandType.MIGRATE_MEM_OBJECTS
        assert x.read().tolist() == [1, 2, 3]


@pytest.mark.parametrize("nbytes", [40_000, (1 << 20) + 1, (3 << 20) + 5, (37 << 20) + 11])
@pytest.mark.parametrize("enqueue", [False, True])
def test_large_transfers_keep_their_place_in_the_queue(program, nbytes, enqueue):
    data = np.random.default_rng(nbytes).integers(0, 256, nbytes, np.uint8)
    with cl.Buffer(nbytes + 1024) as whole:
        part, head = whole[3 : 3 + nbytes], whole[:512].view("i4")
        whole.fill(1)
        (part.enqueue_write if enqueue else part.write)(data)
        program["set"](128, head, 0)
        result = part.enqueue_read() if enqueue else part.read()
        part[-1:].fill(0)
        result = result.result() if enqueue else result
        data[:509] = 0
        assert np.array_equal(result, data)
        assert whole[3 + nbytes :].read().tolist() == [1] * 1021


def test_svm_slices_start_anywhere(program):
    require(has("svm_capabilities"), "SVM")
    with cl.SVM(8, "i4") as x:
        x.fill(0)
        program["add"](3, x[1:4], 5)
        assert x.read().tolist() == [0, 5, 5, 5, 0, 0, 0, 0]
        assert x[1:].address == x.int_ptr + 4


def test_kernels_follow_svm_pointers():
    require(has("svm_capabilities"), "SVM")
    source = "kernel void chase(global ulong *table) { *(global int *)table[0] = 42; }"
    with cl.Program(source) as program, cl.SVM(4, "i4") as far, cl.SVM(1, "u8") as table:
        far.fill(0)
        table.write([far[2:].address])
        program["chase"].use_svm(far)
        program["chase"](1, table)
        assert far.read().tolist() == [0, 0, 42, 0]
        far.release()
        with pytest.raises(cl.ReleasedError):
            program["chase"](1, table)


def test_fine_grain_svm_is_an_array(queue, program):
    if cl.SVMCapabilities.FINE_GRAIN_BUFFER not in (has("svm_capabilities") or ()):
        with pytest.raises(cl.UnsupportedError):
            cl.SVM(4, fine_grain=True)
        require(False, "fine-grain SVM")
    with cl.SVM(4, "i4", fine_grain=True) as x:
        shared = x.array
        shared[:] = 1
        program["add"](4, x, 2)
        queue.finish()
    assert shared.tolist() == [3] * 4


def test_byte_order_is_never_lost():
    record = np.array([([1, 2],)], [("v", ">i4", 2)])
    with cl.wrap(record) as x, cl.wrap(b"\0\0\0\1", ">i4") as y:
        assert (x.view("i4").read().tolist(), y.read().tolist()) == ([1, 2], [1])
        with pytest.raises(ValueError, match="byte order"):
            y.view(">i4")


def test_conversions_that_would_invent_or_drop_values():
    with pytest.raises(TypeError, match="must have shape"):
        cl.wrap(np.ones(2, [("v", "f4")]), [("v", "f4", 2)])
    with pytest.raises(TypeError, match="masked"):
        cl.wrap([np.ma.masked_less([1, 2], 2)])
    with cl.wrap([2**70], "f8") as x, cl.wrap([0, 1], bool) as flags:
        assert (x[np.array(0)].read(), flags.read().tolist()) == (2.0**70, [False, True])


def test_a_shared_array_may_be_used_beside_its_buffer(queue, program):
    host = np.arange(1024, dtype="i4").reshape(32, 32)
    expected = host.copy()
    with cl.wrap(host, copy=False) as x:
        with pytest.raises(ValueError, match="already shares"):
            cl.wrap(host[1:], copy=False)
        program["slow_set"](1, x[:8], 256, 7, rounds(0.02))
        host[31, 0] = expected[31, 0] = -5
        x[4:12].fill(3)
        queue.finish()
        expected[:4], expected[4:12] = 7, 3
        x[:, 16:].write(host[:16].ravel())
        expected[:, 16:] = expected[:16].reshape(32, 16).copy()
        assert np.array_equal(host, expected)


def test_assignment_writes():
    expected = np.zeros((3, 4), "i4")
    with cl.wrap(expected) as x:
        for key, value in [(0, 7), (np.s_[1:, ::2], [1, 2]), ((2, 3), 5), (np.s_[:, 1], range(3))]:
            x[key] = expected[key] = value
        x[0], expected[0] = x[2], expected[2]
        with pytest.raises(TypeError, match="without loss"):
            x[0] = 0.5
        assert np.array_equal(x.read(), expected)
