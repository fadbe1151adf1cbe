"""The products of the standard's core."""

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from clcommons.array.array_object import Array, device_of, is_contiguous, new_stored, stored_node
from clcommons.array.creation import asarray, matrix_shape
from clcommons.array.data_types import result_type
from clcommons.array.elementwise import conj
from clcommons.array.manipulation import moveaxis, permute_dims
from clcommons.array.shapes import broadcast, normalize_axis_tuple
from clcommons.array.statistical import sum

_BLAS_FROM = 1 << 18  # multiplications, below which a kernel is done before the mappings are


def _pair(x1: Any, x2: Any) -> tuple[Array, Array]:
    device = device_of(x1, x2)
    return asarray(x1, device=device), asarray(x2, device=device)


def matrix_transpose(x: Array, /) -> Array:
    """A view with the last two axes swapped."""
    matrix_shape(x)
    return x.swapaxes(-1, -2)


def _sum_of_products(a: Array, b: Array, axis: int) -> Array:
    dtype = result_type(a, b)
    wide = np.dtype(np.float32) if dtype == np.float16 else dtype
    products = a.astype(wide, copy=False) * b.astype(wide, copy=False)
    return sum(products, axis=axis, dtype=wide).astype(dtype, copy=False)


def _on_host(x: Array, mappings: contextlib.ExitStack) -> Any:
    if is_contiguous(stored_node(x)):
        return mappings.enter_context(x.mmap("r"))
    if is_contiguous(stored_node(x.mT)):
        return _on_host(x.mT, mappings).mT
    return _on_host(x.copy(), mappings)


def _by_blas(a: Array, b: Array, shape: tuple[int, ...]) -> Array:
    """On a CPU, NumPy's BLAS is many times quicker than a kernel, and the memory is the host's."""
    out = new_stored(a.device, shape, result_type(a, b))
    with contextlib.ExitStack() as mappings, np.errstate(all="ignore"):
        np.matmul(
            _on_host(a, mappings), _on_host(b, mappings), out=mappings.enter_context(out.mmap("w"))
        )
    return out


def matmul(x1: Any, x2: Any, /) -> Array:
    """The matrix product, for stacks of matrices and for vectors too."""
    x1, x2 = _pair(x1, x2)
    if not (x1.ndim and x2.ndim) or x1.shape[-1] != x2.shape[-min(x2.ndim, 2)]:
        raise ValueError(f"matmul cannot multiply the shapes {x1.shape} and {x2.shape}")
    if x2.ndim == 1:
        return _sum_of_products(x1, x2, -1)
    if x1.ndim == 1:
        return _sum_of_products(x1[:, None], x2, -2)
    shape = (*broadcast(x1.shape[:-2], x2.shape[:-2]), x1.shape[-2], x2.shape[-1])
    is_cpu = not x1.device.evaluator.context.quirks.may_cache_host_memory
    if (
        is_cpu
        and result_type(x1, x2).char in "fdFD"
        and math.prod(shape) * x1.shape[-1] >= _BLAS_FROM
    ):
        return _by_blas(x1, x2, shape)
    return _sum_of_products(x1[..., None], x2[..., None, :, :], -2)


def vecdot(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    """The inner products along an axis, with `x1` conjugated."""
    a, b = (
        x if axis in (-1, x.ndim - 1) and x.ndim else moveaxis(x, axis, -1) for x in _pair(x1, x2)
    )
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(
            f"vecdot cannot multiply the shapes {x1.shape} and {x2.shape} along axis {axis}"
        )
    return _sum_of_products(conj(a) if a.dtype.kind == "c" else a, b, -1)


def tensordot(
    x1: Array, x2: Array, /, *, axes: int | tuple[Sequence[int], Sequence[int]] = 2
) -> Array:
    """The sums of products over pairs of axes: the last and first `axes`, or those listed."""
    a, b = _pair(x1, x2)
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
