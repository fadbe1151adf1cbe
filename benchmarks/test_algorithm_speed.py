"""The algorithms beside PyOpenCL with its pool, NumPy or CuPy, and a device copy of the input."""

import importlib.util

import numpy as np
import pyopencl.algorithm
import pyopencl.array
import pyopencl.scan
import pyopencl.tools
import pytest

import clcommons as cl
from clcommons import algorithms


class Arena:
    """One length of input, for every contender."""

    def __init__(self, compare, queue, their_queue, exponent, own):
        self.is_cpu = cl.DeviceType.CPU in queue.device.type
        self.exponent = exponent or (23 if self.is_cpu else 26)
        self.compare, self.queue, self.their_queue, self.own = compare, queue, their_queue, own
        self.pool = pyopencl.tools.MemoryPool(pyopencl.tools.ImmediateAllocator(their_queue))
        self.library, self.synchronise = np, lambda: None
        if not self.is_cpu and importlib.util.find_spec("cupy"):
            self.library = importlib.import_module("cupy")
            self.synchronise = self.library.cuda.runtime.deviceSynchronize
        self.random = np.random.default_rng(0)

    def inputs(self, dtype):
        """The same data on the host, and as ours, as PyOpenCL's and as the array library's."""
        length = 1 << self.exponent
        is_float = np.dtype(dtype).kind == "f"
        data = (
            self.random.random(length, dtype)
            if is_float
            else self.random.integers(0, 2**31, length, dtype)
        )
        theirs = pyopencl.array.to_device(self.their_queue, data, self.pool)
        return data, self.own(cl.wrap(data)), theirs, self.library.array(data)

    def run(self, title, x, ours, theirs, library_s, rounds=11):
        batch, copy = (
            {10: 20, 20: 5}.get(self.exponent, 1 if self.is_cpu else 4),
            self.own(x.mimic()),
        )

        def to_completion(operation, finish):
            def run():
                for _ in range(batch):
                    operation()
                finish()

            return run

        rivals = {
            "PyOpenCL": to_completion(theirs, self.their_queue.finish),
            "NumPy" if self.library is np else "CuPy": to_completion(library_s, self.synchronise),
            "a copy": to_completion(lambda: copy.copy_from(x), self.queue.finish),
        }
        self.compare(
            f"{title}, 2^{self.exponent}",
            to_completion(ours, self.queue.finish),
            rivals,
            batch,
            rounds,
        )


@pytest.fixture(params=[10, 20, None], ids=["small", "medium", "large"])
def arena(request, compare, queue, their_queue):
    with cl.with_release() as own:
        yield Arena(compare, queue, their_queue, request.param, own)


def test_elementwise(arena):
    (x, *xs), (y, *ys) = arena.inputs("f4"), arena.inputs("f4")
    out = arena.own(xs[0].mimic())
    kernel = algorithms.elementwise(
        "const float *x, const float *y, float *z", "z[i] = 2 * x[i] + y[i] * x[i]"
    )
    arena.run(
        "`2*x + y*x`",
        xs[0],
        lambda: kernel(xs[0], ys[0], out),
        lambda: 2 * xs[1] + ys[1] * xs[1],
        lambda: 2 * xs[2] + ys[2] * xs[2],
    )
    np.testing.assert_allclose(out.read(), 2 * x + y * x, rtol=1e-6)


def test_sum(arena):
    data, ours, theirs, library_s = arena.inputs("f4")
    arena.run(
        "sum",
        ours,
        lambda: algorithms.sum(ours),
        lambda: pyopencl.array.sum(theirs).get(),
        lambda: float(library_s.sum()),
    )
    assert algorithms.sum(ours) == pytest.approx(data.sum(dtype=float), rel=1e-6)


def test_dot(arena):
    (x, *xs), (y, *ys) = arena.inputs("f4"), arena.inputs("f4")
    arena.run(
        "dot",
        xs[0],
        lambda: algorithms.dot(xs[0], ys[0]),
        lambda: pyopencl.array.dot(xs[1], ys[1]).get(),
        lambda: float(xs[2].dot(ys[2])),
    )
    assert algorithms.dot(xs[0], ys[0]) == pytest.approx((x * y).sum(dtype=float), rel=1e-6)


def test_scan(arena):
    data, ours, theirs, library_s = arena.inputs("u4")
    out, their_out, library_out = arena.own(ours.mimic()), theirs.copy(), library_s.copy()
    their_scan = pyopencl.scan.InclusiveScanKernel(
        arena.their_queue.context, np.uint32, "a + b", "0"
    )
    arena.run(
        "scan",
        ours,
        lambda: algorithms.scan(ours, out=out),
        lambda: their_scan(theirs, their_out, allocator=arena.pool),
        lambda: library_s.cumsum(dtype="u4", out=library_out),
    )
    assert np.array_equal(out.read(), data.cumsum(dtype="u4"))


def test_sort(arena):
    data, ours, theirs, library_s = arena.inputs("u4")
    keys = arena.own(ours.mimic())
    their_sort = pyopencl.algorithm.RadixSort(arena.their_queue.context, "uint *x", "x[i]", ["x"])
    arena.run(
        "sort",
        ours,
        lambda: (keys.copy_from(ours), algorithms.sort(keys)),
        lambda: their_sort(theirs, key_bits=32, allocator=arena.pool),
        lambda: arena.library.sort(library_s),
        rounds=5,
    )
    assert np.array_equal(keys.read(), np.sort(data))
