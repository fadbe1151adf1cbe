"""Buffers: typed, shaped, linear memory."""

from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from clcommons.checks import to_sizes
from clcommons.conversion import Array, DType, item_bytes, leaves
from clcommons.display import html_table
from clcommons.enums import MemFlags, MemObjectType, Named
from clcommons.memory.allocation import obtain
from clcommons.memory.anchor import Anchor
from clcommons.memory.array import DeviceArray
from clcommons.memory.flags import CHOOSABLE, flag_bits
from clcommons.memory.layout import Layout, dense_layout
from clcommons.memory.mirror import shared_storage
from clcommons.memory.storage import Storage
from clcommons.raw import ffi, lib
from clcommons.raw.calls import CData
from clcommons.runtime.context import Context, chosen_context
from clcommons.runtime.query import HANDLE, SIZE
from clcommons.runtime.site import Site

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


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
        with context._resource.lock:
            self._own(obtain(context._live(), layout, bits))

    @classmethod
    def _from_host(
        cls,
        array: Array,
        is_untyped: bool,
        flags: Named[MemFlags],
        copy: bool,
        context: Context | None,
    ) -> Self:
        layout, bits = (
            dense_layout(array.shape, None if is_untyped else array.dtype),
            flag_bits(flags),
        )
        context = chosen_context(context)
        with context._resource.lock:
            if not copy:
                return cls._blank()._own(shared_storage(context._live(), array, layout, bits))
            buffer = cls._blank()._own(obtain(context._live(), layout, bits, quiet=True))
        return buffer._upload(array)

    @classmethod
    def _foreign_storage(
        cls, handle: CData, site: Site, kind: MemObjectType, flags: int
    ) -> Storage:
        nbytes = SIZE.ask(cls._getter, handle, lib.CL_MEM_SIZE)
        storage = Storage(handle, site, dense_layout(nbytes, None), flags)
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
        """Whether any byte is in both buffers, as `np.shares_memory` tells of arrays."""
        if self._live() is not other._live() or not self._layout.overlaps(other._layout):
            return False
        # These arrays are only measured, and never read.
        a, b = (
            Anchor(1 + x.offset, x.stop - x.offset, None).array(x)
            for x in (self._layout, other._layout)
        )
        return np.shares_memory(a, b)

    def mimic(
        self,
        shape: int | tuple[int, ...] | None = None,
        dtype: "DTypeLike | None" = None,
        flags: Named[MemFlags] | None = None,
    ) -> Self:
        """New memory in the same context, alike but for what is given. Nothing is copied."""
        layout = self._layout
        if shape is not None or dtype is not None:
            if dtype is None and not layout.is_untyped:
                dtype = layout.dtype
            layout = dense_layout(layout.shape if shape is None else shape, dtype)
        bits = self._resource.flags & CHOOSABLE if flags is None else flag_bits(flags)
        with self._resource.lock:
            return self._blank()._own(self._obtain_alike(self._live().site, layout.dense(), bits))

    def _obtain_alike(self, site: Site, layout: Layout, flags: int) -> Storage:
        return obtain(site, layout, flags)

    def view(self, dtype: "DTypeLike | None" = None) -> Self:
        """The same memory, as another dtype if one is given. It lasts until this one's release."""
        if dtype is None:
            return self._view(None, lambda layout: layout)
        return self._view(dense_layout((), dtype), lambda layout: layout.reinterpreted(dtype))

    def reshape(self, *shape: int | tuple[int, ...]) -> Self:
        """A view with another shape. One length may be -1."""
        lengths = to_sizes(shape[0] if len(shape) == 1 else shape, "shape", -1)
        return self._view(("shape", lengths), lambda layout: layout.reshaped(lengths))

    def extract(self) -> CData:
        """The CFFI handle, borrowed. A slice gives a sub-buffer. The pool never reuses it."""
        with self._resource.lock:
            storage = self._live()
            handle = storage.window(self._layout, "a Buffer with a handle")[0]
            storage.export()
            return handle

    def _item(self, value: object) -> bytes:
        dtype = self._layout.dtype
        if dtype.names is not None and isinstance(value, int | float | np.number):
            value = [value for _ in leaves(dtype)]
        return item_bytes(value, dtype, "value")

    def _repr_html_(self) -> str | None:
        """No contents, since showing an object must not wait for the device."""
        if self.released:
            return None
        rows: dict[str, object] = {
            "shape": self.shape,
            "dtype": type_name(self.dtype),
            "bytes": f"{self.nbytes:,}",
            "flags": self.flags.name,
            "devices": ", ".join(device.name for device in self._resource.site.devices.values()),
        }
        return html_table(type(self).__name__, rows)

    def _describe(self) -> str:
        kind = "" if self._owner is None else " view"
        return f"{self.shape} {type_name(self.dtype)}{kind}"
