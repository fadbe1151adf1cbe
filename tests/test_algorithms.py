"""The algorithms against NumPy, with the GPU's strategy on every device and the CPU's on CPUs."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import ints, is_simulator, require, require_concurrency, require_dtype, settle

import clcommons as cl
from clcommons import algorithms
from clcommons.codegen import kernel_cache, scans

SEEDS = st.integers(0, 2**32)
PLACES = st.sampled_from(["whole", "offset", "strided"])
FEW = settings(max_examples=5)
AXPY = algorithms.elementwise("float a, const float *x, float *y", "y[i] += a * x[i]")


pytestmark = pytest.mark.usefixtures("queue")


@pytest.fixture(params=["loops", "groups"])
def strategy(request, queue, device, monkeypatch):
    """On a CPU, small groups make for several levels of tiles."""
    require(request.param == "groups" or cl.DeviceType.CPU in device.type, "a CPU, for its loops")
    own = kernel_cache.group_size(device)
    require(request.param == "groups" or own == 1 or is_simulator(), "quick loops")
    group = 1 if request.param == "loops" else own if own > 1 else 32
    monkeypatch.setattr(kernel_cache, "group_size", lambda device: group)
    queue.context_cache.clear()
    yield
    queue.context_cache.clear()


def lengths(least=0):
    edges = st.sampled_from([1, 2, 31, 224, 480, 481, 1024, 1025, 3840, 8192, 8193])
    return edges | st.integers(least, 3000 if is_simulator() else 300_000)


def sample(seed, length, dtype, specials=False):
    random, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        data = random.integers(limits.min, limits.max, length, dtype, endpoint=True)
        return data if seed % 2 else data % 5
    if dtype.kind == "b":
        return random.random(length) < random.choice([0, 0.5, 1])
    data = random.standard_normal(length) + (1j * random.random(length) if dtype.kind == "c" else 0)
    if specials and length:
        odd = [np.inf, -np.inf, 0.0, -0.0, *[np.nan, -np.nan] * (seed % 2)]
        data[random.integers(0, length, 20)] = random.choice(odd, 20)
    return data.astype(dtype)


def placed(data, place="whole"):
    """A buffer of `data` that owns its memory, and may be an awkward slice of more."""
    if place == "whole":
        return cl.wrap(data)
    with cl.Buffer((2 * len(data) + 1, *data.shape[1:]), data.dtype) as room:
        part = (room[1 : len(data) + 1] if place == "offset" else room[1::2]).retain()
    part.write(data)
    return part


def assert_same(actual, expected, magnitude=None):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind in "fc" and magnitude is not None:
        error = np.abs(actual.astype(complex) - expected.astype(complex))
        assert np.all(error <= 8 * np.finfo(expected.dtype).eps * magnitude)
    else:
        np.testing.assert_array_equal(actual, expected)


@FEW
@given(SEEDS, lengths(), PLACES)
@example(0, 0, "whole")
def test_elementwise(strategy, seed, length, place):
    x, y = sample(seed, length, "f4"), sample(seed + 1, length, "f4")
    with placed(x, place) as on_x, placed(y, place) as on_y:
        AXPY(2, on_x, on_y)
        assert_same(on_y.read(), y + 2 * x)
        AXPY(1, on_x, on_x)
        assert_same(on_x.read(), 2 * x)


@pytest.mark.parametrize("shift", [1, 256])
def test_elementwise_reads_overlapping_inputs_as_they_were(shift):
    model = np.arange(2000, dtype="f4")
    with cl.wrap(model) as x:
        AXPY(1, x[:-shift], x[shift:])
        model[shift:] += model[:-shift]
        assert_same(x.read(), model)


def test_elementwise_counts_elements_as_the_kernel_does():
    lengths_of = algorithms.elementwise(
        "const point *p, /* one, each */ float *out",
        "if (i == 1) return; out[i] = norm(p[i]) // no semicolon",
        preamble="typedef struct { float x, y; } point; float norm(point p) { return p.x + p.y; }",
    )
    with cl.wrap([[3, 4], [5, 12], [8, 15]], "f4") as points, cl.wrap([0, 0, 0], "f4") as out:
        lengths_of(points, out.view("V1"))
        assert out.read().tolist() == [7, 0, 23]
        with pytest.raises(TypeError, match="same number of elements"):
            lengths_of(points, points)


@pytest.mark.parametrize("dtype", ["?", "i1", "u4", "i8", "f2", "f4", "f8", "c8"])
@FEW
@given(SEEDS, lengths(), PLACES)
@example(0, 0, "whole")
def test_sum_and_dot(strategy, dtype, seed, length, place):
    require_dtype(dtype)
    length = min(length, 3000) if dtype == "f2" else length
    x, y = sample(seed, length, dtype), sample(seed + 1, length, dtype)
    with placed(x, place) as on_x, placed(y) as on_y:
        assert_same(algorithms.sum(on_x), x.sum(), np.abs(x.astype(complex)).sum())
        exact = np.dot(x.astype(complex), y) if x.dtype.kind in "fc" else np.dot(x, y)
        exact = (exact.real if x.dtype.kind == "f" else exact).astype(dtype)
        assert_same(algorithms.dot(on_x, on_y), exact, np.abs(x.astype(complex) * y).sum())


def test_dot_promotes_as_numpy_does():
    with cl.wrap([1, -2], "i2") as x, cl.wrap([1j, 3], "c8") as y:
        assert_same(algorithms.dot(x, y), np.complex64(-6 + 1j))


@pytest.mark.parametrize("dtype", ["?", "i2", "u8", "f2", "f4"])
@FEW
@given(SEEDS, lengths(1), PLACES)
def test_extremes_and_their_places(strategy, dtype, seed, length, place):
    x = sample(seed, length, dtype, specials=True)
    with placed(x, place) as on_x:
        for name in ("min", "max", "argmin", "argmax"):
            assert_same(getattr(algorithms, name)(on_x), getattr(np, name)(x))


def test_float_sums_are_as_accurate_as_pairwise_ones_and_repeat_their_bits(strategy):
    x = np.random.default_rng(1).random(30_000 if is_simulator() else 1 << 24, np.float32)
    with cl.wrap(x) as on_x, on_x.mimic() as tenths:
        tenths.fill(0.1)
        for buffer, exact in [(on_x, math.fsum(x)), (tenths, float(np.float32(0.1)) * x.size)]:
            results = {algorithms.sum(buffer) for _ in range(3)}
            error, numpy_s = (
                abs(float(results.pop()) - exact),
                abs(float(buffer.read().sum()) - exact),
            )
            assert not results
            assert error <= max(numpy_s, 2 * np.finfo("f4").eps * exact)


def test_reductions_of_one_s_own(strategy):
    bounds = algorithms.reduction(
        cl.dtypes.float2,
        (np.inf, -np.inf),
        "(float2)(min(a.x, b.x), max(a.y, b.y))",
        map="(float2)x[i]",
    )
    parity = algorithms.reduction(
        "u4", 0, "a ^ b", map="x[i] * k", parameters="const uint *x, uint k"
    )
    data = sample(3, 2000, "u4")
    with cl.wrap([[3, -1], [7, 2]], "i2") as grid, cl.wrap(data) as x:
        assert bounds(grid).tolist() == (-1, 7)
        assert bounds(grid[:0]).tolist() == (np.inf, -np.inf)
        assert_same(parity(x, 3), np.bitwise_xor.reduce(data * 3))


@pytest.mark.parametrize(
    ("op", "dtype"),
    [("add", d) for d in ("?", "i4", "f2", "f4", "c16")]
    + [("multiply", "i2"), ("min", "f4"), ("max", "u8")],
)
@FEW
@given(SEEDS, lengths(), PLACES)
@example(0, 0, "whole")
def test_scan(strategy, op, dtype, seed, length, place):
    require_dtype(dtype)
    x = sample(seed, length, dtype, specials=op == "min")
    accumulate = {"add": np.cumsum, "multiply": np.cumprod}.get(op) or getattr(
        np, f"{op}imum"
    ).accumulate
    expected, magnitude = accumulate(x), None
    if op == "add" and x.dtype.kind in "fc":
        expected = np.cumsum(x, dtype=np.result_type(x, np.longdouble)).astype(dtype)
        magnitude = 16 * np.cumsum(np.abs(x), dtype=float)
    with placed(x, place) as on_x, algorithms.scan(on_x, op) as totals:
        assert_same(totals.read(), expected, magnitude)
        assert_same(on_x.read(), x)


@FEW
@given(SEEDS, lengths(1), PLACES)
@example(1, 20_000, "whole")
def test_exclusive_scan_in_place(strategy, seed, length, place):
    x = sample(seed, length, "i4")
    with placed(x, place) as on_x:
        assert algorithms.scan(on_x, inclusive=False, out=on_x) is on_x
        assert_same(on_x.read(), np.cumsum(x, dtype="i4") - x)


@pytest.mark.parametrize("dtype", ["f4", "S3"])
@FEW
@given(SEEDS, lengths(), PLACES)
@example(0, 0, "whole")
def test_compress(strategy, dtype, seed, length, place):
    mask, x = sample(seed, length, "?"), (np.arange(length) % 999).astype(dtype)
    with cl.with_release() as own:
        chosen = own(algorithms.compress(own(placed(mask, place)), own(placed(x, place))))
        assert_same(chosen.read(), np.compress(mask, x))


def test_compress_stays_in_its_result_if_the_mask_changes_after_the_count(strategy, monkeypatch):
    data, store = np.arange(1000, dtype="i4"), scans.Scan.store

    def change_and_store(*arguments):
        mask.fill(True)
        store(*arguments)

    monkeypatch.setattr(scans.Scan, "store", change_and_store)
    with cl.check_bounds(), cl.with_release() as own:
        mask, x = own(cl.wrap(data < 3)), own(cl.wrap(data))
        assert own(algorithms.compress(mask, x)).read().tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("dtype", "row"), [("u4", None), ("i4", ()), ("f4", (3,)), ("u8", ()), ("i8", None), ("f8", ())]
)
@FEW
@given(SEEDS, lengths(), PLACES)
@example(0, 0, "whole")
def test_sort_is_stable(strategy, dtype, row, seed, length, place):
    length = min(length, 1000) if is_simulator() else length
    keys = sample(seed, length, dtype, specials=True)
    values = np.arange(length * math.prod(row or ()), dtype="u4").reshape(length, *row or ())
    order = np.argsort(keys, kind="stable")
    with placed(keys, place) as on_keys, placed(values, place) as on_values:
        algorithms.sort(on_keys, None if row is None else on_values)
        assert on_keys.read().tobytes() == keys[order].tobytes()
        assert_same(on_values.read(), values if row is None else values[order])


def test_several_levels_of_tiles(strategy):
    require(not is_simulator(), "the speed for a hundred million elements")
    length = 70_000_000
    with cl.Buffer(length, "u1") as ones, cl.Buffer(length, "u4") as totals:
        ones.fill(1)
        algorithms.scan(ones, out=totals)
        assert np.array_equal(totals[::9973].read(), np.arange(1, length + 1, 9973))
        assert (algorithms.sum(ones), algorithms.argmax(totals)) == (length, length - 1)


def test_past_two_to_the_31_elements(device):
    length = 2**31 + 12_345
    require(device.max_mem_alloc_size > length, "the memory")
    with cl.Buffer(length, "?") as mask:
        mask.fill(False)
        mask[-2:].fill(True)
        assert (algorithms.sum(mask), algorithms.argmax(mask)) == (2, length - 2)
        algorithms.scan(mask, "max", inclusive=False, out=mask)
        with algorithms.compress(mask, mask) as last:
            assert (last.read().tolist(), mask[-2:].read().tolist()) == ([True], [False, True])
    if device.global_mem_size < 24 * length or kernel_cache.group_size(device) == 1:
        return  # the rest would take a CPU minutes
    scramble = algorithms.elementwise("uint *x", "x[i] = (uint)i * 2654435761u")
    ascends = algorithms.reduction(
        "u4", 1, "a & b", map="x[i] < y[i]", parameters="const uint *x, const uint *y"
    )
    with cl.Buffer(length, "u4") as x:
        x.fill(1)
        assert algorithms.sum(x) == length
        scramble(x)
        before = algorithms.sum(x)
        algorithms.sort(x)
        assert (ascends(x[:-1], x[1:]), algorithms.sum(x)) == (1, before)


def test_threads_and_queues(shared_context):
    require_concurrency()

    def work(seed):
        data = sample(seed, 700, "i4")
        with cl.Queue(shared_context) as mine, cl.wrap(data, context=shared_context) as x:
            algorithms.sort(x, queue=mine)
            with algorithms.scan(x, queue=mine) as totals:
                return algorithms.max(totals, queue=mine) == np.cumsum(np.sort(data)).max()

    assert work(0)  # Oclgrind's compiler cannot run beside its kernels
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(12)))


def test_programs_go_with_their_context(layer):
    settle()
    before = layer.balance()
    with cl.with_default(out_of_order=True), ints([2, 1]) as x:
        algorithms.sort(x)
        assert algorithms.argmax(x) == 1
    settle()
    assert not layer.balance() - before


@pytest.mark.parametrize(
    ("action", "error", "words"),
    [
        (lambda x: AXPY(1, x), TypeError, "takes 3 arguments"),
        (lambda x: AXPY(1, x, np.ones(4, "f4")), TypeError, "y must be a Buffer"),
        (lambda x: AXPY(1, x[1:], x), ValueError, "same number of elements"),
        (lambda x: AXPY(1, x.reshape(1, 4), x.reshape(4, 1)), ValueError, "same number"),
        (lambda x: AXPY("1", x, x), TypeError, "`float a`"),
        (lambda x: AXPY(1, x.view("i4")[1:], x[1:]), TypeError, "needs float"),
        (
            lambda x: algorithms.elementwise("float *a, float *b", "")(x[1:], x[:-1]),
            ValueError,
            "as const",
        ),
        (lambda x: algorithms.elementwise("float a", ""), ValueError, "a pointer"),
        (lambda x: algorithms.elementwise("float *i", ""), ValueError, "other than i"),
        (lambda x: algorithms.elementwise("float *x", "x[j] = 0")(x), cl.BuildError, r"x\[j\]"),
        (lambda x: algorithms.sum([1]), TypeError, "must be a Buffer"),
        (lambda x: algorithms.sum(x.view("S4")), TypeError, "must hold numbers"),
        (lambda x: algorithms.min(x[:0]), ValueError, "empty"),
        (lambda x: algorithms.argmax(x.view("c8")), TypeError, "real numbers"),
        (lambda x: algorithms.dot(x.reshape(2, 2), x), ValueError, "1D"),
        (lambda x: algorithms.dot(x, x[1:]), ValueError, "same number"),
        (lambda x: algorithms.scan(x, "xor"), ValueError, "op must be one of"),
        (lambda x: algorithms.scan(x, out=x.view("i4")), TypeError, "cannot take every float32"),
        (lambda x: algorithms.scan(x, out=x[1:]), ValueError, "out has 3 elements"),
        (lambda x: algorithms.compress(x, x), TypeError, "mask must hold"),
        (lambda x: algorithms.compress(x.view("?"), x), ValueError, "mask has shape"),
        (lambda x: algorithms.sort(x.view("V2")), TypeError, "real numbers"),
        (lambda x: algorithms.sort(x.reshape(2, 2)), ValueError, "one axis"),
        (lambda x: algorithms.sort(x, x[1:]), ValueError, "values has shape"),
        (lambda x: algorithms.sort(x, x), ValueError, "share memory"),
    ],
)
def test_bad_input_changes_nothing(action, error, words):
    with cl.wrap([4, 3, 2, 1], "f4") as x:
        with pytest.raises(error, match=words):
            action(x)
        assert x.read().tolist() == [4, 3, 2, 1]


def test_a_struct_of_the_same_name_gets_code_of_its_own():
    total = algorithms.reduction(np.float32, 0, "a + b", map="x[i].mass")
    for order in (("mass", "charge"), ("charge", "mass")):
        host = np.zeros(4, cl.dtypes.struct("particle", dict.fromkeys(order, "float")))
        host["mass"], host["charge"] = 1, 100
        with cl.wrap(host) as x:
            assert total(x) == 4


def test_complex_reductions_agree_with_numpy_or_are_refused():
    host = np.array([1 + 2j, 3 - 4j, -5j], "c8")
    product = "(float2)(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x)"
    with cl.wrap(host) as z, cl.wrap([1, 2, 3], "f4") as real:
        for one in (1, "1"):
            assert algorithms.reduction("c8", one, product)(z) == host.prod()
        assert algorithms.reduction("c8", 0, "a + b")(real) == 6
        assert algorithms.reduction("c8", 0, "a + b", map="2 * x[i]")(z) == 2 * host.sum()
        for combine, element in [("a * b", "x[i]"), ("a + b", "exp(x[i])"), ("a + b", "x[i] + 1")]:
            with pytest.raises(TypeError, match="real and imaginary parts separately"):
                algorithms.reduction("c8", 0, combine, map=element)(z)


@pytest.mark.parametrize("first", [0, 1e-30])
def test_a_running_product_has_no_nan_where_numpy_has_none(strategy, first):
    data = np.full(2000 if is_simulator() else 20_000, 1.5, "f4")
    data[:2] = first
    with cl.wrap(data) as x, algorithms.scan(x, "multiply") as products:
        assert np.array_equal(products.read(), np.cumprod(data))


@pytest.mark.parametrize("inclusive", [True, False])
def test_a_scan_with_an_operator_of_one_s_own_in_segments(strategy, inclusive):
    length = 2000 if is_simulator() else 70_000
    data, starts = (
        sample(1, length, "i4") % 7 * (sample(3, length, "i4") % 50 == 0),
        sample(5, length, "i4") % 900 == 0,
    )
    expected, last = [], 0
    for value, is_start in zip(data.tolist(), starts, strict=True):
        before = 0 if is_start else last
        last = value or before
        expected.append(last if inclusive else before)
    with cl.wrap(data) as x, cl.wrap(starts) as segments:
        options = {"neutral": 0, "segments": segments, "inclusive": inclusive}
        with algorithms.scan(x, "b ? b : a", **options) as filled:
            assert filled.read().tolist() == expected


@pytest.mark.parametrize("dtype", ["f4", "i4", "i8"])
def test_sums_in_segments_that_span_tiles(strategy, dtype):
    for length in (890, 1000, 2900):
        places = np.arange(length)
        with cl.wrap(np.ones(length, dtype)) as x, cl.wrap(places % 2000 == 0) as starts:
            algorithms.scan(x, out=x, segments=starts)
            assert np.array_equal(x.read(), places % 2000 + 1)


def test_an_operand_of_another_length():
    parameters = "const uchar *x, const float table[]"
    look_up = algorithms.elementwise(f"{parameters}, float *y", "y[i] = table[x[i]]")
    total = algorithms.reduction("f4", 0, "a + b", map="table[x[i]]", parameters=parameters)
    with (
        cl.wrap([2, 0, 2, 1], "u1") as x,
        cl.wrap([1, 10, 100], "f4") as table,
        x.mimic(dtype="f4") as y,
    ):
        look_up(x, table, y)
        assert (y.read().tolist(), total(x, table)) == ([100, 1, 100, 10], 211)
