"""Arrays against NumPy, function by function, and their ways to and from the rest of clcommons."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import is_simulator, output_of, require, require_concurrency, require_dtype

import clcommons as cl
import clcommons.array as xp
from clcommons.codegen import kernel_cache, statements
from clcommons.programs.launch.state import KernelState

pytestmark = pytest.mark.usefixtures("queue")

RANDOM = np.random.default_rng(0)
DATA = {
    "a": RANDOM.uniform(0.1, 0.9, (5, 7)).astype("f4"),
    "b": RANDOM.uniform(-2, 2, 7).astype("f4"),
    "i": np.array([3, 0, 3, -1]),
    "n": RANDOM.integers(-3, 4, (3, 4, 5), "i4"),
    "u": np.array([5, 2**63 - 1, 2**63, 2**64 - 1], "u8"),
    "z": (RANDOM.normal(size=6) + 1j * RANDOM.normal(size=6)).astype("c8"),
}


def evaluated(text, namespace):
    return eval(
        text,
        {"xp": namespace, "np": np}
        | {name: namespace.asarray(x.copy()) for name, x in DATA.items()},
    )


def assert_agrees(ours, theirs, tolerance=1e-5):
    assert isinstance(ours, xp.Array)
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    np.testing.assert_allclose(ours, theirs, tolerance, tolerance * (theirs.dtype.kind in "fc"))


@pytest.mark.parametrize(
    "text",
    [
        "xp.where(a > b, xp.exp(a) * xp.sin(b), a**b - xp.log(a))",
        "xp.sqrt(z) / xp.tanh(z) + xp.asin(z) * xp.log1p(z) - z**3 + z.real",
        "xp.astype(a * 99, xp.float16) * 3 + 0.1",
        "xp.astype(a * 255, xp.uint8) + 200",
        "a.T[::-2, None, 1:] - a[1:, 0]",
        "xp.exp(a.T[:, :3] - b[:3]) * a[0, :, None]",
        "n.sum((0, 2), keepdims=True)",
        "a.std(0, ddof=1)",
        "xp.argmax(n, axis=1)",
        "xp.prod(b)",
        "b ** xp.asarray(3, dtype=xp.float32)",
        "n ** xp.asarray(2, dtype=xp.int64)",
        "xp.diag(b, -2) + xp.diag(b, 2)",
        "z[1:].view(xp.float32)[2:].view(xp.complex64)",
        "xp.cumulative_sum(n * 2, axis=1, include_initial=True)",
        "xp.cumulative_prod(b)",
        "n[1, :, i]",
        "a[a > 0.5]",
        "xp.nonzero(n)[1]",
        "xp.roll(a, (1, -2), axis=(0, 1))",
        "xp.roll(n.astype('i1'), (1, 4, -2), axis=(0, 1, 2))",
        "xp.concat([a, b[None] * 2])",
        "xp.stack([b, b], axis=1)",
        "xp.tile(b, (2, 2))",
        "xp.repeat(b, xp.arange(7))",
        "xp.repeat(n, [2, 0, 0, 3], axis=1)",
        "xp.repeat(i, i * 0)",
        "xp.diff(b, n=2, prepend=b[:1])",
        "xp.sort(n, axis=1)",
        "xp.unique_counts(n).counts",
        "xp.searchsorted(xp.sort(i), n)",
        "xp.isin(n, i)",
        "xp.triu(a, k=1)",
        "xp.linspace(0, 1, 5, dtype=xp.float32) + xp.arange(1, 2, 0.2, dtype=xp.float32)",
        "a @ a.T",
        "xp.tensordot(n, n, axes=([0, 2], [0, 2]))",
        "np.add.reduce(np.sin(a) + np.ones(7, 'f4'))",
        "np.concatenate([a, a], 1).clip(0.2, 0.4)",
        "np.float32(2) * n.astype('i2') + np.where(n > np.int64(0), np.uint8(200), n > np.True_)",
        "np.less(b, 0.5, dtype=bool)",
        "np.fabs(n.astype('i2'))",
        "np.fmod(n, -2) * np.fmax(n, -1).astype('i2')",
        "np.fmin(np.where(a > 0.5, np.nan, a), np.fmax(np.radians(a), np.degrees(np.fmod(b, 1))))",
        "np.trace(n, 1, 2, 0) + np.diagonal(n, -1, 0, 2)[:, 0]",
        "np.diag(np.diag(a, 1), -1)",
        "np.cross(a[:3], b[:3], axis=0)",
        "np.linspace(b.min(), 3, 6, endpoint=False)",
        "np.linalg.pinv(a, b.max() / 9)",
        "np.linalg.svd(a, compute_uv=False) * np.linalg.matrix_rank(a, tol=a.max()).astype('f4')",
        "np.add(100, np.uint8([200]), out=i[:1])",
        "np.clip(n, min=i[0] << 40)",
        "np.searchsorted(u, u)",
        "np.hstack(np.unique(np.where(b > 0, np.nan, b), True, True, True)[1:])",
        "np.linalg.norm(a[None], 1, (2, 1), True)",
        "np.fft.rfft2(a, (4, 6))",
    ],
)
def test_an_expression_agrees_with_numpy(text):
    assert_agrees(evaluated(text, xp), np.asarray(evaluated(text, np)))


@pytest.mark.parametrize(
    "text",
    [
        "a + i", "a[5]", "a[0, 0, 0]", "a[1.5]", "a[[0, 9]]", "b[i * 9]", "a[b > 0]", "a.sum(2)",
        "a.reshape(4, -1)", "a @ a", "a & 1", "n + 2**40", "n ** -1", "xp.concat([a, b])",
        "xp.repeat(i, i)", "xp.repeat(b, i)",
        "a[:0].max()", "bool(a)", "float(b)", "xp.zeros(-1)", "n.__iadd__(0.5)", "b.__iadd__(a)",
        "b.__setitem__(slice(2), i)", "xp.broadcast_to(b, (2, 7)).__setitem__(0, 1)",
    ],
)  # fmt: skip
def test_bad_input_gets_numpy_s_exception_at_the_call(text):
    with pytest.raises(Exception) as expected:
        evaluated(text, np)
    built_in = next(
        kind for kind in expected.type.__mro__ if not kind.__module__.startswith("numpy._")
    )
    with pytest.raises(built_in):
        evaluated(text, xp)


def test_arithmetic_has_numpy_s_bits(device):
    require(cl.FPConfig.CORRECTLY_ROUNDED_DIVIDE_SQRT in device.single_fp_config, "exact division")
    a, b, c = RANDOM.uniform(0.1, 9, (3, 2000)).astype("f4")
    x, y, z = map(xp.asarray, (a, b, c))
    assert np.array_equal(np.asarray(xp.sqrt(x * y + z) / y - x), np.sqrt(a * b + c) / b - a)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_function_of_one_element_does_not_depend_on_its_neighbours(dtype):
    require_dtype(dtype)
    edges = [0, 1, -1, 2, np.inf, -np.inf, np.nan, 1e30, -1e9, 1e-5, -3e-18]
    a, b = RANDOM.choice(np.append(edges, RANDOM.uniform(-1, 1, 30)), (2, 600)).astype(dtype)
    x, y = xp.asarray(a), xp.asarray(b)
    for name in statements.VECTOR_FUNCTIONS:
        ufunc, limits = getattr(np, name), np.finfo(dtype)
        with np.errstate(all="ignore"):
            ours, theirs = ufunc(*(x, y)[: ufunc.nin]), ufunc(*(a, b)[: ufunc.nin])
        np.testing.assert_allclose(
            np.asarray(ours), theirs, 20 * limits.eps, limits.tiny, err_msg=name
        )


@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_built_ins_inside_an_operation_and_between_others(dtype):
    edges = [0, 1, 1, -3, 700, -700, np.inf, -np.inf, np.nan]
    a = np.append(edges, RANDOM.uniform(-4, 4, 21)).astype(dtype)

    def work(a):
        smooth = np.logaddexp(a[:, None], a)
        return np.tanh(smooth) * np.logaddexp(smooth, 1) + np.exp(np.minimum(a, 0))

    with np.errstate(all="ignore"):
        assert_agrees(work(xp.asarray(a)), work(a), 20 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_small_whole_powers_are_within_the_bound_of_pow(dtype):
    require_dtype(dtype)
    edges = [0, -0.0, np.inf, -np.inf, np.nan, 1e30, -1e-30]
    data, limits = np.append(edges, RANDOM.uniform(-9, 9, 200)).astype(dtype), np.finfo(dtype)
    x = xp.asarray(data)
    for exponent in [*range(-16, 17), 3.0]:
        with np.errstate(all="ignore"):
            ours, theirs = np.asarray(x**exponent), data**exponent
        np.testing.assert_allclose(ours, theirs, 16 * limits.eps, limits.tiny, err_msg=exponent)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_remainder_of_floats_has_numpy_s_bits(dtype):
    require_dtype(dtype)
    edges = [0, 1, 0.1, 0.3, 3, 1e30, 1e-7, np.inf, np.nan]
    a = np.append(edges, np.arange(30) * 0.1 * 7.0 ** RANDOM.integers(0, 12, 30)).astype(dtype)
    a = np.append(a, -a)
    with np.errstate(all="ignore"):
        ours, theirs = np.asarray(xp.asarray(a[:, None]) % a), a[:, None] % a
    assert np.array_equal(ours, theirs, equal_nan=True)
    assert np.array_equal(np.signbit(ours[ours == 0]), np.signbit(theirs[ours == 0]))


@pytest.mark.parametrize("dtype", ["i1", "i4", "i8", "u4"])
def test_integers_have_numpy_s_values_and_never_trap(dtype):
    limits = np.iinfo(dtype)
    edges = np.array([limits.min, limits.min + 1, limits.max, 0, 1, 7, 64, 100], dtype)
    a, b = edges[:, None], np.append(edges, ~edges)

    def mix(a, b):
        return (a // b) ^ (a % b) ^ (a << b) ^ (a >> b) ^ (a * b) ^ abs(-a)

    with np.errstate(all="ignore"):
        assert np.array_equal(np.asarray(mix(xp.asarray(a), xp.asarray(b))), mix(a, b))


@pytest.mark.parametrize("dtype", ["u1", "i2", "u2", "i4", "u4"])
def test_a_quotient_of_integers_is_exact_beside_each_multiple(dtype):
    limits = np.iinfo(dtype)
    wide = RANDOM.integers(limits.min, limits.max, 200, dtype, endpoint=True)
    b = np.maximum(wide >> RANDOM.integers(0, limits.bits, 200, dtype), 1)
    b[::2] = -b[::2]
    ends = np.array([limits.min, limits.max], dtype)[:, None, None]
    a = ends - ends % b + np.array([-1, 0, 1]).astype(dtype)[:, None]
    with np.errstate(all="ignore"):
        np.testing.assert_equal([*map(np.asarray, divmod(xp.asarray(a), b))], divmod(a, b))


@pytest.mark.parametrize("group", [1, 32])
def test_reductions_of_every_form(device, monkeypatch, group):
    require(group > 1 or cl.DeviceType.CPU in device.type, "a CPU, for its loops")
    monkeypatch.setattr(kernel_cache, "group_size", lambda device: group)
    long = 1100 if is_simulator() else 70_001
    with cl.with_default():
        for shape in [(long, 3), (3, long), (40, 130), (0, 5)]:
            data = RANDOM.integers(-99, 99, shape, "i4")
            for axis in (0, 1, None):
                assert_agrees(
                    xp.sum(xp.asarray(data) * 2, axis=axis), np.asarray(np.sum(data * 2, axis))
                )
            assert_agrees(xp.asarray(data).cumsum(0), data.cumsum(0))


@pytest.mark.parametrize("shape", [(2, 150, 7), (128, 100), (67, 5)], ids=str)
def test_transposed_operands(shape):
    data = RANDOM.integers(-99, 99, shape, "i4")
    x, out = xp.asarray(data), xp.zeros(shape, dtype="i4")
    out.mT[...] = (turned := x[..., ::-1, :].mT - x[..., 0, :, None])
    expected = data[..., ::-1, :].mT - data[..., 0, :, None]
    assert_agrees(turned, expected)
    assert_agrees(out, expected.mT)


def launched(work):
    with cl.profile() as report:
        kept = work()
    del kept
    return [command.name for command in report.commands if not command.nbytes]


def test_a_chain_is_one_kernel_and_fuses_into_what_consumes_it():
    x, y = xp.asarray(DATA["a"]), xp.asarray(DATA["b"])

    def two_results():
        shared = xp.exp(x[:, ::-1] * y)
        return shared + 1, shared * 2

    assert launched(two_results) == ["each_multiply_exp_add"]
    assert launched(lambda: xp.sum(xp.exp(-x * x))) == ["sum_of_negative_multiply_exp"]
    assert len(launched(lambda: xp.cumulative_sum(y * y))) == 1
    assert len(launched(lambda: x.__setitem__(0, y * y + 1))) == 1

    def update_a_slice():
        x[1:] += y * y

    assert len(launched(update_a_slice)) == 1


def test_a_function_that_is_used_twice_is_not_taken_for_a_loop():
    def work():
        return xp.where(x > 0, xp.clip(x, 0, 1), 0).astype("i4").astype("f4")

    with cl.with_default(), xp.asarray(DATA["a"]) as x:  # a context that has seen no loop
        assert [len(launched(work)) for _ in range(20)] == [1] * 20


def test_a_long_float_sum_is_within_the_stated_tolerance():
    count = 5000 if is_simulator() else 3_000_001
    tenths = xp.asarray(np.full((count, 2), 0.1, "f4"))
    for total, terms in [(tenths.sum(), 2 * count), (tenths.sum(0)[0], count)]:
        assert float(total) == pytest.approx(terms * float(np.float32(0.1)), rel=1e-5)


def test_a_long_loop_settles_on_a_few_kernels_and_bounded_memory(cl_queue):
    x, v, steps = (
        xp.zeros(8, dtype=xp.int32),
        xp.ones(8, dtype=xp.int32),
        300 if is_simulator() else 3000,
    )
    for _ in range(steps):
        v = v * 1 + 0
        x += v
    assert x.tolist() == [steps] * 8
    assert len(x.device.evaluator.cache._programs) <= 4
    assert cl.current_context().pool.statistics().misses <= 8


@pytest.mark.parametrize("turns", [17, 23])
def test_a_function_with_a_loop_needs_no_new_kernel_when_it_is_called_again(turns):
    def work():
        y = x
        for turn in range(turns):
            y = y * x + turn
        return y

    with cl.with_default(), xp.asarray(DATA["n"]) as x:
        programs, first = x.device.evaluator.cache._programs, launched(work)
        count = len(programs)
        assert [launched(work) for _ in range(5)] == [first] * 5
        assert len(programs) == count


def test_old_programs_are_discarded(cl_queue, monkeypatch, layer):
    monkeypatch.setattr(kernel_cache, "MAX_PROGRAMS", 1)
    x = xp.asarray([1, 2], dtype=xp.int32)
    assert [(x + x).tolist(), (x * x).tolist(), (x + x).tolist()] == [[2, 4], [1, 4], [2, 4]]
    assert len(x.device.evaluator.cache._programs) == 1


WRITES = {
    "a launch": lambda x, buffer, kernels: kernels["set"](2, buffer, 9),
    "a twin on another queue": lambda x, buffer, kernels: cl.release(
        kernels["set"].enqueue(2, buffer, 9, queue=cl.Queue())
    ),
    "a fill": lambda x, buffer, kernels: buffer.fill(9),
    "a write": lambda x, buffer, kernels: buffer.write([9, 9]),
    "a mapping": lambda x, buffer, kernels: buffer.mmap().array.fill(9),
    "a view": lambda x, buffer, kernels: x[::-1].fill(9),
}


@pytest.mark.parametrize("write", WRITES)
def test_an_expression_is_computed_before_its_operand_is_written(program, write):
    x = xp.asarray([1, 2], dtype=xp.int32)
    with cl.wrap(x) as buffer:
        for _ in range(2):  # the second time, C has seen the launch before
            buffer.write([1, 2])
            doubled = x + x
            WRITES[write](x, buffer, program)
            assert (doubled.tolist(), x.tolist()) == ([2, 4], [9, 9])


@pytest.mark.parametrize("write", WRITES)
def test_indices_are_checked_again_only_after_a_write(program, write):
    table, indices = xp.asarray([5, 6, 7]), xp.asarray([1, 2], dtype=xp.int32)
    with cl.wrap(indices) as buffer:
        for _ in range(2):
            buffer.write([1, 2])
            assert table[indices].tolist() == [6, 7]
            assert len(launched(lambda: table[indices])) == 1
            with pytest.raises(IndexError, match="index 2"):
                table[:2][indices]
            WRITES[write](indices, buffer, program)
            with pytest.raises(IndexError, match="index 9"):
                table[indices]


def test_memory_whose_writes_cannot_be_seen_is_read_at_once(queue):
    host = np.array([1, 2], "i4")
    x = xp.asarray(host, copy=False)
    doubled, total = x + x, x.sum()
    host[:] = 9
    assert (doubled.tolist(), int(total), x.tolist()) == ([2, 4], 3, [9, 9])
    x += 1
    assert host.tolist() == [10, 10]
    assert xp.arange(11)[x].tolist() == [10, 10]
    host[1] = 11
    with pytest.raises(IndexError, match="index 11"):
        xp.arange(11)[x]


def test_kernels_take_any_view(program):
    model = np.arange(12, dtype="i4").reshape(3, 4)
    x, out = xp.asarray(model), xp.zeros(12, dtype=xp.int32)
    for view in (lambda a: a, lambda a: a[1], lambda a: a[:, 1], lambda a: a[::-1]):
        program["add"](view(x).size, view(x), xp.asarray(10, dtype=xp.int32))
        view(model)[...] += 10
    program["copy"].enqueue(12, x.T + 1, out).wait()
    assert np.array_equal(out, model.T.ravel() + 1)
    with pytest.raises(TypeError, match="needs int elements"):
        program["add"](1, xp.ones(1, dtype=xp.float32), 1)


def test_a_kernel_between_expressions_needs_no_python_checks(program, monkeypatch):
    x, totals = xp.asarray([1, 2], dtype=xp.int32), []
    for _ in range(3):
        squares = x * x
        program["add"](2, x, 1)
        totals.append(int(squares.sum()))
        monkeypatch.setattr(KernelState, "launch", KernelState.launch if len(totals) < 2 else None)
    assert totals == [5, 13, 25]


def test_a_kernel_follows_an_array_that_has_moved_or_is_released(program, monkeypatch):
    x, whole = xp.asarray([1, 2], dtype=xp.int32), xp.zeros((2, 1), dtype=xp.int32)
    flat = whole.reshape(2)
    for _ in range(3):
        x *= 2
        for array in (x, x, flat):
            program["add"](2, array, 1)
    assert (x.tolist(), whole.tolist()) == ([22, 30], [[3], [3]])
    program["add"](2, x, 0)
    with monkeypatch.context() as patch:
        patch.delattr(xp.Array, "_for_kernel")  # the C launch knows it by now
        program["add"](2, x, 1)
    x.release()
    with pytest.raises(cl.ReleasedError):
        program["add"](2, x, 1)


def test_buffers_and_arrays_share_memory():
    with cl.wrap([[1, 2], [3, 4]], "i4") as buffer:
        column = xp.asarray(buffer[:, 1])
        column += 10
        assert buffer.read().tolist() == [[1, 12], [3, 14]]
        with pytest.raises(ValueError, match="not transposed"):
            cl.wrap(xp.asarray(buffer).T)
    with cl.mmap(column) as mapped:
        mapped[0] = 5
    assert column.tolist() == [5, 14]


@pytest.mark.filterwarnings("ignore::pyopencl.CompilerWarning")
def test_pyopencl_s_arrays_go_both_ways():
    require(not is_simulator(), "answers to all that PyOpenCL asks")
    with cl.with_default():
        x = xp.asarray([1, 2], dtype=xp.float32) * 2
        theirs = cl.interop.to_pyopencl(x)
        before = xp.asarray(theirs) + 1
        theirs += 10
        assert (before.tolist(), x.tolist()) == ([3, 5], [12, 14])


def test_a_release_harms_neither_views_nor_expressions():
    with xp.asarray([1, 2], dtype=xp.int32) as x:
        tail, doubled = x[1:], x + x
        assert all(isinstance(x, p) for p in (cl.Releasable, cl.Info, cl.Mappable, cl.Wrappable))
        assert cl.info(x, "shape") == (2,)
    assert (tail.tolist(), doubled.tolist(), repr(x)) == ([2], [2, 4], "<Array released>")
    for use in (lambda: x + 1, lambda: x[0], x.tolist, x.sum, lambda: cl.wrap(x)):
        with pytest.raises(cl.ReleasedError):
            use()


def test_an_expression_outlives_its_scope_and_belongs_to_its_queue():
    with cl.with_default():
        x = xp.ones(2, dtype=xp.int32) + 1
    with cl.Context(cl.current_device()) as context:
        y = xp.ones(2, dtype=xp.int32, device=context)
    assert (x.tolist(), y.tolist()) == ([2, 2], [1, 1])
    with pytest.raises(ValueError, match="two contexts"):
        x + y


@pytest.mark.parametrize("row", [(), (2,)], ids=["elements", "rows"])
def test_of_several_values_for_one_element_the_last_is_kept(row):
    x, model = xp.zeros((3, *row), dtype=xp.int32), np.zeros((3, *row), "i4")
    places, values = RANDOM.integers(0, 3, 999), RANDOM.integers(0, 2**30, (999, *row), "i4")
    x[xp.asarray(places)] = model[places] = values
    assert np.array_equal(x, model)


def test_the_last_is_kept_of_many_values_that_are_yet_to_be_computed():
    where = RANDOM.integers(0, 300, (2048, 2))
    ours, theirs = xp.zeros(300, dtype="f4"), np.zeros(300, "f4")
    ours[where] = values = xp.random.default_rng(0).random(where.shape, "f4")
    theirs[where] = np.asarray(values)
    assert np.array_equal(np.asarray(ours), theirs)


def test_a_complex_exponential_has_numpy_s_special_values():
    edges = np.array([0, -1, 2.5, 85, -200, np.inf, -np.inf, np.nan], "f4")
    z = np.stack(np.meshgrid(edges, edges), -1).view("c8")
    with np.errstate(all="ignore"):
        assert_agrees(np.exp(xp.asarray(z)).view("f4"), np.exp(z).view("f4"))


def test_threads_share_arrays(queue):
    require_concurrency()
    x = xp.asarray([1, 2], dtype=xp.int32) + 1

    def work(number):
        with cl.with_queue(queue):
            return (x + number).tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(200))) == [[2 + n, 3 + n] for n in range(200)]


def test_the_size_of_a_complex_number_neither_overflows_nor_underflows():
    z = np.array(
        [3e37 + 4e37j, 3e-30 - 4e-30j, 0, complex(np.inf, np.nan), complex(0, np.nan)], "c8"
    )
    np.testing.assert_allclose(abs(xp.asarray(z)), [5e37, 5e-30, 0, np.inf, np.nan], 3e-7)


def test_isin_compares_signed_with_unsigned_exactly():
    values = xp.asarray([2**63 - 2, 2**63 - 1, -1, 5])
    assert xp.isin(values, np.tile(DATA["u"], 5)).tolist() == [False, True, False, True]


def test_isdtype_takes_dtypes_as_kinds():
    assert xp.isdtype(xp.float32, xp.float32) and xp.isdtype(xp.int8, (xp.float32, "integral"))
    assert not xp.isdtype(xp.float32, (xp.int32, "bool"))


def test_a_variance_without_freedom_is_nan():
    assert np.isnan(float(xp.var(xp.asarray(DATA["b"]), correction=7)))


def test_ravel_is_a_view_only_of_contiguous_elements():
    x = xp.asarray([1, 2, 3, 4], dtype=xp.int32)
    x[::2].ravel()[...] = 0
    x[2:].ravel()[...] = 9
    assert x.tolist() == [1, 2, 9, 9]


def test_clip_keeps_the_dtype_and_does_not_wrap_around():
    clipped = xp.clip(xp.asarray([1, 2], dtype=xp.uint8), xp.asarray([0, 300], dtype=xp.uint16))
    assert (clipped.dtype, clipped.tolist()) == (xp.uint8, [1, 255])


@pytest.mark.parametrize(
    "text",
    [
        "flip(m)", "reshape(m, 4)", "expand_dims(m, 0)", "tile(m, 2)", "matrix_transpose(m)",
        "broadcast_arrays(m, 1)[0]", "real(m)", "zeros_like(m)", "triu(m)", "sort(m[0])",
        "take(m[0], [1])", "linalg.diagonal(m)", "linalg.solve(m, m[0])",
    ],
)  # fmt: skip
def test_a_function_takes_host_data(text):
    m = [[4, 1], [2, 3]]
    ours, theirs = (eval(f"xp.{text}", {"xp": space, "m": m}) for space in (xp, np))
    assert isinstance(ours, xp.Array)
    np.testing.assert_allclose(ours, theirs, 1e-6, 1e-6)


def test_the_habits_of_numpy_users():
    x = xp.asarray([[1.5, 2], [3, 4]], dtype=xp.float32)
    assert (len(x), [row.tolist() for row in x], x.item(1), f"{x[0, 0]:.2f}") == (
        2,
        x.tolist(),
        2,
        "1.50",
    )
    assert repr(x[0]) == "Array([1.5, 2. ], dtype=float32)"
    assert str(xp.arange(2000)) == str(np.arange(2000))
    assert np.negative(x, out=x) is x
    assert np.allclose(x, [[-1.5, -2], [-3, -4]])
    for duplicate in (copy.deepcopy(x), pickle.loads(pickle.dumps(x)), np.from_dlpack(x)):
        np.testing.assert_array_equal(duplicate, x)
    for on_the_host in (np.median, np.linalg.cond, np.spacing):
        with pytest.raises(TypeError, match="does not run on the device"):
            on_the_host(x)


def test_a_device_without_doubles(monkeypatch):
    with cl.with_default() as queue:
        kernel_cache.KernelCache.of(queue._resource.context).has_double = False
        pixels = xp.asarray([0, 255], dtype=xp.uint8)
        assert {x.dtype for x in (pixels / 255, pixels.mean(), xp.asarray([0.5]), xp.ones(1))} == {
            xp.float32
        }
        assert (pixels * np.float64(2)).dtype == xp.where(pixels, np.float64(2), 0).dtype == "f4"
        assert xp.sqrt(pixels / 255).tolist() == [0, 1]
        for ask in (lambda: xp.asarray(np.ones(2)), lambda: pixels.astype(xp.float64)):
            with pytest.raises(cl.UnsupportedError, match="dtype=float32"):
                ask()


def test_without_a_scope_a_default_is_made():
    assert output_of("import clcommons.array as xp; print(xp.arange(3).sum())") == "3"
