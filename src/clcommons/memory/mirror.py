"""Buffers over a user's array: `wrap(array, copy=False)`."""

from collections.abc import Sequence

import numpy as np

from clcommons.conversion import Array
from clcommons.memory.allocation import check_size, new_storage
from clcommons.memory.flags import READ_ONLY
from clcommons.memory.layout import Layout
from clcommons.memory.storage import Storage
from clcommons.raw import ffi, lib
from clcommons.raw.calls import NULL, CData, address_of
from clcommons.runtime.lane import Step
from clcommons.runtime.platform import POCL
from clcommons.runtime.site import Site


class Mirror:
    """Keeps a device's copy of an array in step with it, around every command.

    OpenCL lets a driver cache a shared array, so that each side silently misses the other's writes.
    """

    def __init__(self, memory: CData, host: Array) -> None:
        self._memory, self._host = memory, ffi.from_buffer(host)
        self._downloads: list[tuple[int, int, CData]] = []

    def around(self, steps: Sequence[Step], start: int, stop: int, writes: bool) -> list[Step]:
        if start == stop:
            return list(steps)
        after = [(self.download, (start, stop))] if writes else []
        return [(self.upload, (start, stop)), *steps, *after]

    def _range(self, start: int, stop: int) -> tuple[object, ...]:
        return self._memory, False, start, stop - start, self._host + start

    def upload(
        self, queue: CData, start: int, stop: int, count: int, waits: CData, event: CData
    ) -> int:
        # Until a download has ended, it is the device that has the news of its range.
        self.close(everything=False)
        under_way = sorted(
            (d for d in self._downloads if d[0] < stop and start < d[1]), key=lambda d: d[0]
        )
        events = [*(waits if count else ()), *(download for _, _, download in under_way)]
        for begin, end, _ in [*under_way, (stop, stop, None)]:
            if start < begin:
                gap = self._range(start, begin)
                if status := lib.clEnqueueWriteBuffer(
                    queue, *gap, len(events), events or NULL, NULL
                ):
                    return int(status)
            start = max(start, end)
        return int(lib.clEnqueueMarkerWithWaitList(queue, len(events), events or NULL, event))

    def download(
        self, queue: CData, start: int, stop: int, count: int, waits: CData, event: CData
    ) -> int:
        made = ffi.new("cl_event *")
        if status := lib.clEnqueueReadBuffer(queue, *self._range(start, stop), count, waits, made):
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
            if everything or lib.clc_spin(download[2], 0) <= 0:
                self._forget(download)


def shared_storage(site: Site, array: Array, layout: Layout, flags: int) -> Storage:
    if not array.flags.writeable and not flags & READ_ONLY:
        raise ValueError('the array is read-only, so copy=False needs flags="read_only"')
    check_size(site, layout.nbytes)
    host = array.reshape(-1).view(np.uint8) if layout.nbytes else np.zeros(1, np.uint8)
    # Two buffers over the same bytes would not see each other's commands.
    sharers = site.sharers = [other for other in site.sharers if other.owners or other.maps]
    for other in sharers:
        if not flags & other.flags & READ_ONLY and np.may_share_memory(host, other.host):
            raise ValueError("another Buffer already shares this memory; take a slice of that one")
    is_aligned = not address_of(ffi.from_buffer(host)) % site.alignment
    if site.coherent and (is_aligned or site.platform.name == POCL):
        storage = new_storage(site, layout, flags, host)
    else:
        storage = new_storage(site, layout, flags, None)
        storage.mirror = Mirror(storage.handle, host)
        storage.back_with(host)
    sharers.append(storage)
    storage.frozen = not array.flags.writeable
    return storage
