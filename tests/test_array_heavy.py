"""Products, sorts, linear algebra, Fourier transforms, histograms and random numbers."""

import pickle

import numpy as np
import pytest
from support import KERNELS, is_simulator, require, require_dtype, rounds

import clcommons as cl
import clcommons.array as xp
from clcommons.array import host, sorting, vkfft
from clcommons.codegen import bodies, kernel_cache
from clcommons.devices import quirks

pytestmark = pytest.mark.usefixtures("queue")

RANDOM = np.random.default_rng(0)


def sample(shape, dtype="f4"):
    values = RANDOM.integers(-9, 10, (2, *np.atleast_1d(shape)))
    return (values[0] + 1j * values[1] if np.dtype(dtype).kind == "c" else values[0]).astype(dtype)


def assert_agrees(ours, theirs, tolerance=1e-5):
    assert isinstance(ours, xp.Array)
    assert (ours.shape, ours.dtype) == (np.shape(theirs), theirs.dtype)
    np.testing.assert_allclose(ours, theirs, 0, tolerance * np.max(np.abs(theirs), initial=0))


@pytest.fixture
def as_a_gpu(device, monkeypatch):
    """A context that takes a GPU's kernels, whatever its device is."""
    if cl.DeviceType.CPU in device.type:
        monkeypatch.setattr(kernel_cache, "group_size", lambda device: 32)
        monkeypatch.setattr(host, "is_host", lambda device: False)
    with cl.with_default():
        yield


PRODUCTS = [
    ((45, 37), (37, 70), "f4"),
    ((2, 1, 20, 33), (3, 33, 24), "f4"),
    ((16, 700), (700, 13), "c8"),
    ((40, 50), (50, 40), "i1"),
    ((300, 260), (260,), "f4"),
]


def check_product(left, right, dtype):
    a, b = sample(left, dtype), sample(right, dtype)
    x, y = xp.asarray(a), xp.asarray(b)
    assert_agrees(x @ y, a @ b, 0)
    if b.ndim > 1:
        assert_agrees(y.mT[..., ::-1, :] @ x.mT, b.mT[..., ::-1, :] @ a.mT, 0)


@pytest.mark.parametrize("case", PRODUCTS, ids=str)
def test_a_product_by_tiles(as_a_gpu, case):
    check_product(*case)


@pytest.mark.parametrize("shape", [(17_000,), (17_000, 2), (300, 70)], ids=str)
def test_products_of_floats_overflow_only_where_numpys_do(shape):
    data = np.full(shape, 2, "f4")
    data[3] = 0
    x, ones = xp.asarray(data), np.ones((1, *shape[1:]), "f4")
    running = xp.cumulative_prod(x, axis=0, include_initial=True)
    assert_agrees(running, np.concat([ones, data.cumprod(0)]))
    assert_agrees(xp.prod(x, axis=0, keepdims=True), 0 * ones)
    assert_agrees(xp.prod(x / 2 + (x == 0), axis=-1), np.ones(shape[:-1], "f4"))


@pytest.mark.parametrize("density", [0, 0.01, 0.5, 1])
def test_masks_over_many_tiles(density):
    data = RANDOM.random((3, 700 if is_simulator() else 30_001), "f4")
    x = xp.asarray(data)
    for ours, theirs in [(x, data), (x.T, data.T), (x[1, 1:], data[1, 1:])]:
        assert_agrees(ours[ours < density], theirs[theirs < density], 0)
        assert_agrees(
            xp.stack(xp.nonzero(ours < density)), np.stack(np.nonzero(theirs < density)), 0
        )


def test_a_stack_of_tiny_products():
    check_product((2500, 3, 3), (2500, 3, 3), "f4")


def test_a_large_product(device):
    require(not is_simulator(), "speed")
    check_product((1500, 131), (131, 1404), "f4")


@pytest.mark.parametrize("dtype", ["u1", "i2", "f2", "?"])
def test_short_keys_are_sorted_stably(dtype):
    data = sample(700, dtype)
    with cl.wrap(data) as keys, cl.wrap(np.arange(700)) as order:
        cl.algorithms.sort(keys, order)
        assert np.array_equal(order.read(), np.argsort(data, stable=True))
        assert np.array_equal(keys.read(), np.sort(data))


def check_sorts(shape):
    data = RANDOM.choice(np.array([np.nan, -np.inf, -1, -0.0, 0, 2], "f4"), shape)
    x = xp.asarray(data)
    for axis in range(data.ndim):
        assert np.array_equal(xp.argsort(x, axis=axis), np.argsort(data, axis, stable=True))
        assert (
            np.asarray(xp.sort(x, axis=axis)).tobytes()
            == np.sort(data, axis, stable=True).tobytes()
        )


@pytest.mark.parametrize("shape", [(50,), (1100,), (3, 400)], ids=str)
def test_sorts(monkeypatch, shape):
    monkeypatch.setattr(sorting, "_FEW_PAIRS", 0)
    check_sorts(shape)


@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        ("f4", [np.nan, -np.nan, np.inf, -np.inf, -1, -0.0, 0, 1e-45, -1e-45]),
        ("f8", [np.nan, -np.nan, np.inf, -np.inf, -1, -0.0, 0, 2]),
        ("f8", [1, np.nextafter(1, 2), -1, np.nextafter(-1, 0)]),
        ("i8", [-3, 0, 5]),
        ("u8", [0, 1, 2**62, 2**64 - 1]),
    ],
)
def test_rows_are_ordered_stably_whichever_bits_differ(monkeypatch, dtype, values):
    require_dtype(dtype)
    require(host.is_host(xp.zeros(0, dtype=dtype).device), "a CPU, which packs keys with indices")
    monkeypatch.setattr(sorting, "_PACKED_FROM", 0)
    data = RANDOM.choice(np.array(values, dtype), (20, 64))
    assert np.array_equal(xp.argsort(xp.asarray(data)), np.argsort(data, stable=True))


def test_sorts_of_rows_as_on_a_gpu(as_a_gpu, monkeypatch):
    monkeypatch.setattr(sorting, "_FEW_PAIRS", 0)
    check_sorts((3, 140))


@pytest.mark.parametrize(
    "text",
    [
        "L.solve(a, a[0, 0])", "L.svd(a).S", "L.eigh(a @ a.mT).eigenvalues", "L.slogdet(a)[1]",
        "L.matrix_power(a, -3)", "L.matrix_power(a, 0)", "L.matrix_rank(a)",
        "L.trace(a, offset=-1)",
        "L.cross(a, a[0, 0])", "L.outer(a[0, 0], a[1, 1])", "L.vector_norm(a, axis=(0, 2), ord=3)",
        "L.matrix_norm(a, ord=-1, keepdims=True)", "L.matrix_norm(a, ord='nuc')",
    ],
)  # fmt: skip
def test_linalg_agrees_with_numpy(text):
    data = np.sin(np.arange(18, dtype="f4") ** 2).reshape(2, 3, 3)
    ours, theirs = (eval(text, {"L": n.linalg, "a": n.asarray(data)}) for n in (xp, np))
    assert_agrees(ours, theirs, 1e-4)


def test_linalg_s_errors():
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        xp.linalg.inv(xp.ones((2, 2), dtype=xp.float32))
    with pytest.raises(ValueError, match=r"\(2, 2\) and \(3,\)"):
        xp.linalg.solve(xp.eye(2), xp.ones(3))


TRANSFORMS = [
    ("fft", (3, 64), "c8", {}),
    ("ifft", (37, 1, 4), "c8", {"axis": 0, "n": 40, "norm": "ortho"}),
    ("fftn", (6, 5, 8), "c8", {"axes": (0, 2), "norm": "forward"}),
    ("rfftn", (9, 10), "f4", {"axes": (1, 0)}),
    ("irfftn", (3, 6, 9), "c8", {"axes": (1, 2)}),
    ("hfft", (4, 8), "c8", {"n": 11}),
    ("ihfft", (2,), "f4", {}),
]


def check_transform(name, shape, dtype, options):
    data = sample(shape, dtype)
    x = xp.asarray(data)
    assert_agrees(getattr(xp.fft, name)(x, **options), getattr(np.fft, name)(data, **options))
    assert np.array_equal(x, data)


@pytest.mark.parametrize("case", [*TRANSFORMS, ("rfft", (70, 512), "f4", {})], ids=str)
def test_a_transform_by_numpy(monkeypatch, case):
    monkeypatch.setattr(vkfft, "library", lambda: None)
    check_transform(*case)


@pytest.mark.parametrize("case", TRANSFORMS, ids=str)
def test_a_transform_by_vkfft(as_a_gpu, device, case):
    require(not is_simulator() and vkfft.library(), "the fft extra")
    # It gives wrong results there under plain PyOpenCL too. Outside this test, PoCL uses NumPy's.
    is_pocl_7 = "Portable" in device.platform.name and device.driver_version.startswith("7.")
    require(not is_pocl_7, "a compiler on which VkFFT works")
    check_transform(*case)
    assert not cl.current_context()._resource.is_shared


def test_a_build_by_vkfft_follows_a_gpu_s_pageable_transfers(monkeypatch):
    require(not is_simulator() and vkfft.library(), "the fft extra")
    monkeypatch.setattr(quirks, "is_discrete", lambda device: True)
    plan, statuses = vkfft.Plan, []
    monkeypatch.setattr(vkfft, "Plan", lambda *key: statuses.append(read.status) or plan(*key))
    with cl.with_default(), cl.Program(KERNELS) as program, cl.Buffer(1, "i4") as x:
        signal = xp.asarray(np.ones(8, "c8"))
        with cl.Queue() as other:
            program["slow_set"](1, x, 1, 7, rounds(0.5), queue=other)
            with x.enqueue_read(queue=other) as read:
                assert xp.fft.fft(signal)[0] == 8
        del signal
    assert statuses == [0]


def test_transforms_by_vkfft_follow_the_current_queue(as_a_gpu):
    require(not is_simulator() and vkfft.library(), "the fft extra")
    data = sample((6, 40), "c8")
    x = xp.asarray(data)
    for _ in range(2):
        with cl.Queue() as other, cl.with_queue(other):
            x = xp.fft.fft(x[:4] * 2)
        x = xp.fft.ifft(x)
    assert_agrees(x, data[:4] * 4, 1e-4)


def test_frequencies():
    assert_agrees(
        xp.fft.fftshift(xp.fft.fftfreq(7, d=0.5, dtype=xp.float32)),
        np.fft.fftshift(np.fft.fftfreq(7, 0.5)).astype("f4"),
    )
    with pytest.raises(ValueError, match="number of FFT data points"):
        xp.fft.fft(xp.ones(0, dtype=xp.complex64))


def test_the_first_extreme_of_a_long_row():
    data = sample((2, 700 if is_simulator() else 40_000))
    data[1, 600] = np.nan
    assert_agrees(xp.argmax(xp.asarray(data), axis=1), data.argmax(1), 0)
    assert int(xp.argmin(xp.asarray(data)[0] * 2)) == data[0].argmin()


@pytest.mark.parametrize("by_kernels", [False, True])
def test_counts_in_bins(monkeypatch, by_kernels):
    if by_kernels:
        monkeypatch.setattr(host, "is_host", lambda device: False)
    count = 900 if is_simulator() else 70_000
    data, weights = np.abs(sample(count, "i4")), sample(count)
    x = xp.asarray(data)
    assert_agrees(xp.bincount(x, minlength=12), np.bincount(data, minlength=12), 0)
    assert np.bincount(x, weights).tolist() == np.bincount(data, weights).tolist()
    values = np.append(weights / 3, np.float32("nan"))
    for data, options in [
        (values[:-1], {"bins": 6}),
        (values, {"range": (-1, 2), "weights": np.ones(count + 1, "i4")}),
    ]:
        for ours, theirs in zip(
            xp.histogram(xp.asarray(data), **options), np.histogram(data, **options), strict=True
        ):
            assert_agrees(ours, theirs, 0)
    with pytest.raises(ValueError, match="negative"):
        xp.bincount(x - 1)


@pytest.mark.parametrize(
    ("counter", "key", "block"),
    [
        ("00000000 " * 4, "00000000 " * 2, "6627e8d5 e169c58d bc57ac4c 9b00dbd8"),
        ("ffffffff " * 4, "ffffffff " * 2, "408f276d 41c83b0e a20bc7c6 6d5451fd"),
        (
            "243f6a88 85a308d3 13198a2e 03707344",
            "a4093822 299f31d0",
            "d16cfe09 94fdcceb 5001e420 24126ea1",
        ),
    ],
)
def test_philox_gives_the_vectors_that_random123_publishes(counter, key, block):
    def pairs(text):
        return np.array([int(word, 16) for word in text.split()], "<u4").view("<u8")

    (index, draw), (key,) = pairs(counter), pairs(key)
    defined = {}
    bodies.definitions_for("philox_ulong(", defined)
    source = f"""#define INLINE static inline\n{"".join(defined.values())}
    kernel void block(ulong index, ulong key, ulong draw, global ulong *out) {{
        ulong high;
        out[0] = philox_ulong(index, key, draw, &high), out[1] = high;
    }}"""
    with cl.Program(source) as program, cl.Buffer(2, np.uint64) as out:
        program["block"](1, index, key, draw, out)
        assert out.read().tolist() == pairs(block).tolist()


def test_the_sine_for_normal_numbers_is_as_exact_as_a_float():
    quarters = np.arange(4, dtype="u4")[:, None] << 30
    turns = (quarters + np.linspace(-1, 2**30, 100).astype("i8").astype("u4")).ravel()
    defined = {}
    bodies.definitions_for("sine_of_turn_ulong(", defined)
    source = f"""#define INLINE static inline\n{"".join(defined.values())}
    kernel void sines(global const uint *turns, global float *out) {{
        out[get_global_id(0)] = sine_of_turn_ulong(turns[get_global_id(0)]);
    }}"""
    with cl.Program(source) as program, cl.wrap(turns) as given, given.mimic(dtype="f4") as out:
        program["sines"](turns.size, given, out)
        np.testing.assert_allclose(out.read(), np.sin(turns * (np.pi / 2**31)), 4e-7, 1e-15)


@pytest.mark.parametrize("method", ["random", "standard_normal"])
def test_numbers_that_share_a_block_are_independent(method):
    x = np.asarray(getattr(xp.random.default_rng(3), method)((8, 4, 256), xp.float32))
    quarters = x.transpose(1, 0, 2).reshape(4, -1)
    assert abs(np.corrcoef([*quarters, *(quarters - x.mean()) ** 2]) - np.eye(8)).max() < 0.15


def test_a_seed_gives_the_same_numbers_on_every_device():
    generator = xp.random.default_rng(7)
    assert (generator.random(3, xp.float32) * 2**24).tolist() == [14435854, 12706065, 14592691]
    twin = pickle.loads(pickle.dumps(generator))
    assert (
        generator.integers(-5, 1000, 3).tolist()
        == twin.integers(-5, 1000, 3).tolist()
        == [105, 419, 119]
    )
    assert len({int(child.integers(2**62)) for child in generator.spawn(3)}) == 3


def test_a_number_does_not_depend_on_the_loop_that_makes_it():
    def draw(shape):
        return xp.random.default_rng(5).random(shape, xp.float32)

    stored, zeros = draw(6600), xp.asarray(np.zeros((66, 101), "f4"))
    in_short_rows = draw((66, 100)) + zeros[:, 1:]
    assert np.array_equal(np.asarray(in_short_rows).ravel(), np.asarray(stored))
    assert draw((2, 3300)).sum(1).tolist() == stored.reshape(2, 3300).sum(1).tolist()


def test_distributions():
    generator, count = xp.random.default_rng(1), 2000 if is_simulator() else 200_000
    error = 5 / count**0.5
    normal = np.asarray(generator.normal([0, 10], 2, (count, 2), xp.float32))
    assert np.allclose([*normal.mean(0), *normal.std(0)], [0, 10, 2, 2], 0, 2 * error)
    assert abs(np.mean(abs(normal[:, 0]) < 2) - 0.6827) < error
    uniform = np.asarray(generator.uniform(2, 3, count, xp.float32))
    assert 2 <= uniform.min() < uniform.max() <= 3 and abs(uniform.mean() - 2.5) < error
    dice = np.bincount(np.asarray(generator.integers(1, 6, count, xp.uint8, endpoint=True)))
    assert np.allclose(dice / count, [0, *[1 / 6] * 6], 0, error)
    highs = np.int8([-5, 0, 127])
    assert generator.integers(highs, xp.asarray(highs), dtype="i1", endpoint=True).tolist() == [
        *highs
    ]
    order = generator.permutation(100).tolist()
    assert order != sorted(order) == list(range(100))
    for bad in (
        lambda: generator.integers(3, 3),
        lambda: generator.integers(0, highs),
        lambda: generator.integers(300, dtype="u1"),
        lambda: generator.normal(0, -1),
    ):
        with pytest.raises(ValueError, match="low|scale"):
            bad()


def test_random_numbers_fuse():
    generator = xp.random.default_rng(2)
    with cl.profile() as report:
        inside = xp.sum(
            generator.random(100, xp.float32) ** 2 + generator.random(100, xp.float32) ** 2 < 1
        )
    assert 60 < int(inside) < 95
    assert len(report.commands) == 1
