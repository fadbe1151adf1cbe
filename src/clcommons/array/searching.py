"""The standard's searching functions that are neither reductions nor elementwise."""

from collections.abc import Callable
from typing import Any

from clcommons.algorithms.scans import compress, nonzero_indices
from clcommons.array.array_object import (
    Array,
    as_operand,
    device_of,
    is_contiguous,
    new_array,
    stored_node,
)
from clcommons.array.creation import asarray
from clcommons.array.data_types import result_type
from clcommons.array.gathering import search_sorted
from clcommons.codegen.expression import dense_strides, stored
from clcommons.codegen.numbers import check_numeric
from clcommons.lifetime import with_release
from clcommons.memory.buffer import Buffer


def _selection(algorithm: Callable[..., Buffer], *arrays: Array) -> Array:
    """What an algorithm selects from the buffers of some arrays. This waits for the count."""
    device = device_of(*arrays)
    with with_release() as own:
        dense = (x if is_contiguous(stored_node(x)) else x.copy() for x in arrays)
        chosen = algorithm(*[own(x.wrap()) for x in dense])
    device.evaluator.wait_for_host_memory(map(stored_node, arrays))
    return new_array(device, stored(chosen, chosen.dtype, chosen.shape))


def masked(x: Array, mask: Array) -> Array:
    """`x[mask]` for a mask of the same shape."""
    return _selection(compress, mask, x)


def flat_nonzero(x: Array) -> Array:
    """The flat indices of the elements that are not zero."""
    return _selection(nonzero_indices, asarray(x, dtype=bool))


def nonzero(x: Array, /) -> tuple[Array, ...]:
    """For each axis, the indices of the elements that are not zero."""
    x = asarray(x)
    if not x.ndim:
        raise ValueError("nonzero needs an array with at least one axis")
    flat = flat_nonzero(x)
    if x.ndim == 1:
        return (flat,)
    return tuple(
        flat // stride % (length or 1)
        for length, stride in zip(x.shape, dense_strides(x.shape), strict=True)
    )


def searchsorted(
    x1: Array, x2: Any, /, *, side: str = "left", sorter: Array | None = None
) -> Array:
    """Where each of `x2` would go in `x1`, which is sorted, or becomes so by `sorter`."""
    x1 = asarray(x1, device=device_of(x1, x2, sorter))
    if side not in ("left", "right"):
        raise ValueError(f'side must be "left" or "right", not {side!r}')
    if x1.ndim != 1:
        raise ValueError(f"x1 must have one axis, not shape {x1.shape}")
    values = as_operand(x2, x1.device)
    dtype = check_numeric(result_type(x1, values), "the arrays for searchsorted", "biuf")
    values = asarray(values, dtype=dtype, device=x1.device)
    return search_sorted(x1 if sorter is None else x1[sorter], values, side == "right")
