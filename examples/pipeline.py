"""Overlap transfers with compute, in asyncio: python pipeline.py [CHUNK_LENGTH]

Each task has a queue and pinned arrays of its own. While one awaits its kernel, another's chunk is
on the link, and the event loop stays free.
"""

import asyncio
import sys

import numpy as np

import clcommons as cl

SOURCE = """
kernel void root(global float *x) {
    float value = x[get_global_id(0)], guess = 1;
    for (int step = 0; step < 24; step++) guess = (guess + value / guess) / 2;
    x[get_global_id(0)] = guess;
}
"""


async def worker(kernel, chunks, length):
    host = cl.pinned(length, np.float32)
    with cl.Queue() as queue, cl.with_queue(queue), cl.Buffer(length, np.float32) as x:
        for chunk in chunks:
            host[:] = chunk
            x.enqueue_write(host)
            kernel(length, x)
            chunk[:] = await x.enqueue_read(host)


async def square_roots(data):
    """Replace each row of `data` by its square roots."""
    chunks = iter(data)  # shared: a task takes the next when it is free
    with cl.Program(SOURCE) as program:
        async with asyncio.TaskGroup() as tasks:
            for _ in range(3):
                tasks.create_task(worker(program["root"], chunks, data.shape[1]))


if __name__ == "__main__":
    length = int(sys.argv[1]) if len(sys.argv) > 1 else 1 << 21
    data = np.random.default_rng(0).uniform(1, 100, (12, length)).astype(np.float32)
    expected = np.sqrt(data)
    with cl.with_default():
        asyncio.run(square_roots(data))
    np.testing.assert_allclose(data, expected, rtol=1e-5)
    print(f"{len(data)} chunks; NumPy agrees")
