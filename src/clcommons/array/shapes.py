"""Checks of shapes and axes, with NumPy's errors."""

import functools
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from clcommons.codegen.expression import Shape

type Axes = int | tuple[int, ...] | None

__all__ = [
    "Axes",
    "Shape",
    "broadcast",
    "normalize_axis_index",
    "normalize_axis_tuple",
    "reduced_axes",
    "to_shape",
]


@functools.lru_cache(1024)
def broadcast(*shapes: Shape) -> Shape:
    return np.broadcast_shapes(*shapes)


def to_shape(shape: Any) -> Shape:
    is_many = type(shape) is not int and np.iterable(shape)
    lengths = tuple(map(operator.index, shape if is_many else [shape]))
    if min(lengths, default=0) < 0:
        raise ValueError(f"negative dimensions are not allowed, as in the shape {lengths}")
    return lengths


def reduced_axes(axis: Axes, ndim: int) -> Shape:
    if axis is None:
        return tuple(range(ndim))
    return (
        (normalize_axis_index(axis, ndim),)
        if type(axis) is int
        else tuple(sorted(normalize_axis_tuple(axis, ndim)))
    )
