"""The programs of array_programs.py, on each library that can run them."""

import functools
import importlib.util
import time
import types

import figures
import numpy as np
import pyopencl.array
import pyopencl.clmath
import pytest
from array_programs import PROGRAMS
from timing import Contender, on_host

import clcommons.array as xp

# pyopencl.array has neither broadcasting nor reductions along an axis, nor arithmetic on slices.
ON_PYOPENCL = (
    "Option prices",
    "Adam step",
    "Mandelbrot set, 20 steps",
    "200 steps on 1,000 elements",
)


def factor(number):
    """The turn's number as a program takes it. Neighbouring turns get clearly different ones."""
    return 1 + number % 7 / 8


class Agrees:
    """The last element of each result must be NumPy's for that turn's factor."""

    def __init__(self, function, inputs):
        self.wanted = functools.cache(
            lambda by: [np.ravel(r)[-1] for r in function(np, by, *inputs)]
        )

    def check(self, name, results, number, is_first):
        found = [on_host(result.reshape(-1)[result.size - 1 :])[0] for result in results]
        assert np.allclose(found, self.wanted(factor(number)), 3e-3, 1e-5), (
            f"{name} did not do its work"
        )


def contender(calls, function, namespace, inputs, finish):
    def work(number, calls=calls):
        for _ in range(calls):
            results = function(namespace, factor(number), *inputs)
            finish(results)
        return results

    return Contender(work)


def on_pyopencl(calls, function, inputs, queue, pool):
    math = {name: getattr(pyopencl.clmath, name) for name in ("exp", "log", "sqrt", "sin")}
    namespace = types.SimpleNamespace(**math, where=pyopencl.array.if_positive)
    arrays = [pyopencl.array.to_device(queue, x, pool) for x in inputs]
    return contender(calls, function, namespace, arrays, lambda _: queue.finish())


def on_nvidia(calls, function, inputs):
    rivals = {}
    if importlib.util.find_spec("cupy"):
        import cupy

        arrays, device = list(map(cupy.asarray, inputs)), cupy.cuda.Device()
        rivals["CuPy"] = contender(calls, function, cupy, arrays, lambda _: device.synchronize())
    if importlib.util.find_spec("jax"):
        import jax

        # JAX's arrays cannot be assigned to, and it would take minutes to compile 200 steps.
        if function.__name__ not in ("heat", "pendulums"):
            jitted = jax.jit(functools.partial(function, jax.numpy))
            arrays = list(map(jax.numpy.asarray, inputs))
            rivals["jax.jit"] = contender(
                calls, lambda _, *given: jitted(*given), None, arrays, jax.block_until_ready
            )
    return rivals


@pytest.mark.parametrize("title", PROGRAMS)
def test_program(compare, queue, their_queue, their_pool, is_cpu, monkeypatch, title):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    function, make_inputs = PROGRAMS[title]
    inputs = make_inputs(np.random.default_rng(0), 3_000_000 if is_cpu else 16_000_000)
    # A GPU takes a while to turn from one library's context to another's, so a turn has many calls.
    calls = 1 if is_cpu else 10
    ours = contender(calls, function, xp, list(map(xp.asarray, inputs)), lambda _: queue.finish())
    started = time.perf_counter()
    ours.work(0, calls=1)
    first_call = time.perf_counter() - started
    others = (
        {"NumPy": contender(calls, function, np, inputs, id)}
        if is_cpu
        else on_nvidia(calls, function, inputs)
    )
    theirs = (
        [on_pyopencl(calls, function, inputs, their_queue, their_pool)]
        if title in ON_PYOPENCL
        else []
    )
    row = compare(
        figures.ARRAYS + title, ours, theirs, others, expected=Agrees(function, inputs), batch=calls
    )
    row["first call"] = round(first_call, 2)
