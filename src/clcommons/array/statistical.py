"""The standard's reductions and cumulative functions. Each fuses the expression it is given."""

import math
from functools import partial
from typing import Any

import numpy as np

from clcommons.array import host
from clcommons.array.array_object import Array, assign, new_stored, node_of, stored_node, view
from clcommons.array.creation import asarray, cast
from clcommons.array.elementwise import sqrt
from clcommons.array.shapes import Axes, Shape, normalize_axis_index, reduced_axes
from clcommons.codegen import loops, numbers, scans
from clcommons.codegen.expression import INT64
from clcommons.codegen.numbers import Monoid
from clcommons.conversion import DType

_BOOL = np.dtype(bool)
_SHORT_SEARCH = 32
_MANY_ROWS, _SHORT_ROW = 64, 4096


def _result_for(x: Array, dtype: DType, axes: Shape, keepdims: bool) -> Array:
    kept = [
        1 if index in axes else length
        for index, length in enumerate(x.shape)
        if keepdims or index not in axes
    ]
    return new_stored(x.device, tuple(kept), dtype)


def _reduce(
    x: Array, name: str, monoid: Monoid, result: DType, axis: Axes, keepdims: bool
) -> Array:
    axes = reduced_axes(axis, x.ndim)
    out = _result_for(x, result, axes, keepdims)
    totals = node_of(out).buffer

    def launch(cache: Any, body: Any, queue: Any) -> None:
        loops.reduce(cache, body, name, monoid, totals, result, queue)

    x.device.evaluator.consume(node_of(x), (), x.shape, axes, launch)
    return out


def _for_totals(x: Array, dtype: Any) -> tuple[Array, DType]:
    """`x` as it is added or multiplied, and the dtype of the totals."""
    x = asarray(x)
    result = numbers.sum_type(x.dtype) if dtype is None else x.device.checked(dtype)
    return (x if result == x.dtype else cast(x, result)), result


def sum(x: Array, /, *, axis: Axes = None, dtype: Any = None, keepdims: bool = False) -> Array:
    """The sum along some axes. Integers add in 64 bits, unless `dtype` is given."""
    x, result = _for_totals(x, dtype)
    return _reduce(x, "sum", numbers.monoid("add", result), result, axis, keepdims)


def _multiplies_on_host(x: Array) -> bool:
    """A kernel must scale its partial products of floats, which takes a CPU ten times as long."""
    return x.dtype.kind in "fc" and host.is_quicker(x)


def prod(x: Array, /, *, axis: Axes = None, dtype: Any = None, keepdims: bool = False) -> Array:
    """The product along some axes. Integers multiply in 64 bits, unless `dtype` is given."""
    x, result = _for_totals(x, dtype)
    if _multiplies_on_host(x):
        out = _result_for(x, result, axes := reduced_axes(axis, x.ndim), keepdims)
        return host.call_into(out, partial(np.prod, axis=axes, keepdims=keepdims), x)
    return _reduce(x, "prod", numbers.product_monoid(result), result, axis, keepdims)


def _count(x: Array, axis: Axes) -> int:
    return math.prod(x.shape[index] for index in reduced_axes(axis, x.ndim))


def _ordered(x: Array, name: str, axis: Axes) -> Array:
    numbers.check_numeric((x := asarray(x)).dtype, f"the array for {name}", "biuf")
    if not x.size and not _count(x, axis):
        raise ValueError(f"an array of shape {x.shape} has no {name} along an empty axis")
    return x


def min(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """The least element along some axes, or NaN if there is one."""
    x = _ordered(x, "min", axis)
    return _reduce(x, "min", numbers.monoid("min", x.dtype), x.dtype, axis, keepdims)


def max(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """The greatest element along some axes, or NaN if there is one."""
    x = _ordered(x, "max", axis)
    return _reduce(x, "max", numbers.monoid("max", x.dtype), x.dtype, axis, keepdims)


def _first_extreme(x: Array, operation: str, axis: int | None, keepdims: bool) -> Array:
    x = _ordered(x, name := f"arg{operation}", axis)
    is_long = axis in (None, -1, x.ndim - 1) and _count(x, axis) > _SHORT_SEARCH
    if is_long and host.is_quicker(x):  # no CPU's compiler makes vector code of this search
        found: Array = host.call(partial(getattr(np, name), axis=axis, keepdims=keepdims), x)
        return found
    return _reduce(x, name, numbers.first_extreme(operation, x.dtype), INT64, axis, keepdims)


def argmin(x: Array, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
    """The index of the first least element or NaN: along an axis, or in the flattened array."""
    return _first_extreme(x, "min", axis, keepdims)


def argmax(x: Array, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
    """The index of the first greatest element or NaN: along an axis, or in the flattened array."""
    return _first_extreme(x, "max", axis, keepdims)


def all(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """Whether every element along some axes is true."""
    return _reduce(
        asarray(x, dtype=_BOOL), "all", numbers.monoid("min", _BOOL), _BOOL, axis, keepdims
    )


def any(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """Whether some element along some axes is true."""
    return _reduce(
        asarray(x, dtype=_BOOL), "any", numbers.monoid("max", _BOOL), _BOOL, axis, keepdims
    )


def count_nonzero(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """How many elements along some axes are not zero."""
    return sum(asarray(x, dtype=_BOOL), axis=axis, keepdims=keepdims)


def _inexact(x: Array) -> tuple[Array, DType]:
    """`x` as its mean is computed, and the dtype of that."""
    result = x.dtype if x.dtype.kind in "fc" else x.device.float
    return asarray(x, dtype=np.promote_types(result, np.float32)), result


def mean(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """The arithmetic mean along some axes."""
    x, result = _inexact(asarray(x))
    return asarray(sum(x, axis=axis, keepdims=keepdims) / _count(x, axis), dtype=result)


def var(
    x: Array, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False
) -> Array:
    """The variance along some axes. The squares are divided by their count less `correction`."""
    x, result = _inexact(asarray(x))
    deviations = x - mean(x, axis=axis, keepdims=True)
    deviations = abs(deviations) if result.kind == "c" else deviations
    squares = sum(deviations * deviations, axis=axis, keepdims=keepdims)
    freedom = _count(x, axis) - float(correction)
    # Without any freedom the standard wants NaN, where NumPy may give an infinity.
    return asarray(squares / (freedom if freedom > 0 else math.nan), dtype=np.finfo(result).dtype)


def std(
    x: Array, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False
) -> Array:
    """The standard deviation: the square root of `var`."""
    return sqrt(var(x, axis=axis, correction=correction, keepdims=keepdims))


def _scan(x: Array, out: Array, axis: int, operation: str) -> None:
    length, evaluator = x.shape[axis], x.device.evaluator
    rows = x.size // length
    if 1 < rows < _MANY_ROWS and length > _SHORT_ROW:  # too few for a work-item to take each
        for index in np.ndindex(*x.shape[:axis], 1, *x.shape[axis + 1 :]):
            key = (*index[:axis], slice(None), *index[axis + 1 :])
            _scan(x[key], out[key], 0, operation)
        return
    if rows == 1 and operation == "multiply" and _multiplies_on_host(x):
        host.call_into(out, partial(np.cumprod, axis=axis), x)
        return
    # A work-item that takes a whole row works in NumPy's order, so its products need no scaling.
    run = scans.scan if rows == 1 else scans.scan_rows
    monoid = (numbers.running if rows == 1 else numbers.monoid)(operation, out.dtype)

    def launch(cache: Any, body: Any, queue: Any) -> None:
        run(cache, body, f"cumulative_{operation}", monoid, queue)

    evaluator.consume(node_of(x), [node_of(out)], x.shape, (axis,), launch)


def _cumulative(
    x: Array, operation: str, axis: int | None, dtype: Any, include_initial: bool
) -> Array:
    x, result = _for_totals(x, dtype)
    if axis is None and x.ndim > 1:
        raise ValueError(f"axis is needed for an array of shape {x.shape}")
    x = x if x.ndim else x.reshape(1)
    axis = normalize_axis_index(axis or 0, x.ndim)
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    out = totals = new_stored(x.device, (*before, x.shape[axis] + include_initial, *after), result)
    if include_initial:
        strides = stored_node(out).strides
        assign(
            view(out, (*before, 1, *after), strides),
            asarray(operation == "multiply", device=x.device),
        )
        totals = view(out, x.shape, strides, strides[axis])
    if x.size:
        _scan(x, totals, axis, operation)
    return out


def cumulative_sum(
    x: Array, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Array:
    """The running sums along an axis, after a zero if `include_initial`."""
    return _cumulative(x, "add", axis, dtype, include_initial)


def cumulative_prod(
    x: Array, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Array:
    """The running products along an axis, after a one if `include_initial`."""
    return _cumulative(x, "multiply", axis, dtype, include_initial)


def running_max(x: Array) -> Array:
    """The greatest so far of each element of a vector."""
    return _cumulative(x, "max", 0, x.dtype, False)
