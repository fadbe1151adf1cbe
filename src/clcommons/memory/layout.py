"""Where the elements of an array, or of a view of one, lie in a block of memory."""

import functools
import math
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from clcommons.checks import to_sizes
from clcommons.conversion import DType, is_native
from clcommons.execution.pool import size_class
from clcommons.raw import core

_MAX_AXES = 32
_MAX_LAYOUTS = 2048


class Layout:
    """A shape and a dtype, with the offset and the strides in bytes. It never changes.

    Memory that was given no dtype `is_untyped`: it reads as `uint8`, and passes for any type.
    """

    __slots__ = (
        "contiguous", "dtype", "element", "is_untyped", "nbytes", "offset", "shape", "size",
        "size_class", "stop", "strides",
    )  # fmt: skip

    def __init__(
        self,
        shape: tuple[int, ...],
        dtype: DType,
        offset: int = 0,
        strides: tuple[int, ...] | None = None,
        is_untyped: bool = False,
    ) -> None:
        packed, step = [], dtype.itemsize
        for length in reversed(shape):
            packed.append(step)
            step *= length or 1
        self.shape = shape
        self.dtype = dtype
        self.is_untyped = is_untyped
        self.element = None if is_untyped else dtype  # what a kernel's parameter must accept
        self.size = math.prod(shape)
        self.nbytes = self.size * dtype.itemsize
        self.size_class = size_class(self.nbytes)
        self.offset = offset
        self.strides = tuple(packed[::-1]) if strides is None else strides
        span = self.nbytes
        if strides is not None and span:
            span = dtype.itemsize + sum([(n - 1) * s for n, s in zip(shape, strides, strict=True)])
        self.stop = offset + span
        self.contiguous = span == self.nbytes

    def dense(self) -> "Layout":
        """The same elements, packed from the start of a block."""
        if self.contiguous and not self.offset:
            return self
        return derived(Layout._packed, self)

    def _packed(self) -> "Layout":
        return Layout(self.shape, self.dtype, is_untyped=self.is_untyped)

    def overlaps(self, other: "Layout") -> bool:
        return self.offset < other.stop and other.offset < self.stop

    def indexed(self, key: Any, axes: int) -> "Layout":
        """What NumPy's basic indexing selects, over the first `axes` axes."""
        keys = list(key) if isinstance(key, tuple) else [key]
        if any(part is Ellipsis for part in keys):
            at = [part is Ellipsis for part in keys].index(True)
            keys[at : at + 1] = [slice(None)] * (axes - len(keys) + 1)
        if len(keys) > axes:
            raise IndexError(f"{len(keys)} indices for {axes} axes")
        offset, shape, strides = self.offset, [], []
        for part, length, stride in zip(keys, self.shape, self.strides, strict=False):
            if isinstance(part, slice):
                chosen = range(length)[part]
                if chosen.step < 0:
                    raise ValueError("a slice of device memory cannot have a negative step")
                shape.append(len(chosen))
                strides.append(stride * chosen.step if len(chosen) > 1 else stride)
                offset += chosen.start * stride
            elif type(part) is int or (np.ndim(part) == 0 and np.asarray(part).dtype.kind in "iu"):
                if not -length <= part < length:
                    raise IndexError(f"index {part} is out of bounds for a length of {length}")
                offset += int(part) % length * stride
            else:
                raise TypeError(f"indices must be integers or slices, not {type(part).__name__}")
        shape += self.shape[len(keys) :]
        strides += self.strides[len(keys) :]
        offset = offset if all(shape) else 0
        return Layout(tuple(shape), self.dtype, offset, tuple(strides), self.is_untyped)

    def reinterpreted(self, item: "Layout") -> "Layout":
        """The same bytes as another type. As in NumPy, the last axis changes its length."""
        if item.nbytes == self.dtype.itemsize:
            shape, strides = self.shape, self.strides
        else:
            *rows, length = self.shape or (1,)
            if length > 1 and self.strides[-1] != self.dtype.itemsize:
                raise ValueError("to change the item size, the last axis must be contiguous")
            count, spare = divmod(length * self.dtype.itemsize, item.nbytes or 1)
            if spare or not item.nbytes:
                raise ValueError(
                    f"a last axis of {length * self.dtype.itemsize} bytes does not divide into "
                    f"items of {item.nbytes}"
                )
            shape, strides = (*rows, count), (*self.strides[:-1], item.nbytes)
        return Layout(shape + item.shape, item.dtype, self.offset, strides + item.strides)

    def reshaped(self, shape: tuple[int, ...]) -> "Layout":
        if not self.contiguous:
            raise ValueError("only a contiguous buffer can be reshaped")
        resolved = np.broadcast_to(False, self.shape).reshape(shape).shape
        return Layout(resolved, self.dtype, self.offset, is_untyped=self.is_untyped)


core.register(Layout=Layout)


@functools.lru_cache(4096)
def derived(derive: Callable[..., Layout], *arguments: Hashable) -> Layout:
    """The layout of a view. Loops repeat their views, and a launch knows them by identity."""
    return derive(*arguments)


def _checked_layout(shape: object, dtype: Any) -> Layout:
    lengths, item = to_sizes(shape, "shape"), np.dtype(np.uint8 if dtype is None else dtype)
    if item.hasobject or not item.base.itemsize:
        raise TypeError(f"dtype must be numbers or records of a fixed size, not {item}")
    if len(lengths) > _MAX_AXES:
        raise ValueError(f"shape has {len(lengths)} axes, and the limit is {_MAX_AXES}")
    base = item.base if is_native(item.base) else item.base.newbyteorder("=")
    return Layout(lengths + item.shape, base, is_untyped=dtype is None)


_dense_layouts: dict[tuple[object, int], tuple[Layout, object]] = {}
"""By shape and the dtype's identity, since equal dtypes can differ in their C names."""


def dense_layout(shape: Any, dtype: Any) -> Layout:
    """The layout that a constructor's `shape` and `dtype` ask for. `None` is plain bytes."""
    key = shape if type(shape) is int else to_sizes(shape, "shape"), id(dtype)
    if known := _dense_layouts.get(key):
        return known[0]
    layout = _checked_layout(shape, dtype)
    if dtype is None or isinstance(dtype, (type, str, np.dtype)):
        if len(_dense_layouts) >= _MAX_LAYOUTS:
            _dense_layouts.clear()
        _dense_layouts[key] = layout, dtype  # kept, so that no other object gets its identity
    return layout


def strided_layout(
    shape: tuple[int, ...], dtype: DType, offset: int, strides: tuple[int, ...]
) -> Layout:
    """The layout of another kind of array, with its offset and strides in bytes."""
    packed, span = dense_layout(shape, dtype), dtype.itemsize
    if packed.dtype != dtype:
        raise ValueError("the array must be in the machine's byte order")
    kept = list(packed.strides)
    for axis in reversed(range(len(shape) if packed.size else 0)):
        if shape[axis] > 1:
            kept[axis] = stride = strides[axis]
            if stride < span:
                fault = "reversed" if stride < 0 else "transposed" if stride else "broadcast"
                raise ValueError(f"the array must be in C order, or a slice of that; not {fault}")
            span += (shape[axis] - 1) * stride
    return Layout(packed.shape, packed.dtype, offset if packed.size else 0, tuple(kept))
