"""Single numbers of OpenCL C's types, and functions of them."""

import functools
from collections.abc import Callable
from typing import Any, SupportsFloat, SupportsIndex

import numpy as np

from clcommons.conversion import Array, item_bytes


def _wrap_as(value: object, scalar: type[np.generic], what: str) -> Array:
    dtype = np.dtype(scalar)
    return np.frombuffer(bytearray(item_bytes(value, dtype, what)), dtype)


def wrap_byte(value: SupportsIndex) -> Array:
    """A range-checked `char` in a one-element array, fit to be a kernel's scalar."""
    return _wrap_as(value, np.int8, "wrap_byte")


def wrap_short(value: SupportsIndex) -> Array:
    """A range-checked `short` in a one-element array."""
    return _wrap_as(value, np.int16, "wrap_short")


def wrap_int(value: SupportsIndex) -> Array:
    """A range-checked `int` in a one-element array.

    Examples:
        >>> cl.wrap_int(7)
        array([7], dtype=int32)
    """
    return _wrap_as(value, np.int32, "wrap_int")


def wrap_long(value: SupportsIndex) -> Array:
    """A range-checked `long` in a one-element array."""
    return _wrap_as(value, np.int64, "wrap_long")


def wrap_float(value: SupportsFloat) -> Array:
    """A range-checked `float` in a one-element array."""
    return _wrap_as(value, np.float32, "wrap_float")


def wrap_double(value: SupportsFloat) -> Array:
    """A `double` in a one-element array."""
    return _wrap_as(value, np.float64, "wrap_double")


def _coerced(function: Callable[..., Any], coerce: Callable[[Any], Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        return coerce(function(*map(coerce, arguments), **{k: coerce(v) for k, v in named.items()}))

    return call


def double_fn(function: Callable[..., Any]) -> Callable[..., float]:
    """`function` with its arguments and its result coerced to `float`."""
    return _coerced(function, float)


def long_fn(function: Callable[..., Any]) -> Callable[..., int]:
    """`function` with its arguments and its result truncated to integers that fit a `long`.

    Examples:
        >>> cl.long_fn(lambda a, b: a / b)(7.9, 2)
        3
    """
    return _coerced(function, lambda number: wrap_long(int(number)).item())
