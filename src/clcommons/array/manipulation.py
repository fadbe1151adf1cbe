"""The standard's manipulation functions. Those that can give a view do."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from clcommons.array.array_object import (
    Array,
    assign,
    device_of,
    is_contiguous,
    new_stored,
    stored_node,
    view,
)
from clcommons.array.creation import asarray, asarrays, positions, zeros
from clcommons.array.data_types import result_type
from clcommons.array.elementwise import where
from clcommons.array.gathering import gather, scatter
from clcommons.array.shapes import (
    Axes,
    Shape,
    broadcast,
    normalize_axis_index,
    normalize_axis_tuple,
    reduced_axes,
    to_shape,
)
from clcommons.array.statistical import cumulative_sum, running_max
from clcommons.codegen.expression import dense_strides

_BYTE = np.zeros(1, np.uint8)


def _model(x: Array) -> Any:
    """A NumPy array with the shape of `x` and its strides in elements. It is never read."""
    node = stored_node(x)
    return np.lib.stride_tricks.as_strided(_BYTE, node.shape, node.strides, writeable=False)


def _rearranged(x: Array, change: Any, *arguments: Any) -> Array:
    """The view that one of NumPy's functions makes, if that leaves the first element first."""
    changed = change(_model(x := asarray(x)), *arguments)
    return view(x, changed.shape, changed.strides)


def along(x: Array, axis: int, start: int, stop: int) -> Array:
    """The view of a range along one axis."""
    node = stored_node(x)
    shape = (*node.shape[:axis], stop - start, *node.shape[axis + 1 :])
    return view(x, shape, node.strides, start * node.strides[axis])


def broadcast_shapes(*shapes: Shape) -> Shape:
    """The shape that arrays of these shapes broadcast to."""
    return broadcast(*map(to_shape, shapes))


def broadcast_to(x: Array, /, shape: Shape) -> Array:
    """A read-only view of `x` with a larger shape."""
    model = np.broadcast_to(_model(x := asarray(x)), shape)
    return view(x, model.shape, model.strides, is_read_only=True)


def broadcast_arrays(*arrays: Array) -> tuple[Array, ...]:
    """Views of the arrays, all with the shape that they broadcast to."""
    parts = asarrays(*arrays)
    shape = broadcast(*(x.shape for x in parts))
    return tuple(broadcast_to(x, shape) for x in parts)


def expand_dims(x: Array, /, axis: int | tuple[int, ...] = 0) -> Array:
    """A view with new axes of length 1."""
    return _rearranged(x, np.expand_dims, axis)


def squeeze(x: Array, /, axis: int | tuple[int, ...]) -> Array:
    """A view without some axes of length 1."""
    return _rearranged(x, np.squeeze, axis)


def moveaxis(
    x: Array, source: int | tuple[int, ...], destination: int | tuple[int, ...], /
) -> Array:
    """A view with some axes in new places."""
    return _rearranged(x, np.moveaxis, source, destination)


def permute_dims(x: Array, /, axes: Sequence[int]) -> Array:
    """A view with the axes in another order."""
    x = asarray(x)
    node, order = stored_node(x), normalize_axis_tuple(tuple(axes), x.ndim)
    if len(order) != x.ndim:
        raise ValueError(f"the axes {order} do not match an array of shape {x.shape}")
    shape = tuple([node.shape[axis] for axis in order])
    return view(x, shape, tuple([node.strides[axis] for axis in order]))


def flip(x: Array, /, *, axis: Axes = None) -> Array:
    """A view with the order along some axes reversed."""
    x = asarray(x)
    node, axes = stored_node(x), reduced_axes(axis, x.ndim)
    strides = tuple(
        -stride if index in axes else stride for index, stride in enumerate(node.strides)
    )
    return view(
        x, node.shape, strides, sum(max(node.shape[i] - 1, 0) * node.strides[i] for i in axes)
    )


def reshape(x: Array, /, shape: int | Shape, *, copy: bool | None = None) -> Array:
    """The same elements in C order with another shape: a view if that can be, and else a copy."""
    x = asarray(x, copy=copy or None)
    node = stored_node(x)
    lengths = np.empty(node.shape, []).reshape(shape).shape  # its items have no bytes
    if is_contiguous(node):
        return view(x, lengths, dense_strides(lengths))
    try:
        return _rearranged(x, lambda model: model.reshape(lengths, copy=False))
    except ValueError:
        if copy is False:
            raise
    return reshape(x, lengths, copy=True)


def unstack(x: Array, /, *, axis: int = 0) -> tuple[Array, ...]:
    """The views at each index along an axis."""
    x = asarray(x)
    axis = normalize_axis_index(axis, x.ndim)
    return tuple(squeeze(along(x, axis, i, i + 1), axis) for i in range(x.shape[axis]))


def _joined(arrays: Sequence[Any]) -> tuple[list[Array], Any]:
    if not (parts := asarrays(*arrays)):
        raise ValueError("need at least one array to join")
    return parts, result_type(*parts)


def concat(arrays: Sequence[Array], /, *, axis: int | None = 0) -> Array:
    """The arrays joined along an axis, or with `None` flattened and joined."""
    parts, dtype = _joined(arrays)
    parts = [x.reshape(-1) for x in parts] if axis is None else parts
    axis = normalize_axis_index(axis or 0, parts[0].ndim)
    if len({(x.ndim, *x.shape[:axis], *x.shape[axis + 1 :]) for x in parts}) > 1:
        shapes = ", ".join(str(x.shape) for x in parts)
        raise ValueError(f"the shapes {shapes} may differ only along axis {axis}")
    shape = list(parts[0].shape)
    shape[axis] = sum(x.shape[axis] for x in parts)
    out, start = new_stored(parts[0].device, tuple(shape), dtype), 0
    for part in parts:
        assign(along(out, axis, start, start + part.shape[axis]), part)
        start += part.shape[axis]
    return out


def stack(arrays: Sequence[Array], /, *, axis: int = 0) -> Array:
    """Arrays of one shape, joined along a new axis."""
    parts, dtype = _joined(arrays)
    if len(shapes := {x.shape for x in parts}) > 1:
        raise ValueError(f"all input arrays must have the same shape, not {sorted(shapes)}")
    (shape,), axis = shapes, normalize_axis_index(axis, parts[0].ndim + 1)
    out = new_stored(parts[0].device, (*shape[:axis], len(parts), *shape[axis:]), dtype)
    for target, part in zip(unstack(out, axis=axis), parts, strict=True):
        assign(target, part)
    return out


def roll(x: Array, /, shift: int | tuple[int, ...], *, axis: Axes = None) -> Array:
    """`x` with its elements moved along some axes. What leaves one end comes in at the other."""
    x = asarray(x)
    if axis is None:
        return reshape(roll(x.reshape(-1), shift, axis=0), x.shape)
    shifts = [0] * x.ndim
    for step, index in np.broadcast(
        shift, normalize_axis_tuple(axis, x.ndim, allow_duplicate=True)
    ):
        shifts[index] += operator.index(step)
    shifts = [step % (length or 1) for step, length in zip(shifts, x.shape, strict=True)]
    if x.itemsize < 4 and any(shifts) and x.device.evaluator.cache.group == 1:
        # A CPU copies such small elements sooner than it computes an offset for each.
        for index, (length, step) in enumerate(zip(x.shape, shifts, strict=True)):
            if step:
                halves = along(x, index, length - step, length), along(x, index, 0, length - step)
                x = concat(halves, axis=index)
        return x
    strides = stored_node(x).strides
    offsets = positions(x.device, x.shape, strides) - sum(map(operator.mul, shifts, strides))
    wraps = [
        where(positions(x.device, (length, *[1] * (x.ndim - 1 - index))) < step, length * stride, 0)
        for index, (length, stride, step) in enumerate(zip(x.shape, strides, shifts, strict=True))
        if step
    ]
    # Adding each to `offsets` in turn would be taken for a loop, at which fusion is cut.
    return gather(x, offsets + sum(wraps[1:], wraps[0]) if wraps else offsets)


def tile(x: Array, repetitions: tuple[int, ...], /) -> Array:
    """`x` repeated whole, so many times along each axis."""
    x = asarray(x)
    counts = to_shape(repetitions)
    shape, counts = (1,) * (len(counts) - x.ndim) + x.shape, (1,) * (x.ndim - len(counts)) + counts
    pairs = [(count, length) for count, length in zip(counts, shape, strict=True)]
    spread = [n for pair in pairs for n in pair]
    tiles = broadcast_to(
        reshape(x, tuple(n for length in shape for n in (1, length))), tuple(spread)
    )
    return reshape(tiles, tuple(map(math.prod, pairs)), copy=True)


def repeat(x: Array, repeats: Any, /, *, axis: int | None = None) -> Array:
    """`x` with each element along an axis repeated: all as often, or each by its own count."""
    x = asarray(x, device=device_of(x, repeats))
    x, axis = (x.reshape(-1), 0) if axis is None else (x, normalize_axis_index(axis, x.ndim))
    counts, before, after = asarray(repeats, device=x.device), x.shape[:axis], x.shape[axis + 1 :]
    if counts.dtype.kind not in "iu" and counts.size:
        raise TypeError(f"repeats must be integers, not {counts.dtype}")
    if counts.size == 1:
        (count,) = to_shape(repeats if type(repeats) is int else counts.item())
        spread = broadcast_to(expand_dims(x, axis + 1), (*before, x.shape[axis], count, *after))
        return reshape(spread, (*before, x.shape[axis] * count, *after), copy=True)
    if counts.shape != (x.shape[axis],):
        raise ValueError(f"repeats must be {x.shape[axis]} counts, and has shape {counts.shape}")
    edges = cumulative_sum(counts, dtype=np.int64, include_initial=True)
    starts, stops = edges[:-1], edges[1:]
    if (stops < starts).any():
        raise ValueError("repeats must be 0 or more, and add up to less than 2^63")
    # Each element's index is put where its run starts, and spreads from there.
    sources = zeros(int(edges[-1]), dtype=np.int64, device=x.device)
    scatter(sources, starts, positions(x.device, counts.shape), stops > starts)
    return x[(slice(None),) * axis + (running_max(sources),)]
