"""The standard's `linalg` extension. Each function takes stacks of matrices.

Products, norms and traces run on the device. Decompositions, and all that needs one, are NumPy's
LAPACK on the host.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from clcommons.array import elementwise, host, statistical
from clcommons.array.array_object import Array, stored_node, view
from clcommons.array.creation import asarray, asarrays, eye, matrix_shape
from clcommons.array.manipulation import broadcast_to, stack, unstack
from clcommons.array.products import matmul, matrix_transpose, tensordot, vecdot
from clcommons.array.shapes import Axes, reduced_axes

__all__ = [
    "LinAlgError", "cholesky", "cross", "det", "diagonal", "eig", "eigh", "eigvals", "eigvalsh",
    "inv", "matmul", "matrix_norm", "matrix_power", "matrix_rank", "matrix_transpose", "outer",
    "pinv", "qr", "slogdet", "solve", "svd", "svdvals", "tensordot", "trace", "vecdot",
    "vector_norm",
]  # fmt: skip


class Eigensystem(NamedTuple):
    """What `eig` and `eigh` give. Each column of `eigenvectors` is one vector."""

    eigenvalues: Array
    eigenvectors: Array


class QR(NamedTuple):
    """What `qr` gives: the matrix is `Q @ R`."""

    Q: Array
    R: Array


class SVD(NamedTuple):
    """What `svd` gives: the matrix is `U`, with its columns scaled by `S`, times `Vh`."""

    U: Array
    S: Array
    Vh: Array


class LogDeterminant(NamedTuple):
    """What `slogdet` gives: the determinant is `sign * exp(logabsdet)`."""

    sign: Array
    logabsdet: Array


def _by_lapack(function: Callable[..., Any], *arrays: Array, **options: Any) -> Array:
    result: Array = host.call(functools.partial(function, **options), *asarrays(*arrays))
    return result


def _parts(function: Callable[..., Any], x: Array, **options: Any) -> tuple[Array, ...]:
    return tuple(host.call(functools.partial(function, **options), asarray(x)))


def cholesky(x: Array, /, *, upper: bool = False) -> Array:
    """The lower, or `upper`, Cholesky factor of a positive definite matrix."""
    return _by_lapack(np.linalg.cholesky, x, upper=upper)


def det(x: Array, /) -> Array:
    """The determinant."""
    return _by_lapack(np.linalg.det, x)


def _as_complex(x: Array) -> Array:
    return x.astype(np.promote_types(x.dtype, np.complex64), copy=False)


def eig(x: Array, /) -> Eigensystem:
    """The `eigenvalues` and `eigenvectors`, which are always complex."""
    return Eigensystem(*map(_as_complex, _parts(np.linalg.eig, x)))


def eigh(x: Array, /) -> Eigensystem:
    """The ascending `eigenvalues` and the `eigenvectors` of a Hermitian matrix."""
    return Eigensystem(*_parts(np.linalg.eigh, x))


def eigvals(x: Array, /) -> Array:
    """The eigenvalues, which are always complex."""
    return _as_complex(_by_lapack(np.linalg.eigvals, x))


def eigvalsh(x: Array, /) -> Array:
    """The ascending eigenvalues of a Hermitian matrix."""
    return _by_lapack(np.linalg.eigvalsh, x)


def inv(x: Array, /) -> Array:
    """The inverse. A singular matrix is a `LinAlgError`."""
    return _by_lapack(np.linalg.inv, x)


def _tolerance(rtol: Any) -> Any:
    return np.asarray(rtol) if type(rtol) is Array else rtol


def matrix_rank(x: Array, /, *, rtol: float | Array | None = None) -> Array:
    """How many singular values are above `rtol` times the largest."""
    x = asarray(x)
    matrix_shape(x)
    return _by_lapack(np.linalg.matrix_rank, x, rtol=_tolerance(rtol))


def pinv(x: Array, /, *, rtol: float | Array | None = None) -> Array:
    """The pseudo-inverse, without the singular values up to `rtol` times the largest."""
    return _by_lapack(np.linalg.pinv, x, rtol=_tolerance(rtol))


def qr(x: Array, /, *, mode: str = "reduced") -> QR:
    """The factors `Q` and `R`, `"reduced"` or `"complete"`."""
    if mode not in ("reduced", "complete"):
        raise ValueError(f'mode must be "reduced" or "complete", not {mode!r}')
    return QR(*_parts(np.linalg.qr, x, mode=mode))


def slogdet(x: Array, /) -> LogDeterminant:
    """The `sign` of the determinant, and `logabsdet`, the logarithm of its size."""
    return LogDeterminant(*_parts(np.linalg.slogdet, x))


def solve(x1: Array, x2: Array, /) -> Array:
    """The `x` of `x1 @ x == x2`. A singular matrix is a `LinAlgError`."""
    x1, x2 = asarrays(x1, x2)
    if not x2.ndim or matrix_shape(x1)[0] != x2.shape[-min(x2.ndim, 2)]:
        raise ValueError(f"solve cannot pair the shapes {x1.shape} and {x2.shape}")
    return _by_lapack(np.linalg.solve, x1, x2)


def svd(x: Array, /, *, full_matrices: bool = True) -> SVD:
    """The singular value decomposition: `U`, `S` and `Vh`."""
    return SVD(*_parts(np.linalg.svd, x, full_matrices=full_matrices))


def svdvals(x: Array, /) -> Array:
    """The descending singular values."""
    return _by_lapack(np.linalg.svdvals, x)


def cross(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    """The cross products of the vectors of three elements along an axis."""
    x1, x2 = asarrays(x1, x2)
    if x1.shape[axis] != 3 or x2.shape[axis] != 3:
        raise ValueError(f"cross needs 3 elements along axis {axis} of {x1.shape} and {x2.shape}")
    a, b = (unstack(x, axis=axis) for x in (x1, x2))
    return stack([a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)], axis=axis)


def diagonal(x: Array, /, *, offset: int = 0) -> Array:
    """A read-only view of a diagonal. A positive `offset` is above the main one."""
    x = asarray(x)
    rows, columns = matrix_shape(x)
    *strides, down, across = stored_node(x).strides
    length = max(min(rows + min(offset, 0), columns - max(offset, 0)), 0)
    start = bool(length) * (offset * across if offset > 0 else -offset * down)
    shape = *x.shape[:-2], length
    return view(x, shape, (*strides, down + across), start, is_read_only=True)


def trace(x: Array, /, *, offset: int = 0, dtype: Any = None) -> Array:
    """The sum of a diagonal."""
    return statistical.sum(diagonal(x, offset=offset), axis=-1, dtype=dtype)


def outer(x1: Array, x2: Array, /) -> Array:
    """The product of each element of one vector with each of another."""
    x1, x2 = asarrays(x1, x2)
    if x1.ndim != 1 or x2.ndim != 1:
        raise ValueError(f"outer needs two vectors, not the shapes {x1.shape} and {x2.shape}")
    return x1[:, None] * x2


def matrix_power(x: Array, n: int, /) -> Array:
    """A square matrix to an integer power."""
    x = asarray(x)
    rows, columns = matrix_shape(x)
    if rows != columns:
        raise LinAlgError(f"matrix_power needs square matrices, not shape {x.shape}")
    if not (n := operator.index(n)):
        return broadcast_to(eye(rows, dtype=x.dtype, device=x.device), x.shape).copy()
    base = inv(x) if n < 0 else x
    power = base.copy()
    for bit in f"{abs(n):b}"[1:]:
        power = power @ power @ base if bit == "1" else power @ power
    return power


def _sizes(x: Array) -> Array:
    return abs(x if x.dtype.kind in "fc" else x.astype(x.device.float))


def _largest(sizes: Array, axis: Axes, keepdims: bool = False) -> Array:
    """`max`, but zero for no elements."""
    is_empty = any(not sizes.shape[index] for index in reduced_axes(axis, sizes.ndim))
    reduction = statistical.sum if is_empty else statistical.max
    return reduction(sizes, axis=axis, keepdims=keepdims)


def vector_norm(x: Array, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Array:
    """The norm of the elements along some axes."""
    sizes = _sizes(asarray(x))
    if ord == math.inf:
        return _largest(sizes, axis, keepdims)
    if ord == -math.inf:
        return statistical.min(sizes, axis=axis, keepdims=keepdims)
    terms = elementwise.where(sizes == 0, sizes, 1) if ord == 0 else sizes ** float(ord)
    total = statistical.sum(terms, axis=axis, keepdims=keepdims)
    return total ** (1 / float(ord)) if ord else total


def matrix_norm(x: Array, /, *, keepdims: bool = False, ord: float | str = "fro") -> Array:
    """The norm of each matrix. The orders 2, -2 and `"nuc"` need singular values, from the host."""
    x = asarray(x)
    matrix_shape(x)
    if ord == "fro":
        return vector_norm(x, axis=(-2, -1), keepdims=keepdims)
    if ord in (2, -2, "nuc"):
        lines = svdvals(x)
    elif ord in (1, -1, math.inf, -math.inf):
        lines = statistical.sum(_sizes(x), axis=-2 if ord in (1, -1) else -1)
    else:
        raise ValueError(f'ord must be "fro", "nuc", or 1, 2 or inf of either sign; not {ord!r}')
    norm = vector_norm(lines, axis=-1, ord=1 if isinstance(ord, str) else ord * math.inf)
    return norm[..., None, None] if keepdims else norm
