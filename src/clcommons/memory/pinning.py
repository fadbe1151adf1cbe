"""Page-locked host memory, which a discrete GPU transfers at the link's full rate."""

from typing import TYPE_CHECKING, Any

import numpy as np

from clcommons.conversion import Array
from clcommons.errors import Error
from clcommons.memory.allocation import check_size
from clcommons.memory.anchor import Anchor
from clcommons.memory.layout import Layout, dense_layout
from clcommons.raw import lib
from clcommons.raw.calls import NULL, address_of, call, create
from clcommons.runtime.context import Context, chosen_context
from clcommons.runtime.pool import size_class
from clcommons.runtime.releasing import Hold
from clcommons.runtime.site import Resident, Site

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

_SMALLEST = 1 << 16


class PinnedBlock(Resident):
    """A buffer in host memory that stays mapped, at `pointer`."""

    release_call = lib.clReleaseMemObject

    def __init__(self, site: Site, capacity: int) -> None:
        self._queue = site.own_lane("pinning").handle
        handle = create(lib.clCreateBuffer, site.handle, lib.CL_MEM_ALLOC_HOST_PTR, capacity, NULL)
        super().__init__(handle, site)
        self.key = self.capacity = capacity
        access = lib.CL_MAP_READ | lib.CL_MAP_WRITE
        try:
            self.pointer = create(
                lib.clEnqueueMapBuffer,
                self._queue,
                handle,
                True,
                access,
                0,
                capacity,
                0,
                NULL,
                NULL,
            )
        except Error:
            super().destroy()
            raise

    def retire(self) -> None:
        self.site.pinned_pool.put(self)

    def destroy(self) -> None:
        try:
            call(lib.clEnqueueUnmapMemObject, self._queue, self.handle, self.pointer, 0, NULL, NULL)
            call(lib.clFinish, self._queue)  # nothing else goes to this queue
        finally:
            super().destroy()


def pinned_block(site: Site, nbytes: int) -> PinnedBlock:
    """A block of at least `nbytes`, not yet held. Call it under the lock."""
    capacity = min(max(size_class(nbytes), _SMALLEST), site.max_allocation)
    block: PinnedBlock | None = site.pinned_pool.take(capacity, nbytes)
    if block is None:
        check_size(site, nbytes)
        block = site.allocate(lambda: PinnedBlock(site, capacity))
    return block


class PinnedAnchor(Anchor):
    def __init__(self, block: PinnedBlock) -> None:
        super().__init__(address_of(block.pointer), block.capacity, Hold(block))
        self.site = block.site


def is_pinned(array: Array, site: Site) -> bool:
    anchor: Any = getattr(array.base, "base", None)
    return type(anchor) is PinnedAnchor and anchor.site is site


def pinned_array(site: Site, layout: Layout) -> Array:
    return PinnedAnchor(pinned_block(site, layout.nbytes)).array(layout)


def pinned(
    shape: int | tuple[int, ...], dtype: "DTypeLike" = np.uint8, *, context: Context | None = None
) -> Array:
    """An uninitialised, page-locked ndarray. Its memory is freed with its last view.

    Examples:
        >>> samples = cl.pinned(4, np.float32)
        >>> samples[:] = 1
        >>> with cl.wrap(samples) as buffer:
        ...     buffer.read(out=samples)
        array([1., 1., 1., 1.], dtype=float32)
    """
    layout, context = dense_layout(shape, dtype), chosen_context(context)
    with context._resource.lock:
        return pinned_array(context._live(), layout)
