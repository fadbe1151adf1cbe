"""The standard's data type functions. Dtypes are NumPy's."""

from typing import Any, NamedTuple

import numpy as np

from clcommons.array.array_object import Array
from clcommons.array.creation import asarray
from clcommons.conversion import DType


class FloatInfo(NamedTuple):
    """The limits of a floating-point dtype."""

    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


def _dtype_of(x: Any) -> Any:
    return x.dtype if type(x) is Array else x


def astype(x: Array, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Array:
    """The values of `x` as another dtype. Without `copy`, that may be `x` itself."""
    return asarray(
        x, dtype=np.dtype(None) if dtype is None else dtype, device=device, copy=copy or None
    )


def can_cast(from_: Any, to: Any, /) -> bool:
    """Whether promotion can lead from one dtype to another."""
    return np.can_cast(_dtype_of(from_), to)


def finfo(type: Any, /) -> FloatInfo:
    """The limits of a floating-point dtype, or of a complex one's parts."""
    info = np.finfo(_dtype_of(type))
    limits = float(info.eps), float(info.max), float(info.min), float(info.smallest_normal)
    return FloatInfo(info.bits, *limits, info.dtype)


def iinfo(type: Any, /) -> Any:
    """The limits of an integer dtype."""
    return np.iinfo(_dtype_of(type))


def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether `dtype` is of a kind such as `"integral"`, or is one of some dtypes or kinds."""
    # NumPy has deprecated a dtype as a kind, which the standard allows.
    kinds = kind if isinstance(kind, tuple) else (kind,)
    return any(k == dtype if isinstance(k, np.dtype) else np.isdtype(dtype, k) for k in kinds)


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype that promotion gives."""
    result = np.result_type(*map(_dtype_of, arrays_and_dtypes))
    array = next((x for x in arrays_and_dtypes if type(x) is Array), None)
    return result if array is None else array.device.narrowed(result)
