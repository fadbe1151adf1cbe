"""Single heavy functions of the arrays, against CuPy on a GPU and NumPy on a CPU."""

import functools
import types

import figures
import numpy as np
import pytest
from timing import Contender, on_host

import clcommons.array as xp

# Each gives the turn's number if the last element of `x` is that, and the others are below 1.
ON_VECTORS = {
    "sum": lambda n, x: float(n.sum(x)),
    "argmax": lambda n, x: float(x[int(n.argmax(x))]),
    "cumulative sum": lambda n, x: x.cumsum(),
    "a[mask]": lambda n, x: x[x > 0],
    "sort": lambda n, x: n.sort(x),
    "argsort": lambda n, x: float(x[int(n.argsort(x)[-1])]),
}
PRODUCTS = [
    (512, 512, 512),
    (3072, 3072, 3072),
    (100_000, 64, 32),
    (32, 100_000, 32),
    (4096, 4096, 1),
]


@pytest.fixture
def race(compare, queue, is_cpu):
    """Time `function(namespace, *inputs)`. The turn's number ends the first input."""
    name = "NumPy" if is_cpu else "CuPy"
    rival = pytest.importorskip(name.lower())
    # A GPU takes a while to turn from one library's context to another's.
    calls = 1 if is_cpu else 10

    def race(title, function, inputs, check):
        def contender(namespace, finish):
            arrays = [namespace.asarray(x.copy()) for x in inputs]

            def work(_number):
                for _ in range(calls):
                    result = function(namespace, *arrays)
                    finish()
                return result

            source = arrays[0].reshape(-1)
            return Contender(work, source.wrap() if namespace is xp else source)

        def checked(name, result, number, is_first):
            last = result if isinstance(result, float) else on_host(result.reshape(-1)[-1:])[0]
            assert check(last, number), f"{name} did not do its work: {last} for {number}"

        theirs = contender(rival, (lambda: None) if is_cpu else rival.cuda.Device().synchronize)
        expected = types.SimpleNamespace(check=checked)
        compare(
            figures.HEAVY + title,
            contender(xp, queue.finish),
            [],
            {name: theirs},
            expected=expected,
            batch=calls,
        )

    return race


def is_about(last, number):
    return abs(last - number) < 0.4


def small_numbers(*shape):
    """So small that all of them together do not hide the turn's number."""
    return np.random.default_rng(0).standard_normal(shape, np.float32) * np.float32(1e-6)


@pytest.mark.parametrize("count", [5000, 3_000_000, 70_000_000])
@pytest.mark.parametrize("name", ON_VECTORS)
def test_vector(race, is_cpu, name, count):
    if is_cpu and count > 3_000_000:
        pytest.skip("too slow on a CPU")
    race(f"`{name}`, {count:,}", ON_VECTORS[name], [small_numbers(count)], is_about)


@pytest.mark.parametrize("axis", [0, 1])
def test_sum_along_an_axis(race, axis):
    race(
        f"`sum` along axis {axis}, 4096²",
        lambda n, x: x.sum(axis),
        [small_numbers(4096, 4096)],
        is_about,
    )


@pytest.mark.parametrize(("m", "k", "n"), PRODUCTS)
def test_product(race, m, k, n):
    inputs = [small_numbers(m, k), np.ones((k, n), np.float32)]
    race(f"`matmul`, {m:,} x {k:,} x {n:,}", lambda _, a, b: a @ b, inputs, is_about)


@pytest.mark.parametrize("shape", [(1 << 22,), (2048, 2048), (1000, 1500)], ids=str)
def test_transform(race, shape):
    inputs = [small_numbers(*shape).astype(np.complex64)]
    race(
        f"`fftn`, {shape}",
        lambda n, x: n.fft.fftn(x),
        inputs,
        lambda last, number: is_about(abs(last), number),
    )


@pytest.mark.parametrize("method", ["random", "standard_normal"])
def test_random(race, is_cpu, method):
    count, seen = 1 << (23 if is_cpu else 26), []
    generator = functools.cache(lambda namespace: namespace.random.default_rng(0))

    def is_new(last, _number):
        seen.append(last)
        return last not in seen[-5:-1]

    def draw(namespace, _):
        return getattr(generator(namespace), method)(count, dtype=np.float32)

    race(f"`{method}`, large array", draw, [small_numbers(1)], is_new)


def test_monte_carlo(race, is_cpu):
    count = 1 << (23 if is_cpu else 26)
    generator = functools.cache(lambda namespace: namespace.random.default_rng(0))

    def pi(namespace, _):
        x, y = (generator(namespace).random(count, dtype=np.float32) for _ in range(2))
        return 4 * int(namespace.sum(x * x + y * y < 1)) / count

    race("Monte Carlo estimate", pi, [small_numbers(1)], lambda last, _: abs(last - np.pi) < 0.01)
