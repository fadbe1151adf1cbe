"""The driver's commands that carry out each verb on linear memory."""

from typing import Protocol

from clcommons.execution.commands import Step
from clcommons.memory.layout import Layout
from clcommons.memory.rectangles import parts
from clcommons.raw import ffi, lib
from clcommons.raw.calls import CData, CFunction, address_of

_PATTERN_SIZES = (1, 2, 4, 8, 16, 32, 64, 128)
_FILL_REACH = 2**31 - 2**24  # NVIDIA's driver faults in a fill that goes near byte 2^31
_TILE_BYTES = 1 << 15


class Block(Protocol):
    handle: CData
    capacity: int


def transfer(
    memory: Block, layout: Layout, host: CData, to_device: bool, blocking: bool
) -> list[Step]:
    """Between `layout` and packed host memory."""
    run = lib.clEnqueueWriteBuffer if to_device else lib.clEnqueueReadBuffer
    if layout.contiguous:
        return [(run, (memory.handle, blocking, layout.offset, layout.nbytes, host))]
    rect = lib.clEnqueueWriteBufferRect if to_device else lib.clEnqueueReadBufferRect
    cut = parts(layout, layout.dense(), (memory.capacity, layout.nbytes))
    return [
        (rect, (memory.handle, blocking, *part, host))
        if is_rectangle
        else (run, (memory.handle, blocking, part[0], part[2], _after(host, part[1])))
        for is_rectangle, part in cut
    ]


def _after(host: CData, offset: int) -> CData:
    """A pointer into `host` that keeps it alive, as plain arithmetic would not."""
    return ffi.gc(host + offset, lambda pointer: host)


def copy(source: Block, origin: Layout, target: Block, destination: Layout) -> list[Step]:
    """Between layouts that do not overlap, and have one shape unless one is contiguous."""
    ends = source.handle, target.handle
    return [
        (lib.clEnqueueCopyBufferRect if is_rectangle else lib.clEnqueueCopyBuffer, (*ends, *part))
        for is_rectangle, part in parts(origin, destination, (source.capacity, target.capacity))
    ]


def is_pattern(layout: Layout, item: bytes) -> bool:
    """Whether the driver's own fill can repeat `item` over `layout`."""
    size = len(item)
    is_in_reach = layout.contiguous and layout.offset < layout.stop <= _FILL_REACH
    return is_in_reach and size in _PATTERN_SIZES and not layout.offset % size


def fill(memory: CData, layout: Layout, item: bytes) -> list[Step]:
    """Repeat `item` over a contiguous layout. An item that is no pattern is sent, then doubled."""
    start, nbytes = layout.offset, layout.nbytes
    pattern = item[:1] if item.count(item[0]) == len(item) else item
    if is_pattern(layout, pattern):
        return [(lib.clEnqueueFillBuffer, (memory, pattern, len(pattern), start, nbytes))]
    tile = (item * (_TILE_BYTES // len(item) + 1))[:nbytes]
    done = len(tile)
    steps: list[Step] = [(lib.clEnqueueWriteBuffer, (memory, False, start, done, tile))]
    while done < nbytes:
        places = (memory, memory, start, start + done, min(done, nbytes - done))
        steps.append((lib.clEnqueueCopyBuffer, places))
        done *= 2
    return steps


def sends_host_memory(steps: list[Step]) -> bool:
    return steps[0][0] is lib.clEnqueueWriteBuffer


def mapping(function: CFunction, arguments: tuple[object, ...], address: int) -> Step:
    """A map command as a step. OpenCL promises `address`, since the memory is ours."""

    def step(queue: CData, count: int, waits: CData, event: CData) -> int:
        status = ffi.new("cl_int *")
        pointer = function(queue, *arguments, count, waits, event, status)
        return int(status[0] or (address_of(pointer) != address and lib.CL_MAP_FAILURE))

    step.__name__ = function.__name__
    return step, ()
