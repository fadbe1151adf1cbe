"""A discrete GPU's short transfers, which share one pinned block. Any device can stand in."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import KERNELS, ints, require_concurrency, rounds

import clcommons as cl
from clcommons.memory import shuttle
from clcommons.runtime import site

COUNT = 8192


@pytest.fixture
def kernels(monkeypatch):
    monkeypatch.setattr(site, "is_discrete", lambda device: True)
    with cl.with_default(), cl.Program(KERNELS) as program:
        yield program


@pytest.mark.parametrize("patience", [0, 10])
def test_a_read_follows_a_kernel_however_long_that_takes(kernels, monkeypatch, patience):
    monkeypatch.setattr(shuttle, "_PATIENCE_SECONDS", patience)
    with cl.Buffer((4, 4), "i4") as x:
        for value in range(1, 4):
            for view in (x, x[1:, 1:3]):
                kernels["slow_set"](1, x, 16, value, rounds(0.002))
                assert (view.read() == value).all()
                x.write([0] * 16)
                assert not view.read().any()


def test_a_read_that_was_given_up_never_lands_in_another_queue_s(kernels):
    require_concurrency()
    data = np.arange(COUNT, dtype="i4")

    def read_behind_slow_kernels():
        for _ in range(60):
            kernels["slow_set"](1, x, COUNT, -1, rounds(0.002), queue=slow)
            assert (x.read(queue=slow) == -1).all()

    with cl.Queue() as slow, ints(data) as x, ints(data) as y, ThreadPoolExecutor(1) as pool:
        reader = pool.submit(read_behind_slow_kernels)
        while not reader.done():
            y.write(data)
            assert np.array_equal(y.read(), data)
        reader.result()
