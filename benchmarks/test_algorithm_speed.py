"""The algorithms beside PyOpenCL with its pool, and beside NumPy or, on a GPU, CuPy."""

import importlib.util

import numpy as np
import pyopencl.algorithm
import pyopencl.array
import pyopencl.elementwise
import pyopencl.scan
import pytest
from timing import Contender, Expected, repeated

import clcommons as cl
from clcommons import algorithms

PARAMETERS, BODY = "const float *x, const float *y, float *z", "z[i] = 2 * x[i] + y[i] * x[i]"


class Inputs:
    """Arrays of one length for every contender, and the comparison of work on them."""

    def __init__(self, size, is_cpu, compare, own, queue, their_queue, their_pool):
        exponent, self.batch = {
            "small": (10, 20),
            "medium": (20, 5),
            "large": (23, 1) if is_cpu else (26, 4),
        }[size]
        self.size, self.length, self._compare, self._own = size, 1 << exponent, compare, own
        self.queue, self.their_queue, self.their_pool = queue, their_queue, their_pool
        self.library, self.library_name, self.synchronise = np, "NumPy", lambda: None
        if not is_cpu and importlib.util.find_spec("cupy"):
            self.library, self.library_name = importlib.import_module("cupy"), "CuPy"
            self.synchronise = self.library.cuda.runtime.deviceSynchronize

    def integers(self, low, high, dtype):
        """Random data. The last element is left at zero, for the turn's number."""
        data = np.random.default_rng().integers(low, high, self.length, np.int32).astype(dtype)
        data[-1] = 0
        return data

    def floats(self):
        """Only -1, 0 and 1, so that every order of adding them gives exactly the same sum."""
        return self.integers(-1, 2, np.float32)

    def copies(self, data):
        """`data` as our buffer, as PyOpenCL's array and as the array library's."""
        theirs = pyopencl.array.to_device(self.their_queue, data, self.their_pool)
        return self._own(cl.wrap(data)), theirs, self.library.array(data)

    def compare(self, title, operations, sources, expected, outputs=(None,) * 3):
        """Each sequence has an item for clcommons, for PyOpenCL and for the array library."""
        finishes = self.queue.finish, self.their_queue.finish, self.synchronise
        ours, theirs, other = (
            Contender(repeated(self.batch, operation, finish), *arrays)
            for operation, finish, *arrays in zip(
                operations, finishes, sources, outputs, strict=True
            )
        )
        self._compare(
            f"{title}, {self.size} array",
            ours,
            theirs,
            {self.library_name: other},
            expected=expected,
            batch=self.batch,
            rounds=3,
        )


@pytest.fixture(params=["small", "medium", "large"])
def inputs(request, is_cpu, compare, own, queue, their_queue, their_pool):
    return Inputs(request.param, is_cpu, compare, own, queue, their_queue, their_pool)


def test_elementwise(inputs):
    x, y = inputs.floats(), inputs.floats()
    xs, ys, zs = map(inputs.copies, (x, y, 0 * x))
    ours, theirs, others = zip(xs, ys, zs, strict=True)
    kernel = algorithms.elementwise(PARAMETERS, BODY)
    their_kernel = pyopencl.elementwise.ElementwiseKernel(
        inputs.their_queue.context, PARAMETERS, BODY
    )

    def other_kernel(x, y, z):
        np.add(2 * x, y * x, out=z)

    if inputs.library is not np:
        other_kernel = inputs.library.ElementwiseKernel(
            "float32 x, float32 y", "float32 z", BODY.replace("[i]", ""), "fused"
        )
    operations = lambda: kernel(*ours), lambda: their_kernel(*theirs), lambda: other_kernel(*others)
    expected = Expected(lambda number: 2 * number, array=2 * x + y * x)
    inputs.compare("`2*x + y*x`", operations, xs, expected, zs)


def plus(total):
    return Expected(lambda number: float(total) + number)


def test_sum(inputs):
    data = inputs.floats()
    ours, theirs, other = sources = inputs.copies(data)
    operations = (
        lambda: algorithms.sum(ours),
        lambda: pyopencl.array.sum(theirs).get(),
        lambda: float(other.sum()),
    )
    inputs.compare("Sum", operations, sources, plus(data.sum()))


def test_dot(inputs):
    x, y = inputs.floats(), inputs.floats()
    y[-1] = 1
    xs, ys = inputs.copies(x), inputs.copies(y)
    operations = (
        lambda: algorithms.dot(xs[0], ys[0]),
        lambda: pyopencl.array.dot(xs[1], ys[1]).get(),
        lambda: float(xs[2].dot(ys[2])),
    )
    inputs.compare("Dot", operations, xs, plus((x * y).sum()))


def test_scan(inputs):
    data = inputs.integers(0, 32, np.uint32)
    xs, outputs, sums = inputs.copies(data), inputs.copies(0 * data), data.cumsum(dtype="u4")
    their_scan = pyopencl.scan.InclusiveScanKernel(
        inputs.their_queue.context, np.uint32, "a + b", "0"
    )
    operations = (
        lambda: algorithms.scan(xs[0], out=outputs[0]),
        lambda: their_scan(xs[1], outputs[1], allocator=inputs.their_pool),
        lambda: xs[2].cumsum(dtype="u4", out=outputs[2]),
    )
    inputs.compare("Scan", operations, xs, plus(sums[-1])._replace(array=sums), outputs)


def test_sort(inputs, own):
    # Every key is above the turn's number, which must therefore move from last place to first.
    data = inputs.integers(2**24, 2**31, np.uint32)
    ours, theirs, other = sources = inputs.copies(data)
    keys = own(ours.mimic())
    their_sort = pyopencl.algorithm.RadixSort(inputs.their_queue.context, "uint *x", "x[i]", ["x"])

    def our_sort():
        keys.copy_from(ours)  # the rivals sort into a new array, and we sort in place
        algorithms.sort(keys)
        return keys

    operations = (
        our_sort,
        lambda: their_sort(theirs, key_bits=32, allocator=inputs.their_pool)[0][0],
        lambda: inputs.library.sort(other),
    )
    inputs.compare("Sort", operations, sources, Expected(index=0, array=np.sort(data)))
