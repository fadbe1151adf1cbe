"""The driver's commands that carry out each verb on linear memory."""

from collections.abc import Sequence

from clcommons.memory.layout import Layout, rectangles
from clcommons.raw import ffi, lib
from clcommons.raw.calls import CData, CFunction, address_of
from clcommons.runtime.lane import Step

_PATTERN_SIZES = (1, 2, 4, 8, 16, 32, 64, 128)
_TILE_BYTES = 1 << 15


def transfer(memory: CData, layout: Layout, host: CData, upward: bool) -> list[Step]:
    """Between `layout` and packed host memory."""
    if layout.contiguous:
        function = lib.clEnqueueWriteBuffer if upward else lib.clEnqueueReadBuffer
        return [(function, (memory, False, layout.offset, layout.nbytes, host))]
    function = lib.clEnqueueWriteBufferRect if upward else lib.clEnqueueReadBufferRect
    return [
        (function, (memory, False, there[0], here[0], region, *there[1:], *here[1:], host))
        for region, there, here in rectangles(layout, layout.dense())
    ]


def copy(source: CData, origin: Layout, target: CData, destination: Layout) -> list[Step]:
    """Between layouts that do not overlap, and have one shape unless one is contiguous."""
    if origin.contiguous and destination.contiguous:
        places = (source, target, origin.offset, destination.offset, origin.nbytes)
        return [(lib.clEnqueueCopyBuffer, places)]
    if origin.contiguous:
        origin = Layout(destination.shape, destination.dtype, origin.offset)
    elif destination.contiguous:
        destination = Layout(origin.shape, origin.dtype, destination.offset)
    return [
        (lib.clEnqueueCopyBufferRect, (source, target, a[0], b[0], region, *a[1:], *b[1:]))
        for region, a, b in rectangles(origin, destination)
    ]


def fill(memory: CData, layout: Layout, item: bytes) -> list[Step]:
    """Repeat `item` over a contiguous layout. An item that is no pattern is sent, then doubled."""
    start, nbytes = layout.offset, layout.nbytes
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
