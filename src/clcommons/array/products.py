"""The products of the standard's core."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from clcommons.array import host
from clcommons.array.array_object import Array, new_array, new_stored, stored_node
from clcommons.array.creation import asarray, asarrays, matrix_shape
from clcommons.array.elementwise import conj
from clcommons.array.manipulation import broadcast_to, moveaxis, permute_dims
from clcommons.array.shapes import Shape, broadcast, normalize_axis_tuple
from clcommons.array.statistical import sum
from clcommons.codegen.expression import Node, stored
from clcommons.codegen.products import tiled_product
from clcommons.conversion import DType

_BLAS_FROM = 1 << 16  # multiplications, below which a kernel is done before the mappings are
_TINY = 4  # rows and columns, up to which a kernel is quicker than a BLAS call for each matrix
_TILED_FROM = 12  # rows and columns, below which most of a tile would be wasted


def matrix_transpose(x: Array, /) -> Array:
    """A view with the last two axes swapped."""
    matrix_shape(x := asarray(x))
    return x.swapaxes(-1, -2)


def _product_type(a: Array, b: Array) -> DType:
    return a.device.narrowed(np.promote_types(a.dtype, b.dtype))


def _sum_of_products(a: Array, b: Array, axis: int, dtype: DType) -> Array:
    if dtype == np.float16:
        single = np.dtype(np.float32)
        return _sum_of_products(a.astype(single), b, axis, single).astype(dtype)
    return sum(a * b, axis=axis, dtype=dtype)


def _as_stack(x: Array, batch: Shape, dtype: DType) -> Node:
    """The stored matrices of `x`, along one first axis."""
    x = asarray(x, dtype=dtype)
    if batch:
        return stored_node(broadcast_to(x, (*batch, *x.shape[-2:])).reshape(-1, *x.shape[-2:]))
    node = stored_node(x)
    return stored(node.buffer, dtype, (1, *node.shape), node.offset, (0, *node.strides))


def _by_tiles(a: Array, b: Array, shape: Shape, dtype: DType) -> Array:
    if dtype.kind == "c":
        a, b = (x.astype(dtype, copy=False) for x in (a, b))
        out = new_stored(a.device, shape, dtype)
        out.real[...] = matmul(a.real, b.real) - matmul(a.imag, b.imag)
        out.imag[...] = matmul(a.real, b.imag) + matmul(a.imag, b.real)
        return out
    wide = dtype if dtype.itemsize >= 4 else np.dtype("f4" if dtype.kind == "f" else "i4")
    device, nodes = a.device, [_as_stack(x, shape[:-2], wide) for x in (a, b)]
    product = tiled_product(device.evaluator.cache, nodes[0], nodes[1])
    device.evaluator.wait_for_host_memory(nodes)
    return asarray(new_array(device, stored(product, wide, shape)), dtype=dtype)


def matmul(x1: Any, x2: Any, /) -> Array:
    """The matrix product, for stacks of matrices and for vectors too."""
    x1, x2 = asarrays(x1, x2)
    left, right = x1.shape, x2.shape
    if not (left and right) or left[-1] != right[-2:][0]:
        raise ValueError(f"matmul cannot multiply the shapes {left} and {right}")
    rows, columns = left[-2:-1], right[1:][-1:]
    shape = *broadcast(left[:-2], right[:-2]), *rows, *columns
    device, terms, dtype = x1.device, left[-1], _product_type(x1, x2)
    is_large = math.prod(shape) * terms >= _BLAS_FROM
    are_tiny = rows and columns and max(*rows, *columns, terms) <= _TINY
    if is_large and shape and not are_tiny and dtype.char in "fdFD" and host.is_host(device):
        return host.call_into(new_stored(device, shape, dtype), np.matmul, x1, x2)
    if not columns:
        return _sum_of_products(x1, x2, -1, dtype)
    if not rows:
        return _sum_of_products(x1[:, None], x2, -2, dtype)
    if is_large and device.evaluator.cache.group > 1 and min(*rows, *columns) >= _TILED_FROM:
        return _by_tiles(x1, x2, shape, dtype)
    return _sum_of_products(x1[..., None], x2[..., None, :, :] if right[2:] else x2, -2, dtype)


def vecdot(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    """The inner products along an axis, with `x1` conjugated."""
    x1, x2 = asarrays(x1, x2)
    a, b = (x if axis in (-1, x.ndim - 1) and x.ndim else moveaxis(x, axis, -1) for x in (x1, x2))
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(
            f"vecdot cannot multiply the shapes {x1.shape} and {x2.shape} along axis {axis}"
        )
    return _sum_of_products(conj(a) if a.dtype.kind == "c" else a, b, -1, _product_type(a, b))


def tensordot(
    x1: Array, x2: Array, /, *, axes: int | tuple[Sequence[int], Sequence[int]] = 2
) -> Array:
    """The sums of products over pairs of axes: the last and first `axes`, or those listed."""
    a, b = asarrays(x1, x2)
    listed: Any = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    summed = [normalize_axis_tuple(own, x.ndim) for own, x in zip(listed, (a, b), strict=True)]
    lengths = [[x.shape[axis] for axis in own] for own, x in zip(summed, (a, b), strict=True)]
    if lengths[0] != lengths[1]:
        raise ValueError(
            f"tensordot cannot pair the axes {summed} of the shapes {a.shape} and {b.shape}"
        )
    rows, columns = (
        [axis for axis in range(x.ndim) if axis not in own]
        for own, x in zip(summed, (a, b), strict=True)
    )
    outer, inner = (
        ([a.shape[axis] for axis in rows], [b.shape[axis] for axis in columns]),
        math.prod(lengths[0]),
    )
    left = permute_dims(a, [*rows, *summed[0]]).reshape(math.prod(outer[0]), inner)
    right = permute_dims(b, [*summed[1], *columns]).reshape(inner, math.prod(outer[1]))
    return matmul(left, right).reshape((*outer[0], *outer[1]))
