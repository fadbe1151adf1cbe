"""Indexing by NumPy's rules, for reading and for assignment, and the standard's two `take`s."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from clcommons.array.array_object import Array, assign, device_of, stored_node, view
from clcommons.array.creation import asarray, positions
from clcommons.array.elementwise import where
from clcommons.array.gathering import gather, is_last_of_its_kind, scatter
from clcommons.array.manipulation import broadcast_to
from clcommons.array.searching import flat_nonzero, masked, nonzero
from clcommons.array.shapes import Shape, broadcast, normalize_axis_index

_ALL = slice(None)
_PLAIN = {int, type(None), type(Ellipsis)}  # no value of these equals a key of another meaning


class _Choice(NamedTuple):
    """An array of indices, each in range, for an axis of this length and stride."""

    indices: Array
    length: int
    stride: int


class _Selection(NamedTuple):
    """What a key selects: a view, and arrays of indices whose axes go in at `place`."""

    shape: Shape
    strides: Shape
    offset: int
    choices: list[_Choice]
    place: int
    is_element: bool


def _as_part(part: Any) -> Any:
    """One part of a key, as an integer, a slice, `None`, an ellipsis or an array of either kind."""
    if type(part) in (int, slice) or part is None or part is Ellipsis:
        return part
    if type(part) is not Array:
        part = np.asarray(
            part, np.int64 if isinstance(part, (list, tuple)) and not np.size(part) else None
        )
    if part.dtype.kind not in "biu":
        raise IndexError(
            "only integers, slices, ellipsis, None and integer or boolean arrays are valid indices"
        )
    return (
        int(part) if part.dtype.kind != "b" and not part.ndim and type(part) is not Array else part
    )


def _is_mask(part: Any) -> bool:
    return hasattr(part, "dtype") and part.dtype.kind == "b"


def _check_index(index: int, axis: int, length: int) -> None:
    if not -length <= index < length:
        raise IndexError(f"index {index} is out of bounds for axis {axis} with size {length}")


def _check_indices(indices: Any, axis: int, length: int) -> None:
    is_outside = (indices < -length) | (indices >= length)
    if is_outside.any():
        _check_index(int(indices[is_outside][0]), axis, length)


def _in_range(x: Array, indices: Any, axis: int) -> Array:
    """Indices for an axis, counted from its start. For those on the device, this waits to check."""
    length, limits = x.shape[axis], np.iinfo(indices.dtype)
    evaluator = device_of(x, indices).evaluator
    # What is checked must be what is used, so an expression is computed first.
    node = stored_node(indices) if type(indices) is Array else None
    if indices.size and not (-length <= limits.min and limits.max < length):
        if node is None:
            _check_indices(indices, axis, length)
        else:
            evaluator.check_once(node, length, lambda: _check_indices(indices, axis, length))
    wide = asarray(indices, device=x.device).astype(np.int64, copy=False)
    return where(wide < 0, wide + length, wide) if limits.min else wide


def _select(x: Array, key: Any) -> _Selection:
    node, parts = stored_node(x), key if isinstance(key, tuple) else (key,)
    for part in parts:
        kinds = map(type, (part.start, part.stop, part.step) if type(part) is slice else (part,))
        if not _PLAIN.issuperset(kinds):
            return _selection(node.shape, node.strides, tuple(map(_as_part, parts)), x)
    return _plain_selection(node.shape, node.strides, parts)


def _selection(lengths: Shape, steps: Shape, parts: tuple[Any, ...], x: Any = None) -> _Selection:
    """Of an array with these lengths and strides. Only index arrays need `x` itself."""
    used, ellipses, has_arrays = 0, 0, False
    for part in parts:
        if part is Ellipsis:
            ellipses += 1
        elif type(part) in (int, slice):
            used += 1
        elif part is not None:
            used, has_arrays = used + (part.ndim if _is_mask(part) else 1), True
    if ellipses > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    if (spare := len(lengths) - used) < 0:
        raise IndexError(f"too many indices for an array of shape {lengths}: {used} were given")
    shape: list[int] = []
    strides: list[int] = []
    choices, places, axis, offset = [], [], 0, 0
    for number, part in enumerate(parts if ellipses else [*parts, Ellipsis]):
        if type(part) is slice:
            chosen = range(lengths[axis])[part]
            shape.append(len(chosen))
            strides.append(steps[axis] * (chosen.step if len(chosen) > 1 else 1))
            offset += chosen.start * steps[axis] if chosen else 0
            axis += 1
        elif part is None:
            shape.append(1)
            strides.append(0)
        elif part is Ellipsis:
            shape += lengths[axis : axis + spare]
            strides += steps[axis : axis + spare]
            axis += spare
        else:
            places.append((number, len(shape)))
            if type(part) is int:
                _check_index(part, axis, lengths[axis])
                offset += part % lengths[axis] * steps[axis]
            elif _is_mask(part):
                choices += _choices_of_mask(x, part, axis)
            else:
                choices.append(_Choice(_in_range(x, part, axis), lengths[axis], steps[axis]))
            axis += part.ndim if _is_mask(part) else 1
    # Index arrays that stand apart in the key put their axes first.
    is_together = has_arrays and places[-1][0] - places[0][0] == len(places) - 1
    is_element = not (shape or ellipses)
    return _Selection(
        tuple(shape),
        tuple(strides),
        offset,
        choices,
        places[0][1] if is_together else 0,
        is_element,
    )


_plain_selection = functools.lru_cache(1024)(_selection)  # since loops repeat their slices


def _check_mask(x: Array, mask: Any, axis: int) -> None:
    lengths = x.shape[axis : axis + mask.ndim]
    if mask.shape != lengths and (
        mask.size or any(n not in (0, m) for n, m in zip(mask.shape, lengths, strict=True))
    ):
        raise IndexError(
            f"a boolean index of shape {mask.shape} does not match axes of shape {lengths}"
        )


def _choices_of_mask(x: Array, mask: Any, axis: int) -> list[_Choice]:
    _check_mask(x, mask, axis)
    device_of(x, mask)
    node, mask = stored_node(x), asarray(mask, device=x.device)
    lengths, strides = node.shape[axis : axis + mask.ndim], node.strides[axis : axis + mask.ndim]
    if all(strides[i] == strides[i + 1] * lengths[i + 1] for i in range(mask.ndim - 1)):
        return [_Choice(flat_nonzero(mask), mask.size, strides[-1] if strides else 0)]
    return list(map(_Choice, nonzero(mask), lengths, strides))


def _combined(selection: _Selection, weights: list[int]) -> Array:
    """The sum of the index arrays times `weights`, with a place for the view's later axes."""
    try:
        broadcast(*(choice.indices.shape for choice in selection.choices))
    except ValueError:
        shapes = " ".join(str(choice.indices.shape) for choice in selection.choices)
        raise IndexError(
            f"shape mismatch: indexing arrays could not be broadcast together with shapes {shapes}"
        ) from None
    first, *others = (
        choice.indices * weight for choice, weight in zip(selection.choices, weights, strict=True)
    )
    total = sum(others, first)
    later = len(selection.shape) - selection.place
    return total.reshape(total.shape + (1,) * later) if later else total


def _offsets(x: Array, selection: _Selection) -> Array:
    shape, strides, offset, choices, place, _ = selection
    chosen = _combined(selection, [choice.stride for choice in choices])
    gap = chosen.ndim - len(shape) + place
    shape, strides = (
        (*shape[:place], *[1] * gap, *shape[place:]),
        (*strides[:place], *[0] * gap, *strides[place:]),
    )
    return chosen + positions(x.device, shape, strides) + offset


def get_item(x: Array, key: Any) -> Array:
    if type(key) is Array and _is_mask(key) and key.shape == x.shape and x.size > 1:
        return masked(x, key)
    selection = _select(x, key)
    if selection.choices:
        return gather(x, _offsets(x, selection))
    selected = view(x, selection.shape, selection.strides, selection.offset)
    return selected.copy() if selection.is_element else selected


def set_item(x: Array, key: Any, value: Any) -> None:
    if type(value) is not Array:
        value = asarray(value, dtype=x.dtype, device=x.device)
    device_of(x, value)
    if _is_mask(key) and key.shape == x.shape and value.size == 1 and value.ndim <= 1:
        assign(x, where(key, value.astype(x.dtype, copy=False), x))  # which needs no count
        return
    selection = _select(x, key)
    if not selection.choices:
        assign(view(x, selection.shape, selection.strides, selection.offset), value)
        return
    offsets, is_last = _offsets(x, selection), None
    while value.ndim > offsets.ndim and value.shape[0] == 1:
        value = value[0]
    if value.shape != offsets.shape and value.ndim:
        value = broadcast_to(value, offsets.shape)
    # Of several values for one element, NumPy keeps the last. Finding that takes three passes over
    # the indices. If each index moves just one element, a CPU is quicker to write all in order.
    may_repeat = value.ndim > 0 and not _is_mask(key)
    in_order = may_repeat and not selection.shape and x.device.evaluator.cache.group == 1
    if in_order:
        stored_node(value)  # fused, it would be computed on one core, and random ones out of order
    elif may_repeat:
        lengths = [choice.length for choice in selection.choices]
        weights = [math.prod(lengths[index + 1 :]) for index in range(len(lengths))]
        is_last = is_last_of_its_kind(_combined(selection, weights), math.prod(lengths))
    scatter(x, offsets, value.astype(x.dtype, copy=False), is_last, in_order)


def _integers(indices: Any) -> Any:
    if _is_mask(part := _as_part(indices)):
        raise TypeError("indices must be integers, not booleans")
    return part


def take(x: Array, indices: Any, /, *, axis: int | None = None) -> Array:
    """The elements at some indices along an axis, which an array of several axes must be given."""
    x = asarray(x, device=device_of(x, indices))
    if axis is None and x.ndim != 1:
        raise ValueError(f"axis is needed for an array of shape {x.shape}")
    key = (_ALL,) * normalize_axis_index(axis or 0, x.ndim) + (_integers(indices),)
    return get_item(x, key).copy()


def take_along_axis(x: Array, indices: Array, /, *, axis: int = -1) -> Array:
    """For each row along an axis, the elements at that row's own indices."""
    x = asarray(x, device=device_of(x, indices))
    if np.ndim(indices) != x.ndim:
        raise ValueError(
            f"indices of shape {np.shape(indices)} must have as many axes as {x.shape}"
        )
    axis = normalize_axis_index(axis, x.ndim)
    return gather_along(x, _in_range(x, _integers(indices), axis), axis)


def gather_along(x: Array, indices: Array, axis: int) -> Array:
    """`take_along_axis` for indices that are known to be in range."""
    strides = stored_node(x).strides
    rows = positions(x.device, (*x.shape[:axis], 1, *x.shape[axis + 1 :]), strides)
    return gather(x, rows + indices * strides[axis])
