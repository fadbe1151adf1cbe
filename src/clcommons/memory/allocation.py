"""Getting a block of device memory, from the pool or from the driver."""

import numpy as np

from clcommons.conversion import Array
from clcommons.enums import MemFlags
from clcommons.errors import OutOfMemoryError
from clcommons.memory.flags import ACCESS
from clcommons.memory.layout import Layout
from clcommons.memory.storage import Storage
from clcommons.raw import ffi, lib
from clcommons.raw.calls import NULL, address_of, create
from clcommons.runtime.site import Site

_PAGE = 4096


def check_size(site: Site, nbytes: int) -> None:
    if nbytes > site.max_allocation:
        raise OutOfMemoryError(
            f"{nbytes:,} bytes are more than the device allocates at once: its "
            f"max_mem_alloc_size is {site.max_allocation:,}",
            lib.CL_INVALID_BUFFER_SIZE,
        )


def host_block(site: Site, nbytes: int) -> Array:
    """Host memory that a device can work in without a copy."""
    alignment = site.alignment if site.coherent else max(site.alignment, _PAGE)
    try:
        block = np.empty(nbytes + alignment, np.uint8)
    except MemoryError:
        raise OutOfMemoryError(f"the host has no room for {nbytes:,} bytes") from None
    start = -address_of(ffi.from_buffer(block)) % alignment
    return block[start : start + nbytes]


def new_storage(site: Site, layout: Layout, flags: int, host: Array | None) -> Storage:
    """A new buffer: in `host` if that is given."""
    passed = flags & (ACCESS | MemFlags.ALLOC_HOST_PTR.value)
    if host is not None:
        passed = flags & ACCESS | MemFlags.USE_HOST_PTR.value
    pointer = NULL if host is None else ffi.from_buffer(host)
    handle = create(lib.clCreateBuffer, site.handle, passed, layout.nbytes or 1, pointer)
    storage = Storage(handle, site, layout, flags)
    if host is not None:
        storage.back_with(host)
    return storage


def obtain(site: Site, layout: Layout, flags: int, quiet: bool = False) -> Storage:
    """A block for `layout`, from the pool if it has one.

    A device that shares the host's memory gets memory of ours, so that an array over a mapping can
    keep it after the driver has let go.
    """
    key = layout.size_class << 16 | flags
    storage: Storage | None = site.pool.take(key, layout.nbytes, quiet)
    if storage is None:
        check_size(site, layout.nbytes)
        storage = site.allocate(
            lambda: new_storage(
                site, layout, flags, host_block(site, layout.nbytes or 1) if site.unified else None
            )
        )
        storage.key = key
    elif storage.layout is not layout:
        storage.layout = layout
        storage.tickets = []
    return storage
