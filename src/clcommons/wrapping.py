"""`wrap`: from host data, or from another library's handle, to a clcommons object."""

import mmap
import sys
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from clcommons.conversion import as_array, convert
from clcommons.enums import MemFlags, Named
from clcommons.execution.wrappers import Context, chosen_context
from clcommons.interop import KINDS, from_pyopencl
from clcommons.lifetime import release
from clcommons.memory.array import check_shape
from clcommons.memory.buffer import Buffer
from clcommons.memory.flags import flag_bits
from clcommons.memory.layout import dense_layout
from clcommons.protocols import Wrappable
from clcommons.raw import ffi
from clcommons.raw.calls import address_of

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike


def _from_handle(handle: Any) -> Any:
    for c_type, wrapper in KINDS.items():
        if ffi.typeof(handle) is ffi.typeof(c_type):
            return wrapper.from_int_ptr(address_of(handle))
    raise TypeError(
        f"wrap takes a handle of one of {', '.join(KINDS)}; not {ffi.typeof(handle).cname}"
    )


def _from_object(thing: Any) -> Any:
    """The wrapper for what is more than host data, or else `None`."""
    if callable(getattr(thing, "wrap", None)):
        return thing.wrap()
    if isinstance(thing, ffi.CData):
        return _from_handle(thing)
    if "pyopencl" in sys.modules and not isinstance(thing, (list, tuple, bytes)):
        return from_pyopencl(thing)
    return None


def shared_memory(thing: Any) -> Buffer | None:
    """A new owner of the memory of a buffer or of PyOpenCL's array, or `None` for host data."""
    if isinstance(thing, (np.ndarray, np.generic)) or (wrapper := _from_object(thing)) is None:
        return None
    if not isinstance(wrapper, Buffer):
        release(wrapper)
        raise TypeError(f"only a Buffer's memory can be shared, not that of {wrapper!r}")
    return wrapper


@overload
def wrap[T](data: Wrappable[T]) -> T: ...
@overload
def wrap(
    data: "ArrayLike",
    dtype: "DTypeLike | None" = None,
    *,
    flags: Named[MemFlags] = ...,
    copy: bool | None = ...,
    context: Context | None = ...,
) -> Buffer: ...
@overload
def wrap(data: object) -> Any: ...
def wrap(
    data: Any,
    dtype: "DTypeLike | None" = None,
    *,
    flags: Named[MemFlags] = "read_write",
    copy: bool | None = None,
    context: Context | None = None,
) -> Any:
    """A clcommons object for `data`, which the caller owns.

    Host data (an array, a list, bytes, or anything with the buffer protocol, `__array__` or
    DLPack) becomes a `Buffer` of its shape. A typed CFFI handle or a PyOpenCL object becomes its
    wrapper, without a copy. A `Wrappable` decides for itself.

    Args:
        data: What to wrap.
        dtype: Convert to this, if that keeps the values' meaning. Flat numbers fill records.
        flags: What kernels may do with the buffer.
        copy: Host data is copied unless this is `False`. Then the buffer and the array are the same
            memory: the array shows a command's writes when it has completed, and a command sees
            the array as it then is.
        context: The default is the current one.

    Raises:
        TypeError: The values do not convert to `dtype`, or are Python objects.
        ValueError: With `copy=False`, the array cannot be shared as it is.

    Examples:
        >>> with cl.wrap([1, 2, 3], np.float32) as buffer:
        ...     buffer
        <Buffer (3,) float32>
    """
    if type(data) is not np.ndarray and (wrapper := _from_object(data)) is not None:
        if dtype is not None or flags != "read_write" or copy or context is not None:
            release(wrapper)
            raise TypeError(
                "dtype, flags, copy=True and context are for host data; this "
                f"{type(data).__name__} would be shared as it is"
            )
        return wrapper
    copy = copy is None or copy
    if not copy and isinstance(data, (list, tuple, range, int, float)):
        raise ValueError(f"copy=False needs an array to share, not a {type(data).__name__}")
    if isinstance(data, (bytes, bytearray)) and dtype is not None:
        data = convert(data, np.dtype(dtype), "data")  # in the byte order that was named
    holder = data.obj if isinstance(data, memoryview) and data.format == "B" else data
    is_untyped = dtype is None and isinstance(holder, (bytes, bytearray, mmap.mmap))
    if dtype is None:
        data = as_array(data, "data")
    item = dense_layout((), data.dtype if dtype is None else dtype)
    array = convert(data, item.dtype, "data")
    if item.shape:
        check_shape(array.shape[-len(item.shape) :], item.shape, "each item of data")
    if not copy and array.size and not np.may_share_memory(array, as_array(data, "data")):
        raise ValueError(
            "copy=False needs a C-contiguous array of the right dtype, in the machine's byte order"
        )
    layout = dense_layout(array.shape, None if is_untyped else array.dtype)
    return Buffer._from_host(array, layout, flag_bits(flags), copy, chosen_context(context))
