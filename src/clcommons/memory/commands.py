"""The driver's commands that carry out each verb on linear memory."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from clcommons.memory.layout import Layout
from clcommons.memory.rectangles import rectangles
from clcommons.raw import ffi, lib
from clcommons.raw.calls import CData, CFunction, address_of
from clcommons.runtime.lane import Step

if TYPE_CHECKING:
    from clcommons.memory.storage import Storage

# NVIDIA's driver blocks in a larger transfer of ordinary memory until the queue has drained.
NON_BLOCKING_LIMIT = 1 << 15
_PATTERN_SIZES = (1, 2, 4, 8, 16, 32, 64, 128)
_FILL_REACH = 2**31 - 2**24  # NVIDIA's driver faults in a fill that goes near byte 2^31
_TILE_BYTES = 1 << 15


def transfer(
    memory: "Storage", layout: Layout, host: CData, upward: bool, blocking: bool
) -> list[Step]:
    """Between `layout` and packed host memory."""
    run = lib.clEnqueueWriteBuffer if upward else lib.clEnqueueReadBuffer
    if layout.contiguous:
        if not blocking and layout.nbytes <= NON_BLOCKING_LIMIT:
            run = lib.quick_clEnqueueWriteBuffer if upward else lib.quick_clEnqueueReadBuffer
        return [(run, (memory.handle, blocking, layout.offset, layout.nbytes, host))]
    rect = lib.clEnqueueWriteBufferRect if upward else lib.clEnqueueReadBufferRect
    return [
        (rect, (memory.handle, blocking, *part.arguments(), host))
        if part.axes
        else (
            run,
            (memory.handle, blocking, part.offsets[0], part.width, _after(host, part.offsets[1])),
        )
        for part in rectangles(layout, layout.dense(), (memory.capacity, layout.nbytes))
    ]


def _after(host: CData, offset: int) -> CData:
    """A pointer into `host` that keeps it alive, as plain arithmetic would not."""
    return ffi.gc(host + offset, lambda pointer: host)


def copy(source: "Storage", origin: Layout, target: "Storage", destination: Layout) -> list[Step]:
    """Between layouts that do not overlap, and have one shape unless one is contiguous."""
    ends = source.handle, target.handle
    if origin.contiguous and destination.contiguous:
        return [
            (lib.clEnqueueCopyBuffer, (*ends, origin.offset, destination.offset, origin.nbytes))
        ]
    if origin.contiguous:
        origin = Layout(destination.shape, destination.dtype, origin.offset)
    elif destination.contiguous:
        destination = Layout(origin.shape, origin.dtype, destination.offset)
    return [
        (lib.clEnqueueCopyBufferRect, (*ends, *part.arguments()))
        if part.axes
        else (lib.clEnqueueCopyBuffer, (*ends, *part.offsets, part.width))
        for part in rectangles(origin, destination, (source.capacity, target.capacity))
    ]


def fill(memory: CData, layout: Layout, item: bytes) -> list[Step]:
    """Repeat `item` over a contiguous layout. An item that is no pattern is sent, then doubled."""
    start, nbytes = layout.offset, layout.nbytes
    if layout.stop <= _FILL_REACH:
        if len(item) in _PATTERN_SIZES and not start % len(item):
            return [(lib.clEnqueueFillBuffer, (memory, item, len(item), start, nbytes))]
        if item.count(item[0]) == len(item):
            return fill(memory, layout, item[:1])
    tile = (item * (_TILE_BYTES // len(item) + 1))[:nbytes]
    done = len(tile)
    steps: list[Step] = [(lib.clEnqueueWriteBuffer, (memory, False, start, done, tile))]
    while done < nbytes:
        places = (memory, memory, start, start + done, min(done, nbytes - done))
        steps.append((lib.clEnqueueCopyBuffer, places))
        done *= 2
    return steps


def sends_host_memory(steps: Sequence[Step]) -> bool:
    return steps[0][0] is lib.clEnqueueWriteBuffer


def mapping(function: CFunction, arguments: tuple[object, ...], address: int) -> Step:
    """A map command as a step. OpenCL promises `address`, since the memory is ours."""

    def step(queue: CData, count: int, waits: CData, event: CData) -> int:
        status = ffi.new("cl_int *")
        pointer = function(queue, *arguments, count, waits, event, status)
        return int(status[0] or (address_of(pointer) != address and lib.CL_MAP_FAILURE))

    step.__name__ = function.__name__
    return step, ()
