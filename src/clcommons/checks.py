"""Checks of a call's arguments, whose errors name the parameter."""

import operator

import numpy as np


def with_article(kind: type) -> str:
    return f"{'an' if kind.__name__.startswith(('E', 'I', 'SVM', 'nd')) else 'a'} {kind.__name__}"


def kind_of(value: object) -> str:
    """The type of a wrong argument. PyOpenCL's have the names of ours, so they need more."""
    kind = type(value)
    if kind.__module__.partition(".")[0] == "pyopencl":
        return f"PyOpenCL's {kind.__name__} (cl.wrap converts it)"
    return kind.__name__


def expect[T](value: object, kind: type[T], parameter: str) -> T:
    if not isinstance(value, kind):
        raise TypeError(f"{parameter} must be {with_article(kind)}, not {kind_of(value)}")
    return value


def to_size(value: object, what: str, least: int = 0) -> int:
    """`value` as an integer of at least `least`."""
    try:
        size = operator.index(value)  # type: ignore[arg-type]
    except TypeError:
        raise TypeError(f"{what} takes integers, not {type(value).__name__}") from None
    if size < least:
        raise ValueError(f"{what} must be {least} or more, not {size}")
    return size


def to_sizes(value: object, what: str, least: int = 0) -> tuple[int, ...]:
    """An integer or a sequence of them, as a tuple."""
    if type(value) is int and value >= least:
        return (value,)
    if type(value) is tuple:
        for size in value:
            if type(size) is not int or size < least:
                break
        else:
            return value
    if isinstance(value, (tuple, list)) or (isinstance(value, np.ndarray) and value.ndim):
        return tuple([to_size(size, what, least) for size in value])
    return (to_size(value, what, least),)
