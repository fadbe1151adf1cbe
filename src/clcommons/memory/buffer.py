"""Buffers: typed, shaped, linear memory."""

from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from clcommons.checks import to_sizes
from clcommons.conversion import Array, DType, is_native, item_bytes, leaves
from clcommons.display import html_table
from clcommons.enums import CommandType, MemFlags, MemObjectType, Named
from clcommons.execution.context_state import ContextState
from clcommons.execution.modes import IN_PLACE, PLAIN
from clcommons.execution.submit import submit
from clcommons.execution.wrappers import Context, chosen_context
from clcommons.memory.allocation import wait_for_released_memory
from clcommons.memory.array import DeviceArray
from clcommons.memory.array_base import ArrayBase
from clcommons.memory.base import layout_of, view_of
from clcommons.memory.flags import CHOOSABLE, READ_WRITE, flag_bits
from clcommons.memory.layout import Layout, dense_layout, derived
from clcommons.memory.sharing import shared_storage
from clcommons.memory.steps import is_pattern
from clcommons.memory.storage import Storage
from clcommons.objects.handle import state_of
from clcommons.objects.query import HANDLE, SIZE
from clcommons.raw import core, ffi, lib
from clcommons.raw.calls import CData

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

_SHORT_FILL = 1 << 16  # the host does such a fill in less time than it takes to enqueue one
_FILL, _COPY = CommandType.FILL_BUFFER, CommandType.COPY_BUFFER


def type_name(dtype: DType) -> str:
    """A dtype in a message: by its OpenCL name if it is a vector or a struct."""
    return str(dtype.metadata.get("opencl_name", dtype) if dtype.metadata else dtype)


class Buffer(DeviceArray):
    """An array in a device's memory. Like `np.empty`, it starts with whatever was there.

    Args:
        shape: A length or a tuple of them.
        dtype: Any NumPy dtype without Python objects. Without one the buffer is plain bytes, which
            read as `uint8` and pass for any type.
        flags: What kernels may do: `"read_write"`, `"read_only"` or `"write_only"`.
        context: The default is the current one.

    Raises:
        OutOfMemoryError: The device has no room, even after the pool has been emptied.

    Examples:
        >>> with cl.Buffer((2, 3), np.int32) as grid:
        ...     grid.fill(0)
        ...     grid[:, 1:].write([[1, 2], [3, 4]])
        ...     grid.read()
        array([[0, 1, 2],
               [0, 3, 4]], dtype=int32)
    """

    __slots__ = ()
    _wraps: ClassVar[tuple[object, ...]] = (MemObjectType.BUFFER,)

    def __init__(
        self,
        shape: int | tuple[int, ...],
        dtype: "DTypeLike | None" = None,
        flags: Named[MemFlags] = "read_write",
        *,
        context: Context | None = None,
    ) -> None:
        self._begin()
        layout, bits = dense_layout(shape, dtype), flag_bits(flags)
        context = chosen_context(context)
        self._allocate(context, state_of(context), layout, bits)

    @classmethod
    def _from_host(
        cls, array: Array, layout: Layout, flags: int, copy: bool, context: Context
    ) -> Self:
        buffer, state = cls._blank(), state_of(context)
        if copy:
            return buffer._allocate(context, state, layout, flags, quiet=True)._upload(array)
        wait_for_released_memory(state, layout.nbytes)
        with state.lock:
            return buffer._own(shared_storage(state_of(context), array, layout, flags))

    @classmethod
    def _foreign_storage(
        cls, handle: CData, context: ContextState, kind: MemObjectType, flags: int
    ) -> Storage:
        nbytes = SIZE.ask(cls._getter, handle, lib.CL_MEM_SIZE)
        storage = Storage(handle, context, dense_layout(nbytes, None), flags)
        if whole := HANDLE.ask(cls._getter, handle, lib.CL_MEM_ASSOCIATED_MEMOBJECT):
            storage.root = (
                ffi.cast("cl_mem", whole),
                SIZE.ask(cls._getter, handle, lib.CL_MEM_OFFSET),
            )
        return storage

    @property
    def contiguous(self) -> bool:
        """Whether the elements lie side by side, as a kernel needs them."""
        return self._layout.contiguous

    @property
    def span(self) -> tuple[int, int, int]:
        """A number for its block of memory, and the range of bytes that it lies in there."""
        return id(self._live()), self._layout.offset, self._layout.stop

    def shares_memory(self, other: "Buffer") -> bool:
        """Whether any byte is in both buffers, as `np.shares_memory` tells of arrays.

        Args:
            other: A buffer, or a view of one.
        """
        if self._live() is not state_of(other) or not self._layout.overlaps(layout_of(other)):
            return False
        # These arrays are only measured, and never read.
        a, b = (
            ArrayBase(1 + x.offset, x.stop - x.offset, None).array(x)
            for x in (self._layout, layout_of(other))
        )
        return np.shares_memory(a, b)

    def mimic(
        self,
        shape: int | tuple[int, ...] | None = None,
        dtype: "DTypeLike | None" = None,
        flags: Named[MemFlags] | None = None,
    ) -> Self:
        """New memory in the same context, alike but for what is given. Nothing is copied.

        Args:
            shape: As for the constructor.
            dtype: As for the constructor.
            flags: As for the constructor.
        """
        layout = self._layout
        if shape is not None or dtype is not None:
            if dtype is None and not layout.is_untyped:
                dtype = layout.dtype
            layout = dense_layout(layout.shape if shape is None else shape, dtype)
        bits = self._resource.flags & CHOOSABLE if flags is None else flag_bits(flags)
        return self._blank()._allocate(self, self._live().context, layout.dense(), bits)

    def view(self, dtype: "DTypeLike | None" = None) -> Self:
        """The same memory. The view lasts until this buffer's release.

        Args:
            dtype: What to read its bytes as. As in NumPy, the last axis changes its length.

        Raises:
            ValueError: The last axis is not a whole number of such items.
        """
        if dtype is None:
            return view_of(self, self._layout)
        item = dense_layout((), dtype)
        if not is_native(np.dtype(dtype).base):
            raise ValueError("a view must be in the machine's byte order, as kernels read it")
        return view_of(self, derived(Layout.reinterpreted, self._layout, item))

    def reshape(self, *shape: int | tuple[int, ...]) -> Self:
        """A view with another shape.

        Args:
            shape: The lengths, or a tuple of them. One may be -1.

        Raises:
            ValueError: The size differs, or this buffer is not contiguous.
        """
        lengths = to_sizes(shape[0] if len(shape) == 1 else shape, "shape", -1)
        return view_of(self, derived(Layout.reshaped, self._layout, lengths))

    def extract(self) -> CData:
        """The CFFI handle, borrowed. A slice gives a sub-buffer. The pool never reuses it."""
        self._live().hazards.announce_write()
        with self._resource.lock:
            storage = self._live()
            handle = storage.sub_buffer(self._layout, "a Buffer with a handle")[0]
            storage.export()
            return handle

    def _item(self, value: object) -> bytes:
        dtype = self._layout.dtype
        if dtype.names is not None and isinstance(value, (int, float, np.number)):
            value = [value for _ in leaves(dtype)]
        return item_bytes(value, dtype, "value")

    def _fill(self, item: bytes, queue: Any, wait_for: Any, mode: int) -> Any:
        if is_pattern(self._layout, item):
            storage, is_short = self._resource, self._layout.nbytes <= _SHORT_FILL
            # A block's first write is left to the driver, which may only then find it has no room.
            if mode == PLAIN and is_short and storage.is_coherent and storage.hazards.writes:
                mode |= IN_PLACE
            return submit(_FILL, item, (self,), (), queue, wait_for, mode)
        return super()._fill(item, queue, wait_for, mode)

    def _copy(self, source: DeviceArray, queue: Any, wait_for: Any, mode: int) -> Any:
        layout = self._layout
        if type(source) is Buffer and layout.contiguous and layout.nbytes:
            origin, here, there = source._layout, self._resource, source._resource
            if origin is not layout or there.context is not here.context:
                self._check_source(source)
            if origin.contiguous and there.root[0] != here.root[0]:
                return submit(_COPY, True, (self,), (source,), queue, wait_for, mode)
        return super()._copy(source, queue, wait_for, mode)

    def _repr_html_(self) -> str | None:
        """No contents, since showing an object must not wait for the device."""
        if self.released:
            return None
        rows: dict[str, object] = {
            "shape": self.shape,
            "dtype": type_name(self.dtype),
            "bytes": f"{self.nbytes:,}",
            "flags": self.flags.name,
            "devices": ", ".join(device.name for device in self._resource.context.devices.values()),
        }
        return html_table(type(self).__name__, rows)

    def _describe(self) -> str:
        kind = "" if self._owner is None else " view"
        return f"{self.shape} {type_name(self.dtype)}{kind}"


core.register(Buffer=Buffer)


def allocate(
    context: ContextState, shape: int | tuple[int, ...], dtype: DType | None = None
) -> Buffer:
    """A new buffer for the library's own use. The caller must be keeping `context` alive."""
    buffer = object.__new__(Buffer)
    return buffer._allocate(context.lender, context, dense_layout(shape, dtype), READ_WRITE)
