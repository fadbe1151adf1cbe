"""The standard's sorting functions. They are always stable, and NaNs count as greatest."""

from typing import Any

import numpy as np

from clcommons import algorithms
from clcommons.array import host, statistical
from clcommons.array.array_object import Array, new_stored, node_of, record, stored_node, view
from clcommons.array.creation import asarray, positions
from clcommons.array.elementwise import isnan, signbit, where
from clcommons.array.gathering import gather, scatter
from clcommons.array.indexing import gather_along
from clcommons.array.manipulation import flip, moveaxis
from clcommons.array.promotion import BOOL
from clcommons.array.shapes import normalize_axis_index
from clcommons.codegen.expression import INT64, index, typed
from clcommons.codegen.operations import PRECEDES

# Comparing every pair in a row takes two kernels, where a radix sort takes a dozen or more.
_SHORT_ROW, _FEW_PAIRS = 128, 1 << 27
_NUMPY_FROM, _PACKED_FROM = 1 << 10, 1 << 15  # elements, on a CPU
_TINY_ROW = 7


def _is_counted(rows: Array) -> bool:
    length = rows.shape[-1]
    is_few = rows.device.evaluator.cache.group > 1 and rows.size * length <= _FEW_PAIRS
    return rows.dtype.kind != "c" and (length <= _SHORT_ROW or is_few)


def _arranged_by_counting(rows: Array, values: Array) -> Array:
    """`values`, each at the place that the element of `rows` has once its row is sorted."""
    device, node, length = rows.device, stored_node(rows), rows.shape[-1]
    pairs, strides = (*node.shape, length), node.strides
    others, own = (
        view(rows, pairs, (*strides[:-1], 0, strides[-1])),
        view(rows, pairs, (*strides, 0)),
    )
    op = typed(PRECEDES, BOOL, rows.dtype, rows.dtype, INT64)
    is_before = record(
        device, op, (node_of(others), node_of(own), index((length, length), (1, -1)))
    )
    out = new_stored(device, rows.shape, values.dtype)
    offsets = statistical.sum(is_before, axis=-1, dtype=np.uint32).astype(INT64)
    if rows.size > length:
        offsets += positions(device, (*rows.shape[:-1], 1), node_of(out).strides)
    scatter(out, offsets, values)
    return out


def sort_in_place(keys: Array, order: Array) -> None:
    with keys.wrap() as key_buffer, order.wrap() as order_buffer:
        algorithms.sort(key_buffer, order_buffer)


def _order_by_packing(rows: Array) -> Array | None:
    """Sort integers that have a key in their high bits and its index in the low ones.

    NumPy does that several times as quickly as a stable `argsort`. A key of 64 bits loses some to
    the index, so the order is checked, and is `None` if those bits mattered.
    """
    length, keys = rows.shape[-1], rows
    span = 1 << length.bit_length()
    if rows.dtype.kind == "f":
        sizes = abs(rows).view(f"i{rows.itemsize}")
        keys = where(isnan(rows), np.iinfo(sizes.dtype).max, where(signbit(rows), -sizes, sizes))
    high = keys & -span if rows.dtype == np.float64 else keys.astype(INT64) * span
    order = _by_numpy(high + positions(rows.device, (length,))) & span - 1
    ordered = gather_along(rows, order, rows.ndim - 1)
    return None if (ordered[..., 1:] < ordered[..., :-1]).any() else order


def _order_of_rows(x: Array) -> Array:
    """The ascending order along the last axis."""
    length = x.shape[-1]
    if host.is_host(x.device) and x.size > max(length, _NUMPY_FROM):
        # NumPy's stable sort is quick as it is for tiny rows, and for keys of up to 16 bits.
        is_slow = x.size >= _PACKED_FROM and length > _TINY_ROW and x.itemsize > 2
        order = _order_by_packing(x) if is_slow and x.dtype.kind != "c" else None
        if order is None:
            order = host.call(lambda rows: np.argsort(rows, stable=True), x)
        return order
    if _is_counted(x):
        return _arranged_by_counting(x, positions(x.device, (length,)))
    # Stable sorts of all the rows together, from the least important key.
    order = positions(x.device, (x.size,)).astype(np.uint32 if x.size < 2**31 else INT64)
    if x.dtype.kind == "c":
        sort_in_place(x.imag.flatten(), order)
        sort_in_place(gather(x.real.flatten(), order), order)
    else:
        sort_in_place(x.flatten(), order)
    if x.size > length:
        sort_in_place((order // length).astype(np.min_scalar_type(x.size // length)), order)
        order = order % length
    return order.reshape(x.shape).astype(INT64)


def _last(x: Array, axis: int) -> Array:
    return x if axis == x.ndim - 1 else moveaxis(x, axis, -1)


def _back(rows: Array, axis: int) -> Array:
    return rows if axis == rows.ndim - 1 else moveaxis(rows, -1, axis).copy()


def argsort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    """The indices that sort `x` along an axis."""
    x = asarray(x)
    rows = _last(x, axis := normalize_axis_index(axis, x.ndim))
    if not descending:
        return _back(_order_of_rows(rows), axis)
    # Sorting the reversed rows keeps equal elements in their order, once the result is reversed.
    return rows.shape[-1] - 1 - _back(flip(_order_of_rows(flip(rows, axis=-1)), axis=-1), axis)


def _by_numpy(rows: Array) -> Array:
    """Its quickest sort is not stable, which only shows if zeros have both signs."""
    stable = rows.dtype.kind == "f" and bool(statistical.any(signbit(rows) & (rows == 0)))

    def sort_into(values: Any, out: Any) -> None:
        out[...] = values
        out.sort(stable=stable)

    return host.call_into(new_stored(rows.device, rows.shape, rows.dtype), sort_into, rows)


def sort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    """A copy of `x` that is sorted along an axis."""
    x = asarray(x)
    rows = _last(x, axis := normalize_axis_index(axis, x.ndim))
    if not descending and x.dtype.kind != "c":
        if host.is_host(x.device) and x.size > _NUMPY_FROM:
            return _back(_by_numpy(rows), axis)
        if _is_counted(rows):
            return _back(_arranged_by_counting(rows, rows), axis)
        if x.ndim == 1:
            with (keys := x.copy()).wrap() as buffer:
                algorithms.sort(buffer)
            return keys
    return gather_along(x, argsort(x, axis=axis, descending=descending), axis)
