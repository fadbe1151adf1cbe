"""Transfers, allocation, and the other verbs on memory."""

import numpy as np
import pyopencl
import pyopencl.array
import pytest
from figures import PINNED, PLAIN
from timing import Contender, Expected, repeated

import clcommons as cl

KIB, MIB = 1 << 10, 1 << 20
SIZES = {
    "1 KiB": KIB, "48 KiB": 48 * KIB, "700 KiB": 700 * KIB, "3 MiB": 3 * MIB, "20 MiB": 20 * MIB,
    "256 MiB": 256 * MIB, "1 GiB": 1024 * MIB,
}  # fmt: skip
SMALL = pytest.param("1 KiB", marks=pytest.mark.small)
U32 = np.uint32
READ_WRITE = pyopencl.mem_flags.READ_WRITE
MAP_READ_WRITE = pyopencl.map_flags.READ | pyopencl.map_flags.WRITE
TOUCH = "kernel void touch(global uint *x, uint n) { x[get_global_id(0) * 1024] = n; }"
WRITE, READ_INTO, READ_NEW = "Write", "Read into an array", "Read a new array"


def random_words(nbytes):
    """Data that differ on every call, so that no recycled memory holds them already."""
    return np.resize(np.random.default_rng().integers(1, 2**32, 65537, U32), nbytes // 4)


def batch_for(nbytes):
    return min(max(64 * MIB // nbytes, 1), 300)


def our_transfer(verb, data, host, own):
    """A transfer of `data`, from or into `host` if the verb takes an array."""
    batch, finish = batch_for(data.nbytes), cl.current_queue().finish
    if verb == WRITE:
        x = own(cl.Buffer(data.shape, U32))
        return Contender(repeated(batch, lambda: x.write(host), finish), host, x)
    x = own(cl.wrap(data))
    if verb == READ_INTO:
        return Contender(repeated(batch, lambda: x.read(host)), x, host)
    return Contender(repeated(batch, lambda: x.read()), x)


def their_transfer(verb, data, host, queue):
    batch, copy = batch_for(data.nbytes), pyopencl.enqueue_copy
    x = pyopencl.array.empty(queue, data.shape, U32)
    buffer = x.data
    if verb == WRITE:
        return Contender(repeated(batch, lambda: copy(queue, buffer, host), queue.finish), host, x)
    x.set(data)
    if verb == READ_INTO:
        return Contender(repeated(batch, lambda: copy(queue, host, buffer)), x, host)

    def read():
        array = np.empty(data.shape, U32)
        copy(queue, array, buffer)
        return array

    return Contender(repeated(batch, read), x)


def prepared(host, verb, data):
    """`host`, holding the data if they are to be written, and anything else if they are read."""
    host[:] = data if verb == WRITE else 0
    return host


def compare_transfers(compare, title, data, *contenders):
    nbytes = data.nbytes
    compare(
        title,
        *contenders,
        expected=Expected(array=data),
        batch=batch_for(nbytes),
        rounds=3 if nbytes > 256 * MIB else 7,
        nbytes=nbytes if nbytes > MIB else 0,
    )


@pytest.mark.parametrize("size", [SMALL, *list(SIZES)[1:]])
@pytest.mark.parametrize("verb", [WRITE, READ_INTO, READ_NEW])
def test_transfer(compare, own, their_queue, verb, size):
    data, others = random_words(SIZES[size]), {}
    ours, theirs = (np.zeros_like(data) if verb == READ_INTO else data for _ in range(2))
    if size == "256 MiB" and verb != READ_NEW:
        pinned = prepared(cl.pinned(data.shape, U32), verb, data)
        others[PINNED] = our_transfer(verb, data, pinned, own)
    contenders = (
        our_transfer(verb, data, ours, own),
        their_transfer(verb, data, theirs, their_queue),
    )
    compare_transfers(compare, f"{verb}, {size}", data, *contenders, others)


@pytest.mark.parametrize("size", ["1 KiB", "48 KiB", "700 KiB", "3 MiB", "20 MiB"])
@pytest.mark.parametrize("verb", [WRITE, READ_INTO])
def test_transfer_with_an_event(compare, own, their_queue, verb, size):
    data = random_words(SIZES[size])
    batch, contents = batch_for(data.nbytes), 0 * data if verb == WRITE else data
    x, their_x = own(cl.wrap(contents)), pyopencl.array.to_device(their_queue, contents)
    host, their_host = (prepared(np.empty_like(data), verb, data) for _ in range(2))
    ends, their_ends, enqueue = (host, x), (their_host, their_x), x.enqueue_write
    target, source = their_x.data, their_host
    if verb == READ_INTO:
        ends, their_ends, enqueue = ends[::-1], their_ends[::-1], x.enqueue_read
        target, source = source, target

    def ours():
        with enqueue(host) as event:
            event.wait()

    def theirs():
        pyopencl.enqueue_copy(their_queue, target, source, is_blocking=False).wait()

    contenders = (
        Contender(repeated(batch, ours), *ends),
        Contender(repeated(batch, theirs), *their_ends),
    )
    compare_transfers(compare, f"{verb} with an event, {size}", data, *contenders)


@pytest.mark.parametrize("verb", [WRITE, READ_INTO])
def test_pinned(compare, own, their_queue, verb):
    data = random_words(256 * MIB)
    backing = pyopencl.Buffer(their_queue.context, pyopencl.mem_flags.ALLOC_HOST_PTR, data.nbytes)
    host, _ = pyopencl.enqueue_map_buffer(their_queue, backing, MAP_READ_WRITE, 0, data.shape, U32)
    ours = our_transfer(verb, data, prepared(cl.pinned(data.shape, U32), verb, data), own)
    theirs = their_transfer(verb, data, prepared(host, verb, data), their_queue)
    compare_transfers(compare, f"{verb}, 256 MiB pinned", data, ours, theirs)
    host.base.release(their_queue)


@pytest.mark.parametrize("size", [SMALL, "20 MiB"])
def test_fill(compare, own, queue, their_queue, size):
    nbytes = SIZES[size]
    batch, x = batch_for(nbytes), own(cl.Buffer(nbytes // 4, U32))
    their_x = pyopencl.array.empty(their_queue, x.shape, U32)

    def ours(number):
        for _ in range(batch):
            x.fill(number)
        queue.finish()

    def theirs(number):
        buffer, pattern = their_x.data, U32(number)
        for _ in range(batch):
            pyopencl.enqueue_fill_buffer(their_queue, buffer, pattern, 0, nbytes)
        their_queue.finish()

    contenders = Contender(ours, output=x), Contender(theirs, output=their_x)
    compare(
        f"Fill, {size}", *contenders, expected=Expected(array=lambda number: number), batch=batch
    )


@pytest.mark.parametrize("size", [SMALL, "20 MiB"])
def test_copy(compare, own, queue, their_queue, size):
    data, batch = random_words(SIZES[size]), batch_for(SIZES[size])
    x, y = (own(cl.wrap(array)) for array in (data, 0 * data))
    their_x, their_y = (pyopencl.array.to_device(their_queue, array) for array in (data, 0 * data))
    a, b = their_x.data, their_y.data
    ours = repeated(batch, lambda: y.copy_from(x), queue.finish)
    theirs = repeated(batch, lambda: pyopencl.enqueue_copy(their_queue, b, a), their_queue.finish)
    contenders = Contender(ours, x, y), Contender(theirs, their_x, their_y)
    compare(f"Copy, {size}", *contenders, expected=Expected(array=data), batch=batch)


@pytest.mark.parametrize("size", [SMALL, "20 MiB"])
def test_map(compare, own, queue, their_queue, size):
    data, batch = random_words(SIZES[size]), batch_for(SIZES[size])
    x, their_x = own(cl.wrap(data)), pyopencl.array.to_device(their_queue, data)
    buffer, shape = their_x.data, data.shape

    def ours():
        with x.mmap() as array:
            array[-1] += 1

    def theirs():
        array, _ = pyopencl.enqueue_map_buffer(their_queue, buffer, MAP_READ_WRITE, 0, shape, U32)
        array[-1] += 1
        array.base.release(their_queue)

    compare(
        f"Map and unmap, {size}",
        Contender(repeated(batch, ours, queue.finish), x, x),
        Contender(repeated(batch, theirs, their_queue.finish), their_x, their_x),
        expected=Expected(lambda number: number + batch, array=data),
        batch=batch,
    )


def making(batch, nbytes, make, queue, source=None):
    """A contender that makes and releases buffers. It keeps the last one, for the check."""

    def work(number):
        for _ in range(batch - 1):
            make(number).release()
        last = make(number)
        queue.finish()
        return last

    def as_array(their_buffer):
        return pyopencl.array.Array(queue, nbytes // 4, U32, data=their_buffer)

    return Contender(work, source, None if isinstance(queue, cl.Queue) else as_array)


@pytest.mark.parametrize("size", [SMALL, "256 MiB"])
def test_allocate_launch_release(compare, own, queue, their_queue, their_pool, size):
    nbytes, context = SIZES[size], their_queue.context
    batch = max(batch_for(nbytes), 4)
    pages = max(nbytes // 4096, 1)  # a large buffer's cost is in its pages, so each is touched
    touch, program = own(cl.Program(TOUCH))["touch"], pyopencl.Program(context, TOUCH).build()
    plain, tuned = pyopencl.Kernel(program, "touch"), pyopencl.Kernel(program, "touch")
    tuned.set_scalar_arg_dtypes([None, U32])

    def ours(number):
        x = cl.Buffer(nbytes // 4, U32)
        touch(pages, x, number)
        return x

    def pooled(number):
        x = their_pool.allocate(nbytes)
        tuned(their_queue, (pages,), None, x, number)
        return x

    def unpooled(number):
        x = pyopencl.Buffer(context, READ_WRITE, nbytes)
        plain(their_queue, (pages,), None, x, U32(number))
        return x

    compare(
        f"Allocate {size}, launch, release",
        making(batch, nbytes, ours, queue),
        making(batch, nbytes, pooled, their_queue),
        {PLAIN: making(batch, nbytes, unpooled, their_queue)},
        expected=Expected(index=0),
        batch=batch,
    )


@pytest.mark.parametrize("size", [SMALL, "20 MiB"])
def test_wrap(compare, queue, their_queue, their_pool, is_cpu, size):
    data, batch = random_words(SIZES[size]), max(batch_for(SIZES[size]), 10)
    context, flags = their_queue.context, READ_WRITE | pyopencl.mem_flags.COPY_HOST_PTR

    def copied(_number):
        x = pyopencl.Buffer(context, flags, hostbuf=data)
        if not is_cpu:  # a GPU's driver may keep the copy on the host until it is used
            pyopencl.enqueue_migrate_mem_objects(their_queue, [x]).wait()
        return x

    def pooled(_number):
        x = their_pool.allocate(data.nbytes)
        pyopencl.enqueue_copy(their_queue, x, data)
        return x

    compare(
        f"Wrap and release, {size}",
        making(batch, data.nbytes, lambda _number: cl.wrap(data), queue, data),
        [making(batch, data.nbytes, make, their_queue, data) for make in (copied, pooled)],
        expected=Expected(array=data),
        batch=batch,
    )


@pytest.mark.parametrize("side", [pytest.param(16, marks=pytest.mark.small), 2048])
def test_image(compare, own, their_queue, side):
    data = random_words(side * side * 4)
    batch, out, their_out = batch_for(data.nbytes), 0 * data, 0 * data
    pixels, read, their_read = (
        words.view(np.uint8).reshape(side, side, 4) for words in (data, out, their_out)
    )
    image = own(cl.Image.from_array(read))
    their_image = pyopencl.image_from_array(their_queue.context, their_read, 4)
    origin, region = (0, 0), (side, side)

    def ours():
        image.write(pixels)
        image.read(read)

    def theirs():
        pyopencl.enqueue_copy(their_queue, their_image, pixels, origin=origin, region=region)
        pyopencl.enqueue_copy(their_queue, their_read, their_image, origin=origin, region=region)

    compare(
        f"Write and read an image, {side}²",
        Contender(repeated(batch, ours), data, out),
        Contender(repeated(batch, theirs), data, their_out),
        expected=Expected(array=data),
        batch=batch,
    )
