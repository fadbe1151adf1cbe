"""Buffers over a user's array: `wrap(array, copy=False)`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from clcommons.conversion import Array
from clcommons.execution.context_state import ContextState
from clcommons.execution.hazards import Access
from clcommons.memory.allocation import check_size, new_storage
from clcommons.memory.flags import READ_ONLY
from clcommons.memory.layout import Layout
from clcommons.memory.storage import Storage
from clcommons.raw import ffi, lib
from clcommons.raw.calls import NULL, CData, address_of


class ShadowCopy:
    """Keeps a device's copy of an array in step with it, around every command.

    OpenCL lets a driver cache a shared array, so that each side silently misses the other's writes.
    """

    def __init__(self, context: ContextState, memory: CData, host: Array) -> None:
        self._memory, self._host = memory, ffi.from_buffer(host)
        self._read, self._write = lib.clEnqueueReadBuffer, lib.clEnqueueWriteBuffer
        if context.quirks.is_discrete:
            guarded = context.pageable_transfers.guarded
            self._read, self._write = guarded(self._read), guarded(self._write)
        self._downloads: list[tuple[int, int, CData]] = []

    def around(self, steps: Sequence[Any], access: Access) -> list[Any]:
        _, start, stop, writes = access
        if start == stop:
            return list(steps)
        after = [(self.download, (start, stop))] if writes else []
        return [(self.upload, (start, stop)), *steps, *after]

    def _range(self, start: int, stop: int) -> tuple[object, ...]:
        return self._memory, False, start, stop - start, self._host + start

    def upload(
        self, queue: CData, start: int, stop: int, count: int, waits: CData, event: CData
    ) -> int:
        # Until a download has ended, the device has newer data for its range than the array does.
        self.close(everything=False)
        under_way = sorted(
            (d for d in self._downloads if d[0] < stop and start < d[1]), key=lambda d: d[0]
        )
        events = [*(waits[0:count] if count else ()), *(download for _, _, download in under_way)]
        has_written = False
        for begin, end, _ in [*under_way, (stop, stop, None)]:
            if start < begin:
                gap, has_written = self._range(start, begin), True
                if status := self._write(queue, *gap, len(events), events or NULL, NULL):
                    return int(status)
            start = max(start, end)
        events = [] if has_written else events  # without a list, a marker follows all before it
        return int(lib.clEnqueueMarkerWithWaitList(queue, len(events), events or NULL, event))

    def download(
        self, queue: CData, start: int, stop: int, count: int, waits: CData, event: CData
    ) -> int:
        made = ffi.new("cl_event *")
        if status := self._read(queue, *self._range(start, stop), count, waits, made):
            return int(status)
        for download in [d for d in self._downloads if start <= d[0] and d[1] <= stop]:
            self._forget(download)
        self._downloads.append((start, stop, made[0]))
        status = lib.clFlush(queue)
        if event and not status:
            event[0] = made[0]
            status = lib.clRetainEvent(made[0])
        return int(status)

    def _forget(self, download: tuple[int, int, CData]) -> None:
        self._downloads.remove(download)
        lib.clReleaseEvent(download[2])

    def close(self, everything: bool = True) -> None:
        for download in self._downloads.copy():
            if everything or lib.clc_spin(address_of(download[2]), 0) <= 0:
                self._forget(download)


def shared_storage(context: ContextState, array: Array, layout: Layout, flags: int) -> Storage:
    if not array.flags.writeable and not flags & READ_ONLY:
        raise ValueError('the array is read-only, so copy=False needs flags="read_only"')
    check_size(context, layout.nbytes)
    host = array.reshape(-1).view(np.uint8) if layout.nbytes else np.zeros(1, np.uint8)
    start, writes, quirks = address_of(ffi.from_buffer(host)), not flags & READ_ONLY, context.quirks
    # Two buffers over the same bytes would not see each other's commands.
    for other in context.shared_arrays.conflicts(start, start + host.size, writes):
        if other.owners or other.hazards.mappings:
            raise ValueError("another Buffer already shares this memory; take a slice of that one")
    is_misaligned = quirks.needs_aligned_host_memory and start % context.alignment
    if quirks.may_cache_host_memory or is_misaligned:
        storage = new_storage(context, layout, flags, None)
        storage.hazards.shadow = ShadowCopy(context, storage.handle, host)
        storage.back_with(host)
    else:
        storage = new_storage(context, layout, flags, host)
    storage.hazards.is_read_only = not array.flags.writeable
    storage.hazards.refresh()
    storage.listing = context.shared_arrays.of_kind(writes)
    storage.listing.add(storage, start, start + host.size)
    return storage
