"""A whole small job: allocate a buffer of a new size, fill it, launch, read and release."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyopencl
import pytest

import clcommons as cl

SOURCE = "kernel void add(global int *x, int n) { x[get_global_id(0)] += n; }"
SIZES = range(1, 101)


def our_jobs(add, queue):
    with cl.with_queue(queue):
        for size in SIZES:
            with cl.Buffer(size, np.int32) as x:
                x.fill(size)
                add(size, x, 1)
                assert x.read()[-1] == size + 1


def their_jobs(add, queue):
    context = queue.context
    for size in SIZES:
        result = np.empty(size, np.int32)
        x = pyopencl.Buffer(context, pyopencl.mem_flags.READ_WRITE, result.nbytes)
        pyopencl.enqueue_fill_buffer(queue, x, np.int32(size), 0, result.nbytes)
        add(queue, (size,), None, x, 1)
        pyopencl.enqueue_copy(queue, result, x)
        x.release()
        assert result[-1] == size + 1


@pytest.mark.parametrize("threads", [1, 8])
def test_small_job(compare, their_queue, threads):
    context = their_queue.context
    their_program = pyopencl.Program(context, SOURCE).build()
    their_kernels = [pyopencl.Kernel(their_program, "add") for _ in range(threads)]
    for kernel in their_kernels:
        kernel.set_scalar_arg_dtypes([None, np.int32])
    their_queues = [pyopencl.CommandQueue(context) for _ in range(threads)]
    with cl.with_release() as own, ThreadPoolExecutor(threads) as pool:
        kernels = [own(cl.Program(SOURCE))["add"]] * threads
        queues = [own(cl.Queue()) for _ in range(threads)]
        compare(
            f"Allocate, fill, launch and read, {threads} thread{'s' * (threads > 1)}",
            lambda: list(pool.map(our_jobs, kernels, queues)),
            {"tuned": lambda: list(pool.map(their_jobs, their_kernels, their_queues))},
            threads * len(SIZES),
            11,
        )
