"""The standard's set functions. Unique values come sorted, and each NaN is one of its own."""

from typing import Any, NamedTuple

from clcommons.array.array_object import Array, as_operand, device_of, new_stored
from clcommons.array.creation import asarray, full, ones
from clcommons.array.data_types import result_type
from clcommons.array.gathering import gather, scatter, search_sorted
from clcommons.array.manipulation import concat
from clcommons.array.searching import flat_nonzero
from clcommons.array.sorting import argsort, sort
from clcommons.array.statistical import any, cumulative_sum
from clcommons.codegen.expression import INT64


class UniqueAll(NamedTuple):
    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCounts(NamedTuple):
    values: Array
    counts: Array


class UniqueInverse(NamedTuple):
    values: Array
    inverse_indices: Array


def starts_a_run(ordered: Array) -> Array:
    starts = ones(ordered.shape, dtype=bool, device=ordered.device)
    starts[1:] = ordered[1:] != ordered[:-1]
    return starts


def _lengths(starts: Array, total: int) -> Array:
    return concat([starts[1:], full(min(starts.size, 1), total, device=starts.device)]) - starts


def unique_values(x: Array, /) -> Array:
    """The distinct values."""
    x = asarray(x)
    ordered = sort(x.reshape(-1))
    return ordered[starts_a_run(ordered)]


def unique_counts(x: Array, /) -> UniqueCounts:
    """The distinct values, and how often each occurs."""
    x = asarray(x)
    ordered = sort(x.reshape(-1))
    starts = flat_nonzero(starts_a_run(ordered))
    return UniqueCounts(gather(ordered, starts), _lengths(starts, x.size))


def unique_all(x: Array, /) -> UniqueAll:
    """The distinct values, the first flat index of each, the inverse indices and the counts."""
    x = asarray(x)
    flat = x.flatten()
    order = argsort(flat)
    is_start = starts_a_run(gather(flat, order))
    starts, inverse = flat_nonzero(is_start), new_stored(x.device, x.shape, INT64)
    scatter(inverse, order, cumulative_sum(is_start) - 1)
    indices = gather(order, starts)
    return UniqueAll(gather(flat, indices), indices, inverse, _lengths(starts, x.size))


def unique_inverse(x: Array, /) -> UniqueInverse:
    """The distinct values, and the indices into them that rebuild `x`."""
    found = unique_all(x)
    return UniqueInverse(found.values, found.inverse_indices)


def isin(x1: Any, x2: Any, /, *, invert: bool = False) -> Array:
    """Whether each element of `x1` is among those of `x2`, or with `invert` is not."""
    device = device_of(x1, x2)
    operands = [as_operand(x, device) for x in (x1, x2)]
    dtype = device.narrowed(result_type(*operands))
    values, items = (
        x if type(x) is Array else asarray(x, dtype=dtype, device=device) for x in operands
    )
    if items.size <= 16 or dtype.kind == "c":
        found = any(values[..., None] == items.reshape(-1), axis=-1)
    else:
        # No dtype holds both int64 and uint64. A value that the cast changes fails the comparison.
        are_integers = {values.dtype.kind, items.dtype.kind} <= {"i", "u"}
        keys = values.astype(items.dtype) if are_integers else values
        ordered = sort(items.reshape(-1))
        places = search_sorted(ordered, keys, False).clip(None, items.size - 1)
        found = gather(ordered, places) == values
    return ~found if invert else found
