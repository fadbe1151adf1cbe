"""Shared virtual memory: buffers whose addresses mean the same to the host and the device."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np

from clcommons.conversion import Array
from clcommons.enums import MemFlags, Named, SVMCapabilities
from clcommons.errors import Error, OutOfMemoryError, UnsupportedError
from clcommons.execution.context_state import ContextState
from clcommons.execution.wrappers import Context, chosen_context
from clcommons.memory.allocation import check_size, wait_for_released_memory
from clcommons.memory.array_base import ArrayBase
from clcommons.memory.buffer import Buffer
from clcommons.memory.flags import ACCESS, flag_bits
from clcommons.memory.layout import Layout, dense_layout
from clcommons.memory.storage import Loan, Storage
from clcommons.objects.handle import (
    Handle,
    state_of,
)
from clcommons.objects.query import version_of
from clcommons.objects.releasing import Hold
from clcommons.objects.resource import KNOWN
from clcommons.raw import ffi, lib
from clcommons.raw.calls import CData, address_of, create

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

_FINE_GRAIN, _ATOMICS = int(MemFlags.SVM_FINE_GRAIN_BUFFER), int(MemFlags.SVM_ATOMICS)
_NEEDS = {
    0: SVMCapabilities.COARSE_GRAIN_BUFFER,
    _FINE_GRAIN: SVMCapabilities.FINE_GRAIN_BUFFER,
    _FINE_GRAIN | _ATOMICS: SVMCapabilities.ATOMICS,
}


class SVMStorage(Storage):
    """An SVM block, and a buffer over it through which every verb but the launch goes."""

    def __init__(self, context: ContextState, layout: Layout, flags: int) -> None:
        grain, nbytes = flags & (_FINE_GRAIN | _ATOMICS), layout.nbytes or 1
        self.pointer = lib.clSVMAlloc(context.handle, flags & ACCESS | grain, nbytes, 0)
        if not self.pointer:
            raise OutOfMemoryError(f"no room for {nbytes:,} bytes of SVM", None, "clSVMAlloc")
        try:
            passed = flags & ACCESS | lib.CL_MEM_USE_HOST_PTR
            handle = create(lib.clCreateBuffer, context.handle, passed, nbytes, self.pointer)
        except Error:
            context.give_back(lib.clSVMFree, context.handle, self.pointer)
            raise
        super().__init__(handle, context, layout, flags)
        self.block_address = address_of(self.pointer)
        # clSVMFree does not wait, and any kernel may have reached the block through a pointer.
        self.must_outlast_work = True
        if grain or not context.quirks.has_own_memory:
            self.host_address = self.block_address
            self.is_coherent = not context.quirks.may_cache_host_memory
            self.host = np.asarray(ArrayBase(self.host_address, nbytes, None))

    def lend(self) -> Loan:
        return Loan(Hold(self))

    def export(self) -> None:
        super().export()
        KNOWN[self.pointer] = self

    def forget(self) -> None:
        super().forget()
        KNOWN.pop(self.pointer, None)

    def destroy(self) -> None:
        try:
            super().destroy()
        finally:
            self.give_back(lib.clSVMFree, self.context.handle, self.pointer)


def _new_block(context: ContextState, layout: Layout, flags: int) -> SVMStorage:
    context.require((2, 0), "shared virtual memory")
    needed = _NEEDS[flags & (_FINE_GRAIN | _ATOMICS)]
    for device in context.devices.values():
        if version_of(device) < (2, 0) or needed not in device.svm_capabilities:
            raise UnsupportedError(f"{device.name} lacks the SVM capability {needed.name}")
    check_size(context, layout.nbytes)
    return context.with_room(lambda: SVMStorage(context, layout, flags))


class SVM(Buffer):
    """Shared virtual memory, with all the verbs of a `Buffer`.

    A slice of it may start anywhere and still be a kernel's argument. For a kernel that follows
    pointers into other blocks, see `Kernel.use_svm`.

    Args:
        fine_grain: Let the host use `array` without mapping.
        atomics: Fine-grain, and atomic operations are seen across the host and the devices.

    Raises:
        UnsupportedError: The device has no such memory.
    """

    __slots__ = ()
    _wraps = (SVMStorage,)
    _resource: SVMStorage

    def __init__(
        self,
        shape: int | tuple[int, ...],
        dtype: "DTypeLike | None" = None,
        flags: Named[MemFlags] = "read_write",
        *,
        fine_grain: bool = False,
        atomics: bool = False,
        context: Context | None = None,
    ) -> None:
        self._begin()
        layout, bits = dense_layout(shape, dtype), flag_bits(flags)
        context = chosen_context(context)
        bits |= _FINE_GRAIN | _ATOMICS if atomics else _FINE_GRAIN if fine_grain else 0
        self._allocate(context, state_of(context), layout, bits)

    def _allocate(
        self,
        parent: Handle[Any],
        context: ContextState,
        layout: Layout,
        flags: int,
        quiet: bool = False,
    ) -> Self:
        if isinstance(parent, SVM):
            flags |= state_of(parent).flags & (_FINE_GRAIN | _ATOMICS)
        wait_for_released_memory(context, layout.nbytes)
        with context.lock:
            state_of(parent)
            return self._own(_new_block(context, layout, flags))

    @property
    def address(self) -> int:
        """Where the first element is, to store as a pointer."""
        self._live()
        return self._resource.block_address + self._layout.offset

    @property
    def array(self) -> Array:
        """Fine-grain memory as an ndarray, which keeps it alive. Wait for kernels before use."""
        layout = self._layout
        with self._resource.lock:
            storage = self._live()
            if not storage.flags & _FINE_GRAIN:
                raise UnsupportedError("only fine_grain=True gives an array without mmap()")
            return ArrayBase(self.address, layout.stop - layout.offset, storage.lend()).array(
                layout
            )

    def extract(self) -> CData:
        """The SVM pointer, borrowed."""
        with self._resource.lock:
            self._live().export()
            return ffi.cast("void *", self.address)

    @classmethod
    def from_int_ptr(cls, int_ptr: int) -> Self:
        """Another owner of a block of SVM.

        Args:
            int_ptr: The address of the block's first byte.

        Raises:
            ValueError: No live block of clcommons starts there. Other SVM has no reference count.
        """
        if not isinstance(KNOWN.get(ffi.cast("void *", int_ptr)), SVMStorage):
            raise ValueError("int_ptr is not the start of a live SVM block of clcommons")
        return super().from_int_ptr(int_ptr)
