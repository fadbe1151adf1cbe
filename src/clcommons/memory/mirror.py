"""Buffers over a user's array: `wrap(array, copy=False)`."""

from collections.abc import Sequence

import numpy as np

from clcommons.conversion import Array
from clcommons.memory.flags import READ_ONLY
from clcommons.memory.layout import dense_layout
from clcommons.memory.storage import Storage, check_size, new_storage
from clcommons.raw import ffi, lib
from clcommons.raw.calls import CData, address_of
from clcommons.runtime.lane import Step
from clcommons.runtime.site import POCL, Site


class Mirror:
    """Keeps a device's copy of an array in step with it, around every command.

    OpenCL lets a driver cache a shared array, so that each side silently misses the other's writes.
    """

    def __init__(self, memory: CData, host: Array) -> None:
        self._transfer = (memory, False, 0, host.nbytes, ffi.from_buffer(host))
        self._download: CData = None

    def around(self, steps: Sequence[Step], writes: bool) -> list[Step]:
        return [(self.upload, ()), *steps, *([(self.download, ())] if writes else ())]

    def upload(self, queue: CData, *events: CData) -> int:
        # Until a download has ended, it is the device that has the news.
        if self._download is not None and lib.clc_spin(self._download, 0) > 0:
            waits = [self._download, *(events[1] if events[0] else ())]
            return int(lib.clEnqueueBarrierWithWaitList(queue, len(waits), waits, events[2]))
        return int(lib.clEnqueueWriteBuffer(queue, *self._transfer, *events))

    def download(self, queue: CData, count: int, waits: CData, event: CData) -> int:
        made = ffi.new("cl_event *")
        if status := lib.clEnqueueReadBuffer(queue, *self._transfer, count, waits, made):
            return int(status)
        self.close()
        self._download = made[0]
        status = lib.clFlush(queue)
        if event and not status:
            event[0] = made[0]
            status = lib.clRetainEvent(made[0])
        return int(status)

    def close(self) -> None:
        if self._download is not None:
            lib.clReleaseEvent(self._download)
            self._download = None


def shared_storage(site: Site, array: Array, flags: int) -> Storage:
    if not array.flags.writeable and not flags & READ_ONLY:
        raise ValueError('the array is read-only, so copy=False needs flags="read_only"')
    layout = dense_layout(array.shape, array.dtype)
    check_size(site, layout.nbytes)
    host = array.reshape(-1).view(np.uint8) if layout.nbytes else np.zeros(1, np.uint8)
    is_aligned = not address_of(ffi.from_buffer(host)) % site.alignment
    if site.coherent and (is_aligned or site.platform.name == POCL):
        storage = new_storage(site, layout, flags, host)
    else:
        storage = new_storage(site, layout, flags, None)
        storage.mirror = Mirror(storage.handle, host)
        storage.back_with(host)
    storage.frozen = not array.flags.writeable
    return storage
