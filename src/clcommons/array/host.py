"""Calling NumPy on arrays, for the functions that docs/arrays.md lists as running on the host."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from clcommons.array.array_object import Array, device_of, is_contiguous, stored_node
from clcommons.array.creation import asarray
from clcommons.array.device import ArrayDevice
from clcommons.memory.array_base import ArrayBase
from clcommons.memory.layout import dense_layout

_MAPPED_FROM = 1 << 16  # bytes, below which a copy is quicker than a mapping


def is_host(device: ArrayDevice) -> bool:
    """Whether the device is a CPU that works in the same memory as NumPy."""
    return not device.evaluator.context.quirks.may_cache_host_memory


def is_quicker(x: Array) -> bool:
    """Whether NumPy can work on `x` where it lies, and it is large enough to repay the mapping."""
    return x.nbytes >= _MAPPED_FROM and is_host(x.device)


def _values(x: Array, mappings: contextlib.ExitStack) -> Any:
    if is_quicker(x):
        if is_contiguous(stored_node(x)):
            # `np.argmax` copies a read-only array, though it writes nothing.
            mapped = mappings.enter_context(x.mmap("r"))
            return ArrayBase(mapped.ctypes.data, x.nbytes, mapped).array(
                dense_layout(x.shape, x.dtype)
            )
        if x.ndim > 1 and is_contiguous(stored_node(x.mT)):
            return _values(x.mT, mappings).mT
    return np.asarray(x)


def call(function: Callable[..., Any], *arrays: Array) -> Any:
    """The array that `function` gives, or its tuple of them, on the device of `arrays`."""
    device = device_of(*arrays)

    def on_device(result: Any) -> Array:
        return asarray(result, dtype=device.narrowed(result.dtype), device=device)

    with contextlib.ExitStack() as mappings:
        results = function(*[_values(x, mappings) for x in arrays])
        if isinstance(results, tuple):
            return getattr(results, "_make", tuple)(map(on_device, results))
        return on_device(results)


def call_into(out: Array, function: Callable[..., Any], *arrays: Array) -> Array:
    """Fill a new array by a function that takes `out=`, which on a CPU saves a copy."""
    with contextlib.ExitStack() as mappings, np.errstate(all="ignore"):
        operands = [_values(x, mappings) for x in arrays]
        if is_quicker(out):
            function(*operands, out=mappings.enter_context(out.mmap("w")))
        else:
            function(*operands, out=(result := np.empty(out.shape, out.dtype)))
            with out.wrap() as buffer:
                buffer.write(result)
    return out
