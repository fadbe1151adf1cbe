"""Page-locked host memory, which a discrete GPU transfers at the link's full rate."""

from typing import TYPE_CHECKING, Any

import numpy as np

from clcommons.conversion import Array
from clcommons.errors import Error
from clcommons.execution.context_state import ContextResource, ContextState
from clcommons.execution.pool import size_class
from clcommons.execution.queue_state import own_queue
from clcommons.execution.wrappers import Context, chosen_context
from clcommons.memory.allocation import check_size, wait_for_released_memory
from clcommons.memory.array_base import ArrayBase
from clcommons.memory.layout import Layout, dense_layout
from clcommons.objects.handle import (
    lock_of,
    state_of,
)
from clcommons.objects.releasing import Hold
from clcommons.raw import lib
from clcommons.raw.calls import NULL, address_of, call, create

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

_SMALLEST = 1 << 16


class PinnedBlock(ContextResource):
    """A buffer in host memory that stays mapped, at `pointer`."""

    release_call = lib.clReleaseMemObject

    def __init__(self, context: ContextState, capacity: int) -> None:
        self._queue = own_queue(context, "pinning").handle
        handle = create(
            lib.clCreateBuffer, context.handle, lib.CL_MEM_ALLOC_HOST_PTR, capacity, NULL
        )
        super().__init__(handle, context)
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
        self.context.pinned_pool.put(self)

    def destroy(self) -> None:
        try:
            call(lib.clEnqueueUnmapMemObject, self._queue, self.handle, self.pointer, 0, NULL, NULL)
            call(lib.clFinish, self._queue)  # nothing else goes to this queue
        finally:
            super().destroy()


def pinned_block(context: ContextState, nbytes: int) -> PinnedBlock:
    """A block of at least `nbytes`, not yet held. Call it under the lock."""
    capacity = min(max(size_class(nbytes), _SMALLEST), context.max_allocation)
    block: PinnedBlock | None = context.pinned_pool.take(capacity, nbytes)
    if block is None:
        check_size(context, nbytes)
        block = context.with_room(lambda: PinnedBlock(context, capacity))
    return block


class PinnedBase(ArrayBase):
    def __init__(self, block: PinnedBlock) -> None:
        super().__init__(address_of(block.pointer), block.capacity, Hold(block))
        self.context = block.context


def is_pinned(array: Array, context: ContextState) -> bool:
    base: Any = getattr(array.base, "base", None)
    return type(base) is PinnedBase and base.context is context


def pinned_array(context: ContextState, layout: Layout) -> Array:
    return PinnedBase(pinned_block(context, layout.nbytes)).array(layout)


def pinned(
    shape: int | tuple[int, ...], dtype: "DTypeLike" = np.uint8, *, context: Context | None = None
) -> Array:
    """An uninitialised, page-locked ndarray. Its memory is freed with its last view.

    Args:
        shape: A length or a tuple of them.
        dtype: Any NumPy dtype without Python objects.
        context: The one whose transfers it speeds up. The default is the current one.

    Examples:
        >>> samples = cl.pinned(4, np.float32)
        >>> samples[:] = 1
        >>> with cl.wrap(samples) as buffer:
        ...     buffer.read(out=samples)
        array([1., 1., 1., 1.], dtype=float32)
    """
    layout, context = dense_layout(shape, dtype), chosen_context(context)
    wait_for_released_memory(state_of(context), layout.nbytes)
    with lock_of(context):
        return pinned_array(state_of(context), layout)
