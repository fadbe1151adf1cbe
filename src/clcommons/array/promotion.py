"""The dtypes of an operation, and numbers as operands. NumPy decides both."""

from typing import Any

import numpy as np

from clcommons.array.device import ArrayDevice
from clcommons.codegen.expression import Node, Typed, scalar, typed
from clcommons.codegen.operations import UFUNCS
from clcommons.conversion import DType

BOOL = np.dtype(bool)
NUMBER_TYPES: dict[type, Any] = {int: int, float: float, complex: complex, bool: BOOL} | {
    dtype.type: np.dtype(dtype.name) for dtype in map(np.dtype, "?bBhHiIlLqQefdFD")
}
"""Each kind of number, as `resolve_dtypes` takes it. Only NumPy's have a dtype of their own."""

_EXACT_IN_FLOAT = 2**24
_DOUBLE, _SINGLE = np.dtype(np.float64), np.dtype(np.float32)


def resolve(device: ArrayDevice, name: str, *kinds: Any) -> Typed:
    """The operation `name` for operands of these dtypes or Python types."""
    if name.startswith("logical_"):
        dtypes = [BOOL] * (len(kinds) + 1)
    else:
        dtypes = [*map(device.narrowed, getattr(np, name).resolve_dtypes((*kinds, None)))]
    if dtypes[0].kind not in UFUNCS[name].texts:
        raise TypeError(f"{name} is not supported for {' and '.join(map(str, kinds))}")
    op = device.operations[name, *kinds] = typed(UFUNCS[name], dtypes[-1], *dtypes[:-1])
    return op


def constant(value: Any, dtype: DType) -> Node:
    """A number as an input of `dtype`. An integer out of its range is an `OverflowError`."""
    kind = type(value)
    if dtype is _DOUBLE or dtype is _SINGLE:
        if (kind is float or kind is int) and -_EXACT_IN_FLOAT < value < _EXACT_IN_FLOAT:
            return scalar(value, dtype)
    elif kind is int and 0 <= value < 128 and dtype.kind in "iu":
        return scalar(value, dtype)
    number = dtype.type(value).item()
    return scalar((number.real, number.imag) if dtype.kind == "c" else number, dtype)
