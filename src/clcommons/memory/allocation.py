"""Getting a block of device memory from the driver, no faster than released memory comes back."""

import math
import mmap

import numpy as np

from clcommons.conversion import Array
from clcommons.enums import MemFlags
from clcommons.errors import OutOfMemoryError
from clcommons.execution.context_state import ContextState
from clcommons.execution.deferred import wait_for_host_steps
from clcommons.memory.flags import ACCESS, WRITE_ONLY
from clcommons.memory.layout import Layout
from clcommons.memory.storage import Storage
from clcommons.raw import ffi, lib
from clcommons.raw.calls import NULL, CData, address_of, create

_PAGE = 4096
_CHECKS_PER_LIMIT = 8


def check_size(context: ContextState, nbytes: int) -> None:
    if nbytes > context.max_allocation:
        raise OutOfMemoryError(
            f"{nbytes:,} bytes are more than the device allocates at once: its "
            f"max_mem_alloc_size is {context.max_allocation:,}",
            lib.CL_INVALID_BUFFER_SIZE,
        )


def host_block(context: ContextState, nbytes: int) -> Array:
    """Host memory that a device can work in without a copy. It may be longer than `nbytes`."""
    alignment = context.alignment
    if context.quirks.may_cache_host_memory:  # an integrated GPU shares only whole pages
        alignment = max(alignment, mmap.PAGESIZE)
        if not context.quirks.checks_accesses:
            nbytes = min(nbytes + -nbytes % alignment, context.max_allocation)
    try:
        block = np.empty(nbytes + alignment, np.uint8)
    except MemoryError:
        raise OutOfMemoryError(f"the host has no room for {nbytes:,} bytes") from None
    start = -address_of(ffi.from_buffer(block)) % alignment
    return block[start : start + nbytes]


def create_buffer(context: ContextState, nbytes: int, flags: int, host: Array | None) -> CData:
    """The driver's buffer: in all of `host` if that is given."""
    if host is None:
        passed = flags & (ACCESS | MemFlags.ALLOC_HOST_PTR.value)
        return create(lib.clCreateBuffer, context.handle, passed, nbytes or 1, NULL)
    passed = flags & ACCESS | MemFlags.USE_HOST_PTR.value
    return create(lib.clCreateBuffer, context.handle, passed, host.size, ffi.from_buffer(host))


def new_storage(context: ContextState, layout: Layout, flags: int, host: Array | None) -> Storage:
    handle = create_buffer(context, layout.nbytes, flags, host)
    storage = Storage(handle, context, layout, flags)
    if host is not None:
        storage.back_with(host)
    return storage


def new_pooled(context: ContextState, layout: Layout, flags: int, key: int) -> Storage:
    """A new buffer, which goes to the pool under `key` after its release.

    A device that shares the host's memory gets memory of ours, so that an array over a mapping can
    keep it after the driver has let go.
    """
    check_size(context, layout.nbytes)
    host = None if context.quirks.has_own_memory else host_block(context, layout.nbytes or 1)
    storage = new_storage(context, layout, flags, host)
    storage.key = key
    storage.ordinary_argument = None if flags & WRITE_ONLY else storage.argument
    return storage


def wait_for_released_memory(context: ContextState, nbytes: int) -> None:
    """Before `nbytes` are allocated, wait if devices still use too much that has been released.

    It waits only for commands that have been issued, and so never for a user event of ours.
    """
    context.bytes_since_check += max(nbytes, _PAGE)
    is_due = context.bytes_since_check * _CHECKS_PER_LIMIT > context.released_limit
    if not is_due or context.lock.depth():
        return
    with context.lock:
        context.bytes_since_check = 0
        context.released = {block for block in context.released if not block.is_quiet()}
        blocks = context.released | {block for block in context.pool if not block.is_quiet()}
        if context.host_steps:
            deferred = (waiting.command for queue in context.queues for waiting in queue.deferred)
            blocks |= {a.storage for c in deferred for a in c.accesses if not a.storage.owners}
        pending = context.pending_releases
        unfreed = pending.nbytes + sum(max(block.capacity, _PAGE) for block in blocks)
        if unfreed <= context.released_limit:
            return
    wait_for_host_steps(context, math.inf)
    with context.lock:
        queues = {queue for block in blocks for queue in block.hazards.busy_queues()}
        queues.update(context.queues_at_work() if pending.calls else ())
    for queue in queues:  # outside the lock, so that other threads go on meanwhile
        queue.drain()
    pending.run()
