"""The routes of a transfer between the host and a device, and the choice among them."""

import weakref
from typing import Any

import numpy as np

from clcommons.conversion import Array
from clcommons.enums import CommandType
from clcommons.execution.context_state import ContextState
from clcommons.execution.modes import BLOCKS, IF_IDLE, IN_PLACE, KEEPS, PLAIN, WAITS
from clcommons.execution.queue_state import choose_queue, observers
from clcommons.execution.submit import submit
from clcommons.memory.base import Memory, layout_of
from clcommons.memory.pinning import PinnedBlock, is_pinned
from clcommons.memory.transfer import staging, threads
from clcommons.objects.handle import held, state_of
from clcommons.raw import ffi, lib

SMALL_TRANSFER: int = lib.CLC_SMALL_TRANSFER
ONE_THREAD_LIMIT = 16 << 20  # such a copy is made under the lock, and cannot be interrupted
BOUNCE_LIMIT = 1 << 20
STAGING_FROM = 4 << 20
_MAX_BOUNCE_BUFFERS = 16

_KINDS = {
    "contiguous": (CommandType.READ_BUFFER, CommandType.WRITE_BUFFER),
    "strided": (CommandType.READ_BUFFER_RECT, CommandType.WRITE_BUFFER_RECT),
    "image": (CommandType.READ_IMAGE, CommandType.WRITE_IMAGE),
}
_WAITED = PLAIN | WAITS | KEEPS


class Transfer:
    """A read or a write, between `memory` and a packed array of its size."""

    __slots__ = (
        "form",
        "host",
        "kind",
        "layout",
        "memory",
        "queue",
        "storage",
        "to_device",
        "wait_for",
    )

    def __init__(
        self, memory: Memory, host: Array, to_device: bool, queue: Any = None, wait_for: Any = ()
    ) -> None:
        self.memory, self.host, self.to_device = memory, host, to_device
        self.queue, self.wait_for = queue, wait_for
        self.storage = storage = state_of(memory)
        self.layout = layout = layout_of(memory)
        self.form = (
            "image" if storage.is_image else "contiguous" if layout.contiguous else "strided"
        )
        self.kind = _KINDS[self.form][to_device]

    def run(self, mode: int = _WAITED) -> None:
        """Make the transfer by the quickest route that is safe, and wait for it."""
        storage, nbytes = self.storage, self.layout.nbytes
        # Only the driver's own commands have timers, and only they keep a shadow copy in step.
        is_ours = nbytes and not observers and storage.hazards.shadow is None
        is_small_read = nbytes <= BOUNCE_LIMIT and not self.to_device
        if is_ours and storage.is_coherent and self.layout.contiguous:
            if nbytes > ONE_THREAD_LIMIT:
                self._by_threads(mode)
            elif self.submit(self.kind, self.host, mode | IN_PLACE | IF_IDLE) is NotImplemented:
                self.by_driver(mode)
        elif is_ours and storage.is_coherent and nbytes <= ONE_THREAD_LIMIT:
            self._by_numpy(mode)
        elif is_ours and is_small_read and storage.context.quirks.is_discrete:
            self._by_bounce_buffer(mode)
        elif not self._is_quicker_if_blocking():
            self.by_driver(mode)
        elif self.can_stage(STAGING_FROM):
            self._by_staging(mode)
        else:
            self.wait_for_turn(mode)
            self.by_driver(mode | BLOCKS)

    def _is_pageable(self) -> bool:
        """Whether the driver of a discrete GPU must copy it through pinned memory of its own."""
        context = self.storage.context
        return context.quirks.is_discrete and not is_pinned(self.host, context)

    def _is_quicker_if_blocking(self) -> bool:
        if self.storage.is_image and self.storage.context.quirks.is_discrete:
            return True
        return self.layout.nbytes > SMALL_TRANSFER and self._is_pageable()

    def can_stage(self, smallest: int) -> bool:
        is_plain = self.form == "contiguous" and self.storage.hazards.shadow is None
        return self.layout.nbytes >= smallest and is_plain and not observers and self._is_pageable()

    def submit(self, kind: CommandType, what: object, mode: int) -> Any:
        writes, reads = ((self.memory,), ()) if self.to_device else ((), (self.memory,))
        return submit(kind, what, writes, reads, self.queue, self.wait_for, mode)

    def wait_for_turn(self, mode: int) -> None:
        """Wait here, where Ctrl-C works, for all that the transfer must follow."""
        # An error should name the transfer, but a profile would then list it twice.
        self.submit(CommandType.MARKER if observers else self.kind, None, mode & ~KEEPS)
        self.wait_for = ()

    def by_driver(self, mode: int, host: Any = None) -> Any:
        what = self.host if host is None else host
        is_small = self.form == "contiguous" and self.layout.nbytes <= SMALL_TRANSFER
        needs_guard = host is None and not (is_small and self.to_device) and self._is_pageable()
        if not self.layout.nbytes:
            what = None
        elif self.form != "contiguous" or needs_guard:
            pointer, blocks = ffi.from_buffer(what), bool(mode & BLOCKS)
            what = self.storage.transfer_steps(self.layout, pointer, self.to_device, blocks)
            if needs_guard:
                guarded = self.storage.context.pageable_transfers.guarded
                what = [(guarded(function), arguments) for function, arguments in what]
        return self.submit(self.kind, what, mode)

    def _by_numpy(self, mode: int) -> None:
        storage, layout = self.storage, self.layout
        item = f"V{layout.dtype.itemsize}"  # NumPy would leave out a record's padding
        self.wait_for_turn(mode)
        with storage.lock:  # another thread may have begun a command since
            if self.submit(CommandType.MARKER, None, mode & ~KEEPS | IF_IDLE) is None:
                there = np.ndarray(layout.shape, item, storage.host, layout.offset, layout.strides)
                here = np.ndarray(layout.shape, item, self.host)
                np.copyto(*((there, here) if self.to_device else (here, there)))
                return
        self.by_driver(mode)

    def _by_threads(self, mode: int) -> None:
        with held(self.memory) as storage:
            self.wait_for_turn(mode)
            assert storage.host is not None
            there = storage.host[self.layout.offset : self.layout.stop]
            threads.copy(*((there, self.host) if self.to_device else (self.host, there)))

    def _by_staging(self, mode: int) -> None:
        with held(self.memory) as storage:
            self.wait_for_turn(mode)
            queue = choose_queue(storage.context, self.queue)
            staging.stage(queue, storage.handle, self.layout.offset, self.host, self.to_device)

    def _by_bounce_buffer(self, mode: int) -> None:
        """A small read is quicker into pinned memory, even with a copy from there."""
        context, nbytes = self.storage.context, self.layout.nbytes
        is_direct = nbytes > SMALL_TRANSFER and is_pinned(self.host, context)
        if is_direct or (buffer := _take_bounce_buffer(context)) is None:
            if not is_direct:
                self.wait_for_turn(mode)
            self.by_driver(mode)
            return
        landing = ffi.buffer(buffer.pointer, nbytes)
        try:
            self.by_driver(mode, landing)
        except BaseException:  # the read may still arrive, and it keeps `landing` until then
            weakref.finalize(landing, context.bounce_buffers.append, buffer).atexit = False
            raise
        with context.lock:
            state_of(self.memory)  # a release by another thread may have ended the context
            ffi.memmove(self.host, landing, nbytes)
        context.bounce_buffers.append(buffer)


def _take_bounce_buffer(context: ContextState) -> PinnedBlock | None:
    with context.lock:
        if context.bounce_buffers:
            buffer: PinnedBlock = context.bounce_buffers.pop()
            return buffer
        if context.bounce_buffer_count == _MAX_BOUNCE_BUFFERS:
            return None
        buffer = context.keep(object(), lambda: PinnedBlock(context, BOUNCE_LIMIT))
        context.bounce_buffer_count += 1
        return buffer
