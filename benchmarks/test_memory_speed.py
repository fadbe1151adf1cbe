"""Transfers, allocation, and the other verbs on memory."""

import numpy as np
import pyopencl
import pyopencl.tools
import pytest

import clcommons as cl

KIB, MIB = 1 << 10, 1 << 20
SIZES = {
    "1 KiB": KIB, "48 KiB": 48 * KIB, "700 KiB": 700 * KIB, "3 MiB": 3 * MIB, "20 MiB": 20 * MIB,
    "256 MiB": 256 * MIB, "2 GiB": 2048 * MIB,
}  # fmt: skip
READ_WRITE = pyopencl.mem_flags.READ_WRITE
TOUCH = "kernel void touch(global uchar *x) { x[get_global_id(0) * 4096] = 7; }"


def repeated(count, operation, then=None):
    def run():
        for _ in range(count):
            operation()
        if then:
            then()

    return run


def random_bytes(nbytes):
    return np.resize(np.random.default_rng(0).integers(0, 256, MIB + 1, np.uint8), nbytes)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("verb", ["Write", "Read into an array", "Read a new array"])
def test_transfer(compare, their_queue, verb, size):
    nbytes = SIZES[size]
    data, out = random_bytes(nbytes), np.ones(nbytes, np.uint8)
    theirs = pyopencl.Buffer(their_queue.context, READ_WRITE, nbytes)
    pyopencl.enqueue_copy(their_queue, theirs, data)
    with cl.wrap(data) as x:
        ours, rival = {
            "Write": (
                lambda: x.write(data),
                lambda: pyopencl.enqueue_copy(their_queue, theirs, data),
            ),
            "Read into an array": (
                lambda: x.read(out),
                lambda: pyopencl.enqueue_copy(their_queue, out, theirs),
            ),
            "Read a new array": (
                x.read,
                lambda: pyopencl.enqueue_copy(their_queue, np.empty_like(out), theirs),
            ),
        }[verb]
        batch = min(max(32 * MIB // nbytes, 1), 200)
        rounds = 3 if nbytes > 256 * MIB else 11
        rivals = {"PyOpenCL": repeated(batch, rival)}
        compare(
            f"{verb}, {size}", repeated(batch, ours), rivals, batch, rounds, nbytes * (nbytes > MIB)
        )
        assert np.array_equal(x.read(out), data)


@pytest.mark.parametrize("verb", ["Write", "Read"])
def test_pinned(compare, their_queue, verb):
    nbytes, flags = 256 * MIB, pyopencl.map_flags.READ | pyopencl.map_flags.WRITE
    host = cl.pinned(nbytes)
    theirs = pyopencl.Buffer(their_queue.context, READ_WRITE, nbytes)
    backing = pyopencl.Buffer(their_queue.context, pyopencl.mem_flags.ALLOC_HOST_PTR, nbytes)
    their_host, _ = pyopencl.enqueue_map_buffer(their_queue, backing, flags, 0, nbytes, np.uint8)
    host[:] = their_host[:] = data = random_bytes(nbytes)
    pyopencl.enqueue_copy(their_queue, theirs, data)
    ends = (theirs, their_host) if verb == "Write" else (their_host, theirs)
    with cl.wrap(host) as x:
        ours = x.write if verb == "Write" else x.read
        rivals = {"PyOpenCL": lambda: pyopencl.enqueue_copy(their_queue, *ends)}
        compare(f"{verb} pinned, 256 MiB", lambda: ours(host), rivals, 1, 11, nbytes)
        assert np.array_equal(x.read(), data)
    their_host.base.release(their_queue)


@pytest.mark.parametrize(("size", "batch"), [(1, 500), (256, 4)])
def test_allocate_launch_release(compare, queue, their_queue, size, batch):
    nbytes = size * MIB
    items = 64 if size == 1 else nbytes // 4096  # a large buffer's cost is in its pages
    their_touch = pyopencl.Program(their_queue.context, TOUCH).build().touch
    pool = pyopencl.tools.MemoryPool(pyopencl.tools.ImmediateAllocator(their_queue))

    def unpooled():
        x = pyopencl.Buffer(their_queue.context, READ_WRITE, nbytes)
        their_touch(their_queue, (items,), None, x)
        x.release()

    def pooled():
        x = pool.allocate(nbytes)
        their_touch(their_queue, (items,), None, x)
        x.release()

    def ours():
        x = cl.Buffer(nbytes)
        touch(items, x)
        x.release()

    with cl.Program(TOUCH) as program:
        touch = program["touch"]
        rivals = {
            "PyOpenCL": repeated(batch, unpooled, their_queue.finish),
            "its pool": repeated(batch, pooled, their_queue.finish),
        }
        compare(
            f"Allocate {size} MiB, launch, release",
            repeated(batch, ours, queue.finish),
            rivals,
            batch,
            11,
        )
        with cl.Buffer(nbytes) as x:
            assert x[4096].read() == 7


@pytest.mark.parametrize("size", ["1 KiB", "20 MiB"])
@pytest.mark.parametrize("verb", ["Fill", "Copy", "Map and unmap", "Wrap and release"])
def test_other_verbs(compare, queue, their_queue, verb, size):
    nbytes, flags = SIZES[size], pyopencl.map_flags.READ | pyopencl.map_flags.WRITE
    data, context = np.full(nbytes // 4, 3, np.int32), their_queue.context
    copying = READ_WRITE | pyopencl.mem_flags.COPY_HOST_PTR
    a, b = (pyopencl.Buffer(context, copying, hostbuf=data) for _ in range(2))

    def mapping():
        with x.mmap() as array:
            array[0] = 3

    def their_mapping():
        array, _ = pyopencl.enqueue_map_buffer(their_queue, a, flags, 0, data.shape, data.dtype)
        array[0] = 3
        array.base.release(their_queue)

    def their_wrap():
        made = pyopencl.Buffer(context, copying, hostbuf=data)
        pyopencl.enqueue_migrate_mem_objects(their_queue, [made]).wait()  # or it may not move
        made.release()

    with cl.wrap(data) as x, cl.wrap(data) as y:
        ours, rival = {
            "Fill": (
                lambda: x.fill(3),
                lambda: pyopencl.enqueue_fill_buffer(their_queue, a, np.int32(3), 0, nbytes),
            ),
            "Copy": (lambda: x.copy_from(y), lambda: pyopencl.enqueue_copy(their_queue, a, b)),
            "Map and unmap": (mapping, their_mapping),
            "Wrap and release": (lambda: cl.wrap(data).release(), their_wrap),
        }[verb]
        batch = 300 if nbytes < MIB else 10
        rivals = {"PyOpenCL": repeated(batch, rival, their_queue.finish)}
        compare(f"{verb}, {size}", repeated(batch, ours, queue.finish), rivals, batch, 11)
        assert np.array_equal(x.read(), data)


@pytest.mark.parametrize(("side", "batch"), [(16, 100), (2048, 2)])
def test_images(compare, their_queue, side, batch):
    pixels = random_bytes(side * side * 4).reshape(side, side, 4)
    out, whole = np.empty_like(pixels), {"origin": (0, 0), "region": (side, side)}
    theirs = pyopencl.image_from_array(their_queue.context, pixels, 4)

    def rival():
        pyopencl.enqueue_copy(their_queue, theirs, pixels, **whole)
        pyopencl.enqueue_copy(their_queue, out, theirs, **whole)

    with cl.Image.from_array(pixels) as image:
        ours = repeated(batch, lambda: (image.write(pixels), image.read(out)))
        compare(
            f"Write and read an image, {side}²",
            ours,
            {"PyOpenCL": repeated(batch, rival)},
            batch,
            11,
        )
        assert np.array_equal(image.read(), pixels)
