"""The standard's sorting functions. They are always stable, and NaNs count as greatest."""

import numpy as np

from clcommons import algorithms
from clcommons.array.array_object import Array
from clcommons.array.creation import positions
from clcommons.array.gathering import gather
from clcommons.array.indexing import gather_along
from clcommons.array.manipulation import flip, moveaxis
from clcommons.array.shapes import normalize_axis_index


def _as_keys(x: Array) -> Array:
    """A flat copy of `x`, in a dtype that the radix sort takes."""
    return x.astype(
        x.dtype if x.itemsize >= 4 else np.float32 if x.dtype.kind == "f" else np.int32
    ).ravel()


def _sort_by(keys: Array, order: Array) -> None:
    with keys.wrap() as key_buffer, order.wrap() as order_buffer:
        algorithms.sort(key_buffer, order_buffer)


def _order_of_rows(x: Array) -> Array:
    """The ascending order along the last axis, by stable sorts from the least important key."""
    length, order = x.shape[-1], positions(x.device, (x.size,))
    if x.dtype.kind == "c":
        _sort_by(_as_keys(x.imag), order)
        _sort_by(gather(_as_keys(x.real), order), order)
    else:
        _sort_by(_as_keys(x), order)
    if x.size > length:
        _sort_by((order // length).astype(np.uint32 if x.size < 2**32 else np.uint64), order)
        order = order % length
    return order.reshape(x.shape)


def argsort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    """The indices that sort `x` along an axis."""
    rows = moveaxis(x, axis, -1)
    if not descending:
        return moveaxis(_order_of_rows(rows), -1, axis).copy()
    # Sorting the reversed rows keeps equal elements in their order, once the result is reversed.
    return (
        rows.shape[-1] - 1 - moveaxis(flip(_order_of_rows(flip(rows, axis=-1)), axis=-1), -1, axis)
    )


def sort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    """A copy of `x` that is sorted along an axis."""
    axis = normalize_axis_index(axis, x.ndim)
    if x.ndim > 1 or descending or x.dtype.kind == "c":
        return gather_along(x, argsort(x, axis=axis, descending=descending), axis)
    keys = _as_keys(x)
    with keys.wrap() as buffer:
        algorithms.sort(buffer)
    return keys.astype(x.dtype, copy=False)
