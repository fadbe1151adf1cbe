"""The standard's creation functions. Each takes `dtype=` and `device=` as it describes."""

import math
from typing import Any

import numpy as np

from clcommons.array.array_object import (
    Array,
    device_of,
    new_array,
    new_stored,
    node_of,
    record,
)
from clcommons.array.device import ArrayDevice, chosen_device
from clcommons.array.elementwise import floor, where
from clcommons.array.promotion import constant
from clcommons.array.shapes import Shape, to_shape
from clcommons.codegen.expression import INT64, Node, in_buffer, index, stored, typed
from clcommons.codegen.operations import COPY
from clcommons.conversion import DType, as_array
from clcommons.memory.allocation import check_size
from clcommons.memory.buffer import Buffer
from clcommons.objects.handle import state_of
from clcommons.objects.releasing import Hold
from clcommons.wrapping import shared_memory, wrap

_PYTHON_DATA = (bool, int, float, complex, list, tuple, range)


def _from_nothing(device: ArrayDevice, source: Node, dtype: DType, shape: Shape) -> Array:
    """An expression without memory, which must keep its context by other means."""
    array, context = (
        record(device, typed(COPY, dtype, dtype), (source,), shape),
        device.evaluator.context,
    )
    with context.lock:
        node_of(array).value = Hold(context)
    return array


def positions(device: ArrayDevice, shape: Shape, strides: Shape | None = None) -> Array:
    """The sum of each coordinate times its stride: by default, the flat index."""
    return _from_nothing(device, index(shape, strides), INT64, shape)


def cast(x: Array, dtype: DType) -> Array:
    if x.dtype.kind == "c" and dtype.kind not in "bc":
        raise TypeError(f"cannot convert {x.dtype} to {dtype}; take its real part first")
    return record(x.device, typed(COPY, dtype, dtype), (node_of(x),))


def _over(buffer: Buffer) -> Array:
    """An array on the memory of a buffer that is its own."""
    device, node = ArrayDevice.of(state_of(buffer).context), in_buffer(buffer)
    device.checked(buffer.dtype)
    if node is None:
        raise ValueError(f"{buffer!r} does not start at a multiple of its item size; copy it")
    node.buffer = node.buffer.retain()
    return new_array(device, node, False)


def _from_host(obj: Any, dtype: Any, device: ArrayDevice, copy: bool | None) -> Array:
    is_python = isinstance(obj, _PYTHON_DATA) and not isinstance(obj, np.generic)
    if copy is False and is_python:
        raise ValueError(f"copy=False needs an array to share, not a {type(obj).__name__}")
    host = (
        as_array(obj, "obj")
        if dtype is None or not is_python
        else np.asarray(obj, device.checked(dtype))
    )
    if dtype is None:
        dtype = device.narrowed(host.dtype) if is_python else host.dtype
    dtype = device.checked(dtype)
    if copy is False:
        if host.dtype != dtype:
            raise ValueError(f"copy=False cannot convert {host.dtype} to {dtype}")
        flags = "read_write" if host.flags.writeable else "read_only"
        with wrap(host, copy=False, flags=flags, context=device.context) as shared:
            return _over(shared)
    # One number needs no memory, but a NaN would lose its bits on the way through Python.
    if host.size == 1 and host.dtype == dtype and host.flat[0] == host.flat[0]:
        return full(host.shape, host.item(), dtype=dtype, device=device)
    buffer = wrap(np.asarray(host, dtype), context=device.context)
    return new_array(device, stored(buffer, dtype, host.shape))


def asarray(
    obj: Any, /, *, dtype: Any = None, device: Any = None, copy: bool | None = None
) -> Array:
    """An array of `obj`.

    Args:
        obj: An array, a `Buffer` or PyOpenCL's array, whose memory is shared; or host data.
        dtype: Convert to this, as `astype` does.
        device: An array's `device`, a `Context` or a `Device`. The default is where `obj` is, or
            else the current context, or else a new default for the process.
        copy: `True` always copies. `False` never does, and shares even a NumPy array.

    Raises:
        UnsupportedError: The device lacks the dtype.
        ValueError: `copy=False` cannot be met.

    Examples:
        >>> import clcommons.array as xp
        >>> xp.asarray([1, 2], dtype=xp.int32)
        Array([1, 2], dtype=int32)
    """
    if type(obj) is not Array:
        if (buffer := shared_memory(obj)) is None:
            return _from_host(obj, dtype, chosen_device(device), copy)
        with buffer:
            obj = _over(buffer)
    here, own = obj.device, obj.dtype
    target = here if device is None else chosen_device(device)
    wanted = own if dtype is None or dtype is own else target.checked(dtype)
    if target is here and wanted == own and not copy:
        return obj  # type: ignore[no-any-return]
    if copy is False:
        raise ValueError(f"copy=False cannot give {wanted} on {target} for {own} on {here}")
    return (
        cast(obj, wanted) if target is here else _from_host(np.asarray(obj), wanted, target, None)
    )


def asarrays(*objects: Any) -> list[Array]:
    """Arrays on one device. Host data goes to where the arrays among `objects` are."""
    device = device_of(*objects)
    return [x if type(x) is Array else asarray(x, device=device) for x in objects]


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Array:
    """An array of another library's, which goes through the host."""
    return asarray(
        x if type(x) is Array else np.from_dlpack(x, device="cpu"), device=device, copy=copy
    )


def empty(shape: int | Shape, *, dtype: Any = None, device: Any = None) -> Array:
    """An array that starts with whatever was in its memory."""
    device = chosen_device(device)
    return new_stored(device, to_shape(shape), device.checked(float if dtype is None else dtype))


def full(shape: int | Shape, fill_value: Any, *, dtype: Any = None, device: Any = None) -> Array:
    """An array of one value."""
    device, lengths = (
        device_of(fill_value) if device is None else chosen_device(device),
        to_shape(shape),
    )
    if type(fill_value) is Array or np.ndim(fill_value):
        filled = empty(
            lengths,
            dtype=(value := asarray(fill_value, dtype=dtype, device=device)).dtype,
            device=device,
        )
        filled[...] = value
        return filled
    dtype = device.checked(
        device.narrowed(np.asarray(fill_value).dtype) if dtype is None else dtype
    )
    check_size(device.evaluator.context, math.prod(lengths) * dtype.itemsize)
    return _from_nothing(device, constant(fill_value, dtype), dtype, lengths)


def zeros(shape: int | Shape, *, dtype: Any = None, device: Any = None) -> Array:
    """An array of zeros."""
    return full(shape, 0, dtype=float if dtype is None else dtype, device=device)


def ones(shape: int | Shape, *, dtype: Any = None, device: Any = None) -> Array:
    """An array of ones."""
    return full(shape, 1, dtype=float if dtype is None else dtype, device=device)


def _like(x: Any, dtype: Any, device: Any) -> dict[str, Any]:
    x = x if isinstance(x, np.ndarray) else asarray(x)  # its values need not go to the device
    return {
        "shape": x.shape,
        "dtype": x.dtype if dtype is None else dtype,
        "device": device_of(x) if device is None else device,
    }


def empty_like(x: Array, /, *, dtype: Any = None, device: Any = None) -> Array:
    """`empty`, with the shape of `x` and by default its dtype and device."""
    return empty(**_like(x, dtype, device))


def full_like(x: Array, /, fill_value: Any, *, dtype: Any = None, device: Any = None) -> Array:
    """`full`, with the shape of `x` and by default its dtype and device."""
    return full(fill_value=fill_value, **_like(x, dtype, device))


def zeros_like(x: Array, /, *, dtype: Any = None, device: Any = None) -> Array:
    """`zeros`, with the shape of `x` and by default its dtype and device."""
    return full_like(x, 0, dtype=dtype, device=device)


def ones_like(x: Array, /, *, dtype: Any = None, device: Any = None) -> Array:
    """`ones`, with the shape of `x` and by default its dtype and device."""
    return full_like(x, 1, dtype=dtype, device=device)


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: Any = None,
    device: Any = None,
) -> Array:
    """Numbers from `start` by `step`, up to but without `stop`."""
    device = chosen_device(device)
    first, last, step = (
        n.item() if hasattr(n, "item") else n
        for n in ((0, start, step) if stop is None else (start, stop, step))
    )
    is_integral = all(isinstance(number, int) for number in (first, last, step))
    dtype = device.checked((int if is_integral else float) if dtype is None else dtype)
    count: Any = max(
        -((first - last) // step) if is_integral else math.ceil((last - first) / step), 0
    )
    check_size(device.evaluator.context, count * dtype.itemsize)
    if count < 2:
        return full(count, first if count else 0, dtype=dtype, device=device)
    # As in NumPy, the step is the difference of the first two values in the result's dtype.
    pair = np.array([first, first + step], dtype)
    numbers = cast(positions(device, (count,)), dtype)
    return asarray(numbers * np.diff(pair)[0] + pair[0], dtype=dtype)


def linspace(
    start: complex,
    stop: complex,
    /,
    num: int,
    *,
    dtype: Any = None,
    device: Any = None,
    endpoint: bool = True,
) -> Array:
    """`num` evenly spaced numbers from `start` to `stop`."""
    device = chosen_device(device)
    (count,), (first, last) = to_shape(num), (np.asarray(end).item() for end in (start, stop))
    wide = device.checked(complex if isinstance(first + last, complex) else float)
    places, steps = positions(device, (count,)), max(count - bool(endpoint), 1)
    step = (last - first) / steps
    values = (
        cast(places, wide) * (step if np.isfinite(step) else last / steps - first / steps) + first
    )
    if endpoint and count > 1:
        values = where(places == count - 1, last, values)
    dtype = wide if dtype is None else device.checked(dtype)
    return asarray(floor(values) if dtype.kind in "iu" else values, dtype=dtype)


def _diagonals(device: ArrayDevice, rows: int, columns: int) -> Array:
    return positions(device, (rows, columns), (-1, 1))


def eye(
    n_rows: int, n_cols: int | None = None, /, *, k: int = 0, dtype: Any = None, device: Any = None
) -> Array:
    """A matrix with ones on diagonal `k`, and zeros elsewhere."""
    device = chosen_device(device)
    diagonals = _diagonals(device, *to_shape((n_rows, n_rows if n_cols is None else n_cols)))
    return cast(diagonals == k, device.checked(float if dtype is None else dtype))


def tril(x: Array, /, *, k: int = 0) -> Array:
    """The matrices of `x`, with zeros above diagonal `k`."""
    x = asarray(x)
    return where(_diagonals(x.device, *matrix_shape(x)) <= k, x, False)


def triu(x: Array, /, *, k: int = 0) -> Array:
    """The matrices of `x`, with zeros below diagonal `k`."""
    x = asarray(x)
    return where(_diagonals(x.device, *matrix_shape(x)) >= k, x, False)


def diag(x: Array, /, k: int = 0) -> Array:
    """NumPy's matrix with the vector `x` on diagonal `k`. `linalg.diagonal` is the reverse."""
    x = asarray(x)
    if x.ndim != 1:
        raise ValueError(
            f"diag takes a vector, not shape {x.shape}; linalg.diagonal takes a matrix"
        )
    side = x.size + abs(k)
    matrix = zeros(side * side, dtype=x.dtype, device=x.device)
    matrix[max(k, -k * side) :: side + 1][: x.size] = x
    return matrix.reshape(side, side)


def matrix_shape(x: Array) -> Shape:
    if x.ndim < 2:
        raise ValueError(f"x must have at least two axes, not shape {x.shape}")
    return x.shape[-2:]


def meshgrid(*arrays: Array, indexing: str = "xy") -> tuple[Array, ...]:
    """Coordinate arrays for a grid. With `"xy"` the first two axes are swapped."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f'indexing must be "xy" or "ij", not {indexing!r}')
    axes = list(range(len(arrays)))
    if indexing == "xy" and len(arrays) > 1:
        axes[:2] = 1, 0
    lines = [
        x.reshape(-1, *[1] * (len(arrays) - 1 - axis))
        for x, axis in zip(asarrays(*arrays), axes, strict=True)
    ]
    shape = tuple(lines[axis].size for axis in axes)
    return tuple(
        record(x.device, typed(COPY, x.dtype, x.dtype), (node_of(x),), shape) for x in lines
    )
