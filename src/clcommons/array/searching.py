"""The standard's searching functions that are neither reductions nor elementwise."""

from typing import Any

import numpy as np

from clcommons.array.array_object import Array, as_operand, device_of, new_stored
from clcommons.array.creation import asarray, positions
from clcommons.array.data_types import result_type
from clcommons.array.gathering import scatter, search_sorted
from clcommons.array.statistical import cumulative_sum
from clcommons.codegen.expression import INT64, dense_strides
from clcommons.codegen.numbers import check_numeric


def flat_nonzero(x: Array) -> Array:
    """The flat indices of the elements that are not zero. This waits for their count."""
    mask = asarray(x, dtype=bool)
    mask = mask if mask.ndim == 1 else mask.ravel()
    counts = cumulative_sum(mask, dtype=np.int32 if mask.size < 2**31 else INT64)
    found = new_stored(x.device, (int(counts[-1]) if mask.size else 0,), INT64)
    scatter(found, counts - 1, positions(x.device, mask.shape), mask)
    return found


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
