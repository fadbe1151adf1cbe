"""A whole small job: allocate a buffer of a new size, fill it, launch, read and release."""

import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyopencl
import pyopencl.tools
import pytest
from timing import Contender, Expected

import clcommons as cl

SOURCE = "kernel void add(global int *x, int n) { x[get_global_id(0)] += n; }"
# PoCL compiles a kernel again for each size of work-group, so a few sizes come round in turn.
SIZES = [*range(10, 101, 10)] * 10


def our_jobs(add, queue, number):
    total = 0
    with cl.with_queue(queue):
        for size in SIZES:
            with cl.Buffer(size, np.int32) as x:
                x.fill(number)
                add(size, x, size)
                total += x.read().item(-1)
    return total


def their_jobs(add, queue, allocate, number):
    total = 0
    for size in SIZES:
        result = np.empty(size, np.int32)
        x = allocate(result.nbytes)
        pyopencl.enqueue_fill_buffer(queue, x, np.int32(number), 0, result.nbytes)
        add(queue, (size,), None, x, size)
        pyopencl.enqueue_copy(queue, result, x)
        x.release()
        total += result.item(-1)
    return total


@pytest.mark.small
@pytest.mark.parametrize("threads", [1, 6])
def test_job(compare, own, their_queue, threads):
    context = their_queue.context
    add, their_program = own(cl.Program(SOURCE))["add"], pyopencl.Program(context, SOURCE).build()

    def ours():
        return functools.partial(our_jobs, add, own(cl.Queue()))

    def theirs():
        # PyOpenCL's kernels cannot be shared by threads, nor its pools by queues.
        kernel, queue = pyopencl.Kernel(their_program, "add"), pyopencl.CommandQueue(context)
        kernel.set_scalar_arg_dtypes([None, np.int32])
        pool = pyopencl.tools.MemoryPool(pyopencl.tools.ImmediateAllocator(queue))
        return functools.partial(their_jobs, kernel, queue, pool.allocate)

    def on_threads(make_jobs):
        jobs = [make_jobs() for _ in range(threads)]
        return Contender(lambda number: sum(executor.map(lambda run: run(number), jobs)))

    with ThreadPoolExecutor(threads) as executor:
        compare(
            f"Allocate, fill, launch and read, {threads} thread{'s' * (threads > 1)}",
            on_threads(ours),
            on_threads(theirs),
            expected=Expected(lambda number: threads * sum(number + size for size in SIZES)),
            batch=threads * len(SIZES),
        )
